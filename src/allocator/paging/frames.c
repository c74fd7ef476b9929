#include "allocator/paging/frames.h"

#include <stdlib.h>
#include <utlist.h>

#include "driver/driver.h"
#include "driver/vmm.h"

static struct page_frame *spare_frames[SETTINGS_MAX_DEVICES][2];

static struct page_frame **spares_of(const struct device *device, bool is_on_host)
{
    return &spare_frames[device->ordinal][is_on_host];
}

static struct usage *usage_of(struct device *device, bool is_on_host)
{
    return is_on_host ? &device->ledger.spilled : &device->ledger.card;
}

/* Host memory is never exported, so only its size matters. */
static bool suits(const struct page_frame *frame, struct page_kind kind)
{
    return frame->kind.size == kind.size &&
           (frame->is_on_host || (frame->kind.handle_types == kind.handle_types &&
                                  frame->kind.is_for_rdma == kind.is_for_rdma));
}

struct page_frame *frames_take_spare(struct device *device, struct page_kind kind, bool is_on_host)
{
    struct page_frame **link = spares_of(device, is_on_host);
    while (*link && !suits(*link, kind))
        link = &(*link)->next;
    struct page_frame *frame = *link;
    if (frame)
        *link = frame->next;
    return frame;
}

static CUresult create_handle(struct page_frame *frame)
{
    int ordinal = frame->device->ordinal;
    CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = (CUmemAllocationHandleType)frame->kind.handle_types,
        .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
        .allocFlags.gpuDirectRDMACapable = (unsigned char)frame->kind.is_for_rdma};
    return frame->is_on_host
               ? vmm_create_on_host(&frame->handle, frame->kind.size, ordinal)
               : DRIVER(cuMemCreate, &frame->handle, frame->kind.size, &properties, 0);
}

static void uncount_spare(struct device *device, bool is_on_host, size_t size)
{
    device_lock(device);
    usage_of(device, is_on_host)->spare -= size;
    device_unlock(device);
}

struct page_frame *frames_create(struct device *device, struct page_kind kind, bool is_on_host)
{
    struct usage *usage = usage_of(device, is_on_host);
    device_lock(device);
    bool fits = usage_within_limit(usage, kind.size);
    usage->spare += fits ? kind.size : 0;
    device_unlock(device);
    if (!fits)
        return NULL;
    struct page_frame *frame = malloc(sizeof *frame);
    if (frame) {
        *frame = (struct page_frame){.device = device, .kind = kind, .is_on_host = is_on_host};
        if (create_handle(frame) == CUDA_SUCCESS)
            return frame;
    }
    free(frame);
    uncount_spare(device, is_on_host, kind.size);
    return NULL;
}

void frames_put_spare(struct page_frame *frame)
{
    LL_PREPEND(*spares_of(frame->device, frame->is_on_host), frame);
}

/* A page's frame on the card is part of what its pool holds. */
void frames_count_use(const struct page_frame *frame, bool is_used)
{
    struct usage *usage = usage_of(frame->device, frame->is_on_host);
    size_t change = is_used ? frame->kind.size : -frame->kind.size;
    ASSERT_LOCKED(&frame->device->lock);
    usage->spare -= change;
    if (frame->is_on_host)
        usage->unpooled += change;
    else
        usage->off_card -= change;
}

void frames_release(struct page_frame *frame)
{
    if (frame->window) {
        DRIVER(cuMemUnmap, frame->window, frame->kind.size);
        DRIVER(cuMemAddressFree, frame->window, frame->kind.size);
    }
    DRIVER(cuMemRelease, frame->handle);
    free(frame);
}

size_t frames_release_spare(struct device *device, bool is_on_host, size_t wanted)
{
    struct page_frame **spares = spares_of(device, is_on_host);
    size_t bytes = 0;
    while (*spares && bytes < wanted) {
        struct page_frame *frame = *spares;
        *spares = frame->next;
        bytes += frame->kind.size;
        frames_release(frame);
    }
    uncount_spare(device, is_on_host, bytes);
    return bytes;
}

CUdeviceptr frames_window(struct page_frame *frame)
{
    CUdeviceptr window = 0;
    size_t size = frame->kind.size;
    if (frame->window || DRIVER(cuMemAddressReserve, &window, size, 0, 0, 0) != CUDA_SUCCESS)
        return frame->window;
    if (vmm_map(window, size, frame->handle, (uint64_t)1 << frame->device->ordinal) == CUDA_SUCCESS)
        return frame->window = window;
    DRIVER(cuMemAddressFree, window, size);
    return 0;
}
