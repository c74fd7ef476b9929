#include "api/status.h"

#include <stdarg.h>
#include <stdio.h>

#include "driver/driver.h"
#include "driver/errors.h"

/* Short, because a library that is loaded late has little room for thread-local variables. */
static THREAD_LOCAL char message[200];

const char *gpupool_message(void)
{
    return message;
}

gpupool_status status_fail(gpupool_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return status;
}

const char *status_reason(CUresult result)
{
    const char *reason = NULL;
    DRIVER(cuGetErrorString, result, &reason);
    return reason ? reason : "an unknown error";
}

static gpupool_status status_for(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_NOT_READY:
        return GPUPOOL_NOT_READY;
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE:
        return GPUPOOL_INVALID_ARGUMENT;
    case CUDA_ERROR_NOT_INITIALIZED:
    case CUDA_ERROR_DEINITIALIZED:
        return GPUPOOL_NO_DRIVER;
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
        return GPUPOOL_DEVICE_UNUSABLE;
    case CUDA_ERROR_OUT_OF_MEMORY:
        return GPUPOOL_OUT_OF_MEMORY;
    default:
        return error_is_sticky(result) ? GPUPOOL_DEVICE_UNUSABLE : GPUPOOL_CUDA_ERROR;
    }
}

gpupool_status status_of(CUresult result, const char *format, ...)
{
    char deed[sizeof message / 2];
    if (result == CUDA_SUCCESS)
        return GPUPOOL_OK;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(deed, sizeof deed, format, arguments);
    va_end(arguments);
    return status_fail(status_for(result), "cannot %s: %s (CUDA error %d)", deed,
                       status_reason(result), result);
}
