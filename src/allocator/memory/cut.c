#include "allocator/memory/cut.h"

#include <stdlib.h>

#include "allocator/device/events.h"
#include "allocator/device/pause.h"
#include "allocator/memory/mapping.h"
#include "allocator/paging/pages.h"
#include "allocator/unpooled/stream_pools.h"
#include "driver/driver.h"
#include "driver/vmm.h"

#define LONGEST_PAUSE (3 * SECOND)

struct cut {
    const struct heap *heap;
    struct segment *old;
    struct segment *pieces;
    CUdeviceptr spare; /* addresses for one handle */
    uint64_t users;
    bool could_move; /* the old handle, as a page */
};

static bool create_and_fill(const struct cut *cut, struct segment *piece)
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

static bool swap(const struct cut *cut)
{
    const struct segment *piece = cut->pieces;
    if (DRIVER(cuMemUnmap, cut->old->address, cut->old->size) != CUDA_SUCCESS)
        return false;
    while (piece && vmm_map(piece->address, piece->size, piece->id, cut->users) == CUDA_SUCCESS)
        piece = piece->next;
    if (!piece)
        return true;
    for (const struct segment *mapped = cut->pieces; mapped != piece; mapped = mapped->next)
        DRIVER(cuMemUnmap, mapped->address, mapped->size);
    vmm_map_again(cut->old->address, cut->old->size, cut->old->id, cut->users);
    return false;
}

static void release_old(const struct cut *cut)
{
    struct page *page = cut->old->page;
    if (!page) {
        DRIVER(cuMemRelease, cut->old->id);
        return;
    }
    for (struct segment *piece = cut->pieces; piece && cut->could_move; piece = piece->next)
        mapping_let_move(cut->heap, piece, page->is_in_graph);
    pages_destroy(page, false);
}

static bool replace(struct cut *cut)
{
    struct page *page = cut->old->page;
    bool pushed;
    bool is_done = driver_enter_context(cut->heap->context->handle, &pushed) == CUDA_SUCCESS;
    if (page) {
        cut->could_move = page->address;
        cut->old->id = pages_hold(page);
        is_done &= page->place == PAGE_ON_CARD;
    }
    for (struct segment *piece = cut->pieces; piece && is_done; piece = piece->next)
        is_done = create_and_fill(cut, piece);
    if ((is_done = is_done && swap(cut)))
        release_old(cut);
    else if (cut->could_move)
        pages_let_move(page, cut->old->address, false);
    for (const struct segment *piece = cut->pieces; piece && !is_done; piece = piece->next)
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
    events_release_begin(&note, heap_span_of_segment(cut->heap, cut->old), 0);
    events_release_end(&note, true);
    for (const struct segment *piece = cut->pieces; piece; piece = piece->next) {
        events_segment_alloc(heap_span_of_segment(cut->heap, piece), 0);
        kept += piece->size;
    }
    return kept;
}

static bool cut_one_relock(struct heap *heap, struct range_cut planned, size_t *freed)
{
    struct device *device = heap->context->device;
    struct inflight inflight;
    if (!planned.handle || !range_begin_cut(&heap->pool, &planned))
        return false;
    struct cut cut = {heap, planned.handle, planned.pieces,
                      heap->addresses + range_size_for(device->capacity),
                      .users = mapping_users(heap)};
    device_unlock_inflight(device, &inflight);
    bool is_done = IN_RELAXED_MODE(replace(&cut));
    device_lock_inflight(device, &inflight);
    if (is_done)
        *freed += cut.old->size - log_cut(&cut);
    range_end_cut(&heap->pool, &planned, is_done);
    return is_done;
}

static size_t cut_in_heap_relock(struct heap *heap, size_t wanted)
{
    size_t freed = 0;
    if (!heap->pool.range || !mapping_begin_change_relock(heap))
        return 0;
    while (cut_one_relock(heap, range_next_on_host(&heap->pool), &freed) ||
           (freed < wanted && cut_one_relock(heap, range_next_to_cut(&heap->pool), &freed)))
        continue;
    heap->has_handles_on_host = range_next_on_host(&heap->pool).handle;
    mapping_end_change(heap);
    return freed;
}

static bool has_anything_to_cut(const struct device *device, size_t wanted)
{
    for (const struct context *context = device->contexts; context; context = context->next)
        if (context->heap.has_handles_on_host || (wanted > 0 && device->ledger.card.off_card == 0 &&
                                                  range_next_to_cut(&context->heap.pool).handle))
            return true;
    return false;
}

static size_t cut_in_contexts(struct device *device, size_t wanted)
{
    size_t freed = 0;
    bool is_stuck = false;
    device_lock(device);
    for (struct context *context = device->contexts; context; context = context->next) {
        if (!context_is_closing(context))
            freed += cut_in_heap_relock(&context->heap, size_left(wanted, freed));
        is_stuck |= context->heap.has_handles_on_host;
    }
    device_unlock(device);
    if (is_stuck)
        MESSAGE_ONCE(
            "some of the program's memory is on the host, and slow, until the card has room "
            "for it again: another allocation came between while it was being moved");
    return freed;
}

size_t cut_handles(struct device *device, size_t wanted, uint64_t timeout)
{
    struct pause pause;
    size_t freed = 0;
    uint64_t pause_timeout = size_min(timeout, LONGEST_PAUSE);
    device_lock(device);
    bool has_any = has_anything_to_cut(device, wanted);
    device_unlock(device);
    if (!has_any)
        return 0;
    pause_let_work_end(timeout - pause_timeout, pause_timeout);
    if (pause_begin(&pause, PAUSE_ACCESSES, pause_timeout)) {
        freed = pause_await_idle(&pause) ? cut_in_contexts(device, wanted) : 0;
        pause_end(&pause);
    }
    return freed;
}
