/* The allocators that we do not pool. They count against the limit, and get the cache on demand. */
#include "allocator/lookup/current.h"
#include "allocator/unpooled/charges.h"
#include "driver/array_size.h"
#include "preload/hooks/hook.h"

/* `output` is where the driver puts the address or handle by which the memory is later freed. */
#define ALLOCATE(kind, size, output, ...)                                                    \
    const struct context *context = process_active() && (output) ? context_current() : NULL; \
    struct request request = {context ? context->device : NULL, kind, context ? (size) : 0,  \
                              .needs_admission = true};                                      \
    CUresult result = SUPPLY(&request, DRIVER(__VA_ARGS__));                                 \
    if (context && request.attempt.limit_refused)                                            \
        *(output) = 0;                                                                       \
    if (context)                                                                             \
        request_settle(&request, context, result == CUDA_SUCCESS ? (uint64_t)*(output) : 0); \
    return request_report(&request, result)

#define ALLOCATE_ARRAY(size, ...) ALLOCATE(KIND_ARRAY, size, array, __VA_ARGS__)

#define DESTROY_ARRAY(function, array)                                      \
    struct claim *claims = charges_take(CLAIM_ARRAY, (uint64_t)(array), 1); \
    return charges_settle(claims, DRIVER(function, array))

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags)
{
    ALLOCATION_BY("cuMemAllocManaged");
    request_make_room(size);
    ALLOCATE(KIND_MANAGED, size, address, cuMemAllocManaged, address, size, flags);
}

/* Arrays. */

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape)
{
    ALLOCATION_BY("cuArrayCreate");
    ALLOCATE_ARRAY(array_size_flat(shape), cuArrayCreate_v2, array, shape);
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    ALLOCATION_BY("cuArray3DCreate");
    ALLOCATE_ARRAY(array_size(shape, 1), cuArray3DCreate_v2, array, shape);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned levels)
{
    ALLOCATION_BY("cuMipmappedArrayCreate");
    ALLOCATE_ARRAY(array_size(shape, levels), cuMipmappedArrayCreate, array, shape, levels);
}

CUresult cuArrayDestroy(CUarray array)
{
    CALL_OF("cuArrayDestroy");
    DESTROY_ARRAY(cuArrayDestroy, array);
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array)
{
    CALL_OF("cuMipmappedArrayDestroy");
    DESTROY_ARRAY(cuMipmappedArrayDestroy, array);
}

/* An import counts against the exporter's limit, but its page tables are this process's. */

#define IMPORT_HOOK(symbol)                                                      \
    CUresult symbol(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) \
    {                                                                            \
        driver_load();                                                           \
        return RETRY_ON_OOM(request_in_context(KIND_NONE, 0),                    \
                            DRIVER(symbol, address, handle, flags));             \
    }

IMPORT_HOOK(cuIpcOpenMemHandle)
IMPORT_HOOK(cuIpcOpenMemHandle_v2)
