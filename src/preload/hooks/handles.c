/* The calls by which a program maps memory itself. */
#include "allocator/handles/handles.h"

#include "allocator/calls/program_handles.h"
#include "preload/hooks/hook.h"

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    ALLOCATION_BY("cuMemCreate");
    return program_handles_create(handle, size, properties, flags);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    driver_load();
    return handles_reserve(address, size, alignment, hint, flags);
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    driver_load();
    return program_handles_map(address, size, offset, handle, flags);
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    driver_load();
    return RETRY_ON_OOM(request_anywhere(), handles_set_access(address, size, access, count));
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    driver_load();
    return program_handles_retain(handle, address);
}

CUresult cuMemExportToShareableHandle(void *exported, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    driver_load();
    return program_handles_export(exported, handle, type, flags);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    CALL_OF("cuMemUnmap");
    return program_handles_unmap(address, size);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    CALL_OF("cuMemRelease");
    return program_handles_release(handle);
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    driver_load();
    return handles_free_addresses(address, size);
}
