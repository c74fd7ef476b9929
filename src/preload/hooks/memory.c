/* The calls that the pools serve, and those that ask about their blocks. */
#include "allocator/calls/allocate.h"
#include "allocator/calls/free.h"
#include "allocator/calls/ipc.h"
#include "allocator/calls/mem_info.h"
#include "allocator/calls/pointer.h"
#include "preload/hooks/hook.h"

FAST_PATH CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    ALLOCATION_BY("cuMemAlloc");
    return allocate_device(address, size);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element_size)
{
    ALLOCATION_BY("cuMemAllocPitch");
    return allocate_pitched(address, pitch, width, height, element_size);
}

FAST_PATH CUresult cuMemFree_v2(CUdeviceptr address)
{
    CALL_OF("cuMemFree");
    return free_device(address);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    CALL_OF("cuMemFreeAsync");
    return free_async(address, stream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream)
{
    CALL_OF("cuMemFreeAsync");
    return free_async(address, per_thread(stream));
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags)
{
    ALLOCATION_BY("cuMemHostAlloc");
    return allocate_pinned(address, size, flags);
}

CUresult cuMemAllocHost_v2(void **address, size_t size)
{
    ALLOCATION_BY("cuMemAllocHost");
    return allocate_pinned(address, size, 0);
}

CUresult cuMemFreeHost(void *address)
{
    CALL_OF("cuMemFreeHost");
    return free_pinned(address);
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    return ipc_export(handle, address);
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total)
{
    return mem_info_get(free_bytes, total);
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice device)
{
    return mem_info_get_total(total, device);
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    return pointer_get_range(base, size, address);
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    return pointer_get_attribute(value, attribute, address);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    return pointer_get_attributes(count, attributes, values, address);
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr address)
{
    return pointer_set_attribute(value, attribute, address);
}

CUresult cuMemHostGetFlags(unsigned *flags, void *address)
{
    return pointer_get_host_flags(flags, address);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *on_device, void *address, unsigned flags)
{
    return pointer_get_device_pointer(on_device, address, flags);
}
