#include "allocator/device/backing.h"

#include "base/size.h"
#include "driver/driver.h"
#include "host/host_room.h"

static CUresult allocate_on_device(CUdeviceptr *segment, size_t size, unsigned flags)
{
    return DRIVER(cuMemAlloc_v2, segment, size);
}

static CUresult free_on_device(CUdeviceptr segment)
{
    return DRIVER(cuMemFree_v2, segment);
}

const struct backing backing_device = {.kind = KIND_DEVICE,
                                       .is_on_card = true,
                                       .can_be_exported = true,
                                       .quick_free = GIB,
                                       .allocate = allocate_on_device,
                                       .free = free_on_device};

static CUresult allocate_on_host(CUdeviceptr *segment, size_t size, unsigned flags)
{
    void *on_host = NULL;
    CUresult result = DRIVER(cuMemHostAlloc, &on_host, size, flags);
    *segment = (CUdeviceptr)on_host;
    return result;
}

static CUresult free_on_host(CUdeviceptr segment)
{
    return DRIVER(cuMemFreeHost, (void *)segment);
}

const struct backing backing_pinned = {
    .kind = KIND_PINNED, .quick_free = 4 * MIB, .allocate = allocate_on_host, .free = free_on_host};

static CUresult allocate_spilled(CUdeviceptr *segment, size_t size, unsigned flags)
{
    int turn;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    if (host_room_begin(size, &turn))
        result =
            allocate_on_host(segment, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    host_room_end(turn);
    return result;
}

const struct backing backing_spilled = {.kind = KIND_DEVICE,
                                        .is_spilled = true,
                                        .quick_free = 4 * MIB,
                                        .allocate = allocate_spilled,
                                        .free = free_on_host};
