/* What the driver tells about an address. */
#include <string.h>

#include "state.h"

static void put(void *value, CUpointer_attribute attribute, unsigned long long answer)
{
    unsigned word = (unsigned)answer;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case CU_POINTER_ATTRIBUTE_MAPPED:
        memcpy(value, &word, sizeof word);
        break;
    default:
        memcpy(value, &answer, sizeof answer);
    }
}

static unsigned long long answer_for(struct range *allocation, CUpointer_attribute attribute,
                                     CUdeviceptr address)
{
    bool pinned = memory_is_pinned(allocation);
    /* For a mapping these attributes give all that was reserved, unlike cuMemGetAddressRange. */
    const struct range *whole = allocation->run ? allocation : reservation_around(address);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return allocation->run ? (uintptr_t)allocation->context : 0;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return address;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return pinned ? address : 0;
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS:
        return allocation->sync_memops = true;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return allocation->sync_memops;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return allocation->serial;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return allocation->kind == MEMORY_MANAGED;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return (unsigned)allocation->context->device;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return allocation->kind == MEMORY_DEVICE;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return whole->start;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return whole->size;
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return true;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return allocation->run ? allocation->run->start : allocation->start;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return allocation->run ? allocation->run->size : allocation->size;
    default:
        return 0;
    }
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    ENTER();
    struct range *allocation = memory_allocation_around(address);
    REQUIRE(value && allocation, CUDA_ERROR_INVALID_VALUE);
    put(value, attribute, answer_for(allocation, attribute, address));
    REQUIRE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || memory_is_pinned(allocation),
            CUDA_ERROR_INVALID_VALUE);
    return CUDA_SUCCESS;
}

static void put_unknown(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    if (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER)
        put(value, attribute, address);
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        put(value, attribute, (unsigned)CU_DEVICE_INVALID);
    else if (attribute != CU_POINTER_ATTRIBUTE_RANGE_START_ADDR &&
             attribute != CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        put(value, attribute, 0);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    ENTER();
    struct range *allocation = memory_allocation_around(address);
    for (unsigned i = 0; i < count; i++) {
        if (allocation)
            put(values[i], attributes[i], answer_for(allocation, attributes[i], address));
        else
            put_unknown(values[i], attributes[i], address);
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr address)
{
    ENTER();
    TRY(capture_check_unsafe_call());
    struct range *allocation = memory_allocation_around(address);
    REQUIRE(value && allocation && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
            CUDA_ERROR_INVALID_VALUE);
    REQUIRE(allocation->run, CUDA_ERROR_NOT_SUPPORTED);
    allocation->sync_memops = *(const unsigned *)value;
    return CUDA_SUCCESS;
}

static CUresult find(CUdeviceptr address, struct range *found, CUresult if_missing)
{
    CUcontext context;
    *found = (struct range){0};
    TRY(context_get(&context));
    TRY(context_owner(context)->fault);
    const struct range *allocation = memory_allocation_around(address);
    REQUIRE(!allocation || allocation->run || allocation->allowed_devices, if_missing);
    REQUIRE(allocation || (allocation = ipc_import_around(address)), if_missing);
    *found = *allocation;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    ENTER();
    struct range found;
    CUresult result = find(address, &found, CUDA_ERROR_NOT_FOUND);
    if (base)
        *base = found.kind == MEMORY_LASTING_ON_HOST ? 0 : found.start;
    if (size)
        *size = found.size;
    return result;
}

CUresult cuMemHostGetFlags(unsigned *flags, void *address)
{
    ENTER();
    struct range found;
    TRY(find((CUdeviceptr)address, &found, CUDA_ERROR_INVALID_VALUE));
    REQUIRE(memory_is_pinned(&found), CUDA_ERROR_INVALID_VALUE);
    *flags = found.pinned_flags | CU_MEMHOSTALLOC_DEVICEMAP;
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *on_device, void *address, unsigned flags)
{
    ENTER();
    struct range found;
    *on_device = 0;
    TRY(find((CUdeviceptr)address, &found, CUDA_ERROR_INVALID_VALUE));
    REQUIRE(memory_is_pinned(&found), CUDA_ERROR_INVALID_VALUE);
    *on_device = (CUdeviceptr)address;
    return CUDA_SUCCESS;
}
