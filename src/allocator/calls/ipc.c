/*
 * IPC handles. The driver's handle for any address in a segment opens at the segment's start. But
 * its handles for small allocations, which share a page, carry a size and an offset; with those
 * rewritten, any importer opens just the block. That layout is undocumented, so it is checked
 * first.
 */
#include "allocator/calls/ipc.h"

#include <string.h>

#include "allocator/calls/pointer.h"
#include "allocator/calls/request.h"
#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/lookup/current.h"
#include "allocator/lookup/owner.h"
#include "allocator/memory/release.h"
#include "allocator/reuse/deferred.h"
#include "driver/driver.h"

struct handle_layout {
    char opaque_head[16];
    uint64_t size;
    uint32_t opaque_word;
    uint32_t offset;
    char opaque_tail[32];
};

_Static_assert(sizeof(struct handle_layout) == sizeof(CUipcMemHandle), "it overlays a handle");

enum layout_verdict {
    LAYOUT_UNTESTED,
    LAYOUT_AS_EXPECTED,
    LAYOUT_DIFFERENT
};

static struct handle_layout fields_of(const CUipcMemHandle *handle)
{
    struct handle_layout fields;
    memcpy(&fields, handle, sizeof fields);
    return fields;
}

/*
 * Freeing a sample would wait for the device, so it joins the cache and leaves when that may. Where
 * the limit has no room for it, it stays until the context ends.
 */
static void discard_sample(struct context *context, CUdeviceptr address, size_t size)
{
    struct heap *heap = &context->heap;
    device_lock(context->device);
    if (context->id != 0 && usage_within_limit(heap->pool.usage, size)) {
        if (pool_add_segment(&heap->pool, address, size, SEGMENT_DEDICATED))
            events_segment_alloc((struct heap_span){heap, address, size}, 0);
        else
            release_unrecorded_relock(heap, address);
    }
    device_unlock(context->device);
}

static enum layout_verdict judge_sample(CUdeviceptr address, size_t size, bool *seen_offset)
{
    CUipcMemHandle handle;
    CUdeviceptr page = 0;
    if (DRIVER(cuIpcGetMemHandle, &handle, address) != CUDA_SUCCESS ||
        DRIVER(cuPointerGetAttribute, &page, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, address) !=
            CUDA_SUCCESS)
        return LAYOUT_UNTESTED;
    struct handle_layout fields = fields_of(&handle);
    *seen_offset |= address != page;
    return fields.size == size && fields.offset == address - page ? LAYOUT_AS_EXPECTED
                                                                  : LAYOUT_DIFFERENT;
}

static enum layout_verdict test_layout(struct context *context)
{
    const size_t sizes[] = {3 * BLOCK_ALIGNMENT, 7 * BLOCK_ALIGNMENT};
    CUdeviceptr samples[] = {0, 0};
    enum layout_verdict verdict = LAYOUT_AS_EXPECTED;
    bool seen_offset = false;

    for (size_t i = 0; i < 2 && verdict == LAYOUT_AS_EXPECTED; i++) {
        CUresult result = RETRY_ON_OOM(request_in_context(KIND_NONE, 0),
                                       DRIVER(cuMemAlloc_v2, &samples[i], sizes[i]));
        verdict = result == CUDA_SUCCESS ? judge_sample(samples[i], sizes[i], &seen_offset)
                                         : LAYOUT_UNTESTED;
    }

    for (size_t i = 0; i < 2 && samples[i]; i++)
        discard_sample(context, samples[i], sizes[i]);
    return verdict == LAYOUT_AS_EXPECTED && !seen_offset ? LAYOUT_UNTESTED : verdict;
}

static bool layout_is_known(void)
{
    static _Atomic enum layout_verdict verdict;
    struct context *context = verdict == LAYOUT_UNTESTED ? context_current() : NULL;
    enum layout_verdict found = context ? IN_RELAXED_MODE(test_layout(context)) : LAYOUT_UNTESTED;
    if (found != LAYOUT_UNTESTED)
        verdict = found;
    return verdict == LAYOUT_AS_EXPECTED;
}

/* Where a block lies, as read under the lock. */
struct placement {
    CUdeviceptr segment;
    size_t segment_size;
    bool in_initial_segment;
    size_t offset;
    size_t size;
};

