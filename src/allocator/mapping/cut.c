#include "allocator/mapping/cut.h"

#include <stdlib.h>

#include "allocator/device/events.h"
#include "allocator/mapping/mapping.h"
#include "allocator/unpooled/stream_pools.h"
#include "driver/driver.h"
#include "driver/vmm.h"

enum {
    MOST_TRIES_TO_MAP_BACK = 1000
};

struct cut {
    const struct heap *heap;
    struct range_handle *old;
    struct range_handle *pieces;
    CUdeviceptr spare; /* addresses for one handle */
    uint64_t users;
};

static bool create_and_fill(const struct cut *cut, struct range_handle *piece)
{
    int ordinal = cut->heap->context->device->ordinal;
    CUmemGenericAllocationHandle id = 0;
    CUresult result = vmm_create(&id, piece->size, ordinal);
    /* A full card has room only once the old handle has gone. A later cut brings the piece back. */
    piece->is_on_host = result == CUDA_ERROR_OUT_OF_MEMORY && !cut->old->is_on_host;
    if (piece->is_on_host)
        result = vmm_create_on_host(&id, piece->size, ordinal);
    piece->id = result == CUDA_SUCCESS ? id : 0;
    if (!piece->id || vmm_map(cut->spare, piece->size, id, (uint64_t)1 << ordinal) != CUDA_SUCCESS)
        return false;
    result = DRIVER(cuMemcpyDtoDAsync_v2, cut->spare, piece->address, piece->size, NULL);
    if (result == CUDA_SUCCESS)
        result = WAIT_WITHOUT_TRIMMING(cuStream, NULL);
    DRIVER(cuMemUnmap, cut->spare, piece->size);
    return result == CUDA_SUCCESS;
}

/* It was mapped a moment ago, so only a passing want of page tables can be in the way. */
static void map_back(const struct cut *cut)
{
    const struct range_handle *old = cut->old;
    for (int tried = 0; tried < MOST_TRIES_TO_MAP_BACK; tried++) {
        if (vmm_map(old->address, old->size, old->id, cut->users) == CUDA_SUCCESS)
            return;
        clock_sleep(MILLISECOND);
    }
    MESSAGE(
        "the driver would not map %s of the program's memory again, so its next use will fault; "
        "set GPUPOOL_SEGMENTS=ordinary",
        SIZE_TEXT(old->size));
}

static bool swap(const struct cut *cut)
{
    const struct range_handle *piece = cut->pieces;
    if (DRIVER(cuMemUnmap, cut->old->address, cut->old->size) != CUDA_SUCCESS)
        return false;
    while (piece && vmm_map(piece->address, piece->size, piece->id, cut->users) == CUDA_SUCCESS)
        piece = piece->next;
    if (!piece)
        return true;
    for (const struct range_handle *mapped = cut->pieces; mapped != piece; mapped = mapped->next)
        DRIVER(cuMemUnmap, mapped->address, mapped->size);
    map_back(cut);
    return false;
}

static bool replace(const struct cut *cut)
{
    bool pushed;
    bool is_done = driver_enter_context(cut->heap->context->handle, &pushed) == CUDA_SUCCESS;
    for (struct range_handle *piece = cut->pieces; piece && is_done; piece = piece->next)
        is_done = create_and_fill(cut, piece);
    if ((is_done = is_done && swap(cut)))
        DRIVER(cuMemRelease, cut->old->id);
    for (const struct range_handle *piece = cut->pieces; piece && !is_done; piece = piece->next)
        if (piece->id)
            DRIVER(cuMemRelease, piece->id);
    driver_leave_context(pushed);
    return is_done;
}

/* Gives the bytes in the pieces. */
static size_t log_cut(const struct cut *cut)
{
    struct release_note note;
    size_t kept = 0;
    events_release_begin(&note, (struct heap_range){cut->heap, cut->old->address, cut->old->size},
                         0);
    events_release_end(&note, true);
    for (const struct range_handle *piece = cut->pieces; piece; piece = piece->next) {
        events_segment_alloc((struct heap_range){cut->heap, piece->address, piece->size}, 0);
        kept += piece->size;
    }
    return kept;
}

static bool cut_one_relock(struct heap *heap, struct range_handle *old, size_t *freed)
{
    struct device *device = heap->context->device;
    struct inflight inflight;
    struct cut cut = {heap, old, range_begin_cut(&heap->pool, old),
                      heap->addresses + range_size_for(device->capacity), mapping_users(heap)};
    if (!cut.pieces)
        return false;
    device_unlock_inflight(device, &inflight);
    bool is_done = IN_RELAXED_MODE(replace(&cut));
    device_lock_inflight(device, &inflight);
    range_end_cut(&heap->pool, old, is_done ? cut.pieces : NULL);
    if (!is_done) {
        range_free_records(cut.pieces);
        return false;
    }
    *freed += old->size - log_cut(&cut);
    free(old);
    return true;
}

static struct range_handle *any_on_host(const struct pool *pool)
{
    FOR_EACH_HANDLE (handle, pool)
        if (handle->is_on_host)
            return handle;
    return NULL;
}

size_t cut_handles_relock(struct heap *heap, size_t wanted)
{
    size_t freed = 0;
    if (!heap->pool.range || !mapping_begin_change_relock(heap))
        return 0;
    for (bool goes_on = true; goes_on;) {
        struct range_handle *next = any_on_host(&heap->pool);
        if (next && cut_one_relock(heap, next, &freed))
            continue;
        next = freed < wanted ? range_next_to_cut(&heap->pool) : NULL;
        goes_on = next && cut_one_relock(heap, next, &freed);
    }
    bool is_stuck = any_on_host(&heap->pool);
    mapping_end_change(heap);
    if (is_stuck) {
        device_unlock(heap->context->device);
        MESSAGE_ONCE(
            "some of the program's memory is on the host, and slow, until the card has room "
            "for it again: another allocation came between while it was being moved");
        device_lock(heap->context->device);
    }
    heap->has_handles_on_host = is_stuck;
    return freed;
}
