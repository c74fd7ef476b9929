#include "driver/errors.h"

#include "allocator/calls/pointer.h"
#include "allocator/device/context.h"
#include "allocator/device/process.h"
#include "driver/driver.h"

bool error_is_sticky(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
        return true;
    default:
        return false;
    }
}

void fault_note_if_current(CUresult result)
{
    size_t size = 0;
    struct context *context =
        error_is_sticky(result) && process_active() ? context_current() : NULL;
    if (!context || DRIVER(cuMemGetAddressRange_v2, NULL, &size, POINTER_NOWHERE) != result)
        return;
    device_lock(context->device);
    context->fault = result;
    device_unlock(context->device);
}