static CUresult narrow_to_block(CUipcMemHandle *handle, struct placement block)
{
    struct handle_layout fields = fields_of(handle);
    if (block.size == block.segment_size)
        return CUDA_SUCCESS;
    if (fields.size != block.segment_size || !layout_is_known()) {
        /* At the start, the importer still reads the right bytes. */
        if (block.offset == 0)
            return CUDA_SUCCESS;
        MESSAGE_ONCE(
            "cudaIpcGetMemHandle refused: cannot confirm that this driver's handles can "
            "name part of a segment. Set GPUPOOL_MODE=observe to give every block its own");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    if (fields.offset + block.offset >= EXPORTABLE_SPAN) {
        MESSAGE_ONCE("cudaIpcGetMemHandle refused: the block starts %s into its segment, and a "
                     "handle reaches only 4 GiB. Set %s",
                     SIZE_TEXT(block.offset),
                     block.in_initial_segment ? "GPUPOOL_INITIAL to 4G or less"
                                              : "GPUPOOL_MODE=observe to give every block its own");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    fields.size = block.size;
    fields.offset += (uint32_t)block.offset;
    memcpy(handle, &fields, sizeof fields);
    return CUDA_SUCCESS;
}

CUresult ipc_refuse_spilled(void)
{
    MESSAGE_ONCE("cannot share memory with another process: it was spilled to the host, under "
                 "GPUPOOL_SPILL, because the card was full");
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* The driver's other errors, such as a kernel's fault, come first. */
static CUresult refuse_mapped(CUipcMemHandle *handle)
{
    CUresult result = DRIVER(cuIpcGetMemHandle, handle, POINTER_NOWHERE);
    if (result != CUDA_ERROR_INVALID_VALUE)
        return result;
    MESSAGE_ONCE("cudaIpcGetMemHandle refused: the block is in a mapped segment, as fast mode and "
                 "GPUPOOL_SPILL use, which cannot be shared. Set GPUPOOL_SEGMENTS=ordinary");
    return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult refuse_exposure(void)
{
    MESSAGE_ONCE(
        "cudaIpcGetMemHandle refused: memory was so short that the block had to share a "
        "segment, and the importer would see the other blocks. Set GPUPOOL_MAX_STRANDED=0");
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult ipc_export(CUipcMemHandle *handle, CUdeviceptr address)
{
    struct owner owner;
    if (!process_active() || !handle || !owner_lock(address, &owner))
        return DRIVER(cuIpcGetMemHandle, handle, address);
    struct segment *segment = owner.segment;
    struct block *block = pool_block_around(segment, address);
    bool live = block && block->state == BLOCK_LIVE;
    if (live && block_requested(block) > DRIVER_PAGE && heap_is_on_card(owner.heap))
        events_export(heap_span_of_block(owner.heap, block));
    if (live && segment->kind == SEGMENT_MAPPED) {
        owner_unlock(&owner);
        return refuse_mapped(handle);
    }
    if (!live || segment->kind == SEGMENT_DEDICATED || !owner.heap->backing->can_be_exported) {
        owner_unlock(&owner);
        if (live && heap_is_spilled(owner.heap))
            return ipc_refuse_spilled();
        return DRIVER(cuIpcGetMemHandle, handle, live ? address : POINTER_NOWHERE);
    }
    if (pool_isolates(&owner.heap->pool, block_requested(block)) && block->size < segment->size) {
        owner_unlock(&owner);
        return refuse_exposure();
    }
    struct placement placement = {.segment = segment->address,
                                  .segment_size = segment->size,
                                  .in_initial_segment = segment->kind == SEGMENT_INITIAL,
                                  .offset = block_offset(block),
                                  .size = block_requested(block)};
    pool_mark_exported(block);
    /* An importer that leaves a block open keeps all of its segment, where no budget sees it. */
    if (segment->kind == SEGMENT_LARGE)
        owner.heap->pool.usage->restrictions.no_splitting = true;
    deferred_await_reuse_relock(owner.heap->context);
    owner_unlock(&owner);

    /* A program that ignores a refusal must not be left with the segment's handle. */
    CUipcMemHandle made;
    CUresult result = DRIVER(cuIpcGetMemHandle, &made, placement.segment);
    if (result == CUDA_SUCCESS)
        result = narrow_to_block(&made, placement);
    if (result == CUDA_SUCCESS)
        *handle = made;
    return result;
}
