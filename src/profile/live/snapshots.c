#include "profile/live/snapshots.h"

#include <stdlib.h>

#include "pool/segment.h"
#include "profile/live/records.h"

#define FOR_EACH_BLOCK(block, tree)                                                          \
    for (struct live_block * (block) = (struct live_block *)tree_first(tree, BLOCKS_BY_KEY); \
         (block); (block) = (struct live_block *)tree_next(tree, BLOCKS_BY_KEY, &(block)->node))

static struct live_block *block_around(const struct live_device *live, uint64_t address)
{
    struct live_block *block = (struct live_block *)tree_floor(
        &live->blocks[KIND_DEVICE], BLOCKS_BY_KEY, (struct tree_key){address, UINT64_MAX});
    return block && address - block->key < block->size ? block : NULL;
}

/*
 * PyTorch also reports tensors that a plugged-in allocator serves. Their memory counts for that
 * allocator's library, which may have given it back for a while, as an engine that sleeps does.
 */
static void forget_plugged_in_tensors(struct live_device *live)
{
    if (live->cache_kind != KIND_DEVICE || live->reserved <= live->in_blocks[SITE_TENSOR_CACHE])
        return;
    for (struct live_tensor *tensor = live->tensors; tensor; tensor = tensor->hh.next) {
        const struct live_block *block = block_around(live, tensor->address);
        if (tensor->is_plugged_in || (block && sites_kind_of(block->site) == SITE_TENSOR_CACHE))
            continue;
        if (tensor->site)
            sites_remove(&live->sites, tensor->site, amount_of(tensor));
        live->in_exact_tensors += tensor->is_exact ? 0 : tensor->size;
        tensor->site = NULL;
        tensor->is_exact = tensor->is_plugged_in = true;
        live->in_plugged_in_tensors += tensor->size;
    }
}

/*
 * PyTorch keeps small tensors to segments of one page, so a larger one has only recorded tensors.
 * Gives the free bytes in those that have any.
 */
static uint64_t divide_cache(struct live_device *live, struct tensor_totals *totals)
{
    const struct tree *segments = &live->blocks[KIND_DEVICE];
    uint64_t in_gaps = 0;
    FOR_EACH_BLOCK (block, segments)
        block->in_tensors = 0;
    for (const struct live_tensor *tensor = live->tensors; tensor; tensor = tensor->hh.next) {
        struct live_block *block = block_around(live, tensor->address);
        if (block)
            block->in_tensors += tensor->size;
    }
    FOR_EACH_BLOCK (block, segments) {
        if (sites_kind_of(block->site) != SITE_TENSOR_CACHE || block->size <= DRIVER_PAGE)
            continue;
        if (block->in_capture)
            totals->in_graphs += size_left(block->size, block->in_tensors);
        else if (block->in_tensors == 0)
            totals->idle += block->size;
        else
            in_gaps += size_left(block->size, block->in_tensors);
    }
    /* Expandable segments give back any free page. */
    if (live->cache_kind != KIND_MAPPED)
        return in_gaps;
    FOR_EACH_BLOCK (block, &live->blocks[KIND_MAPPED])
        totals->in_graphs += block->in_capture ? block->size : 0;
    totals->in_graphs = size_min(totals->in_graphs, tensor_totals_cached(*totals));
    totals->idle = tensor_totals_cached(*totals) - totals->in_graphs;
    return 0;
}

uint64_t live_most_releasable(uint32_t device)
{
    struct live_device *live = live_lock_device(device);
    if (!live)
        return UINT64_MAX;
    uint64_t bytes = UINT64_MAX;
    struct tensor_totals totals = totals_of(live);
    if (live->has_reports)
        bytes = size_left(tensor_totals_cached(totals), divide_cache(live, &totals));
    spin_lock_release(&live->lock);
    return bytes;
}

/* So that no allocation waits while they are ranked. */
static struct site_shares copy_sites_unlock(struct live_device *live, bool at_peak)
{
    struct site_query query = {at_peak, live->has_reports,
                               at_peak ? live->small_bytes_at_peak : small_bytes_of(live)};
    struct site_shares shares = sites_copy(&live->sites, query);
    spin_lock_release(&live->lock);
    return shares;
}

static void rank_sites_unlock(struct live_device *live, bool at_peak, struct snapshot *snapshot)
{
    struct site_shares shares = copy_sites_unlock(live, at_peak);
    largest_rank(&shares, snapshot);
    free(shares.of);
}

void live_snapshot_failure(const struct event *oom, const struct call_site *call,
                           struct snapshot *snapshot)
{
    struct live_device *live = oom->kind == KIND_PINNED ? NULL : live_lock_device(oom->device);
    if (!live)
        return;
    snapshot->tensors = totals_of(live);
    forget_plugged_in_tensors(live);
    if (live->in_plugged_in_tensors > 0) {
        snapshot->tensors.live = size_left(live->allocated, live->in_plugged_in_tensors);
        snapshot->tensors.plugged_in = live->in_plugged_in_tensors;
        snapshot->tensors.reserved = live->in_blocks[SITE_TENSOR_CACHE];
    }
    snapshot->tensors.swings = swings_count(&live->swings, snapshot->tensors.live);
    if (live->has_reports)
        divide_cache(live, &snapshot->tensors);
    sites_name_asker(&live->sites, site_kind_of(oom->kind, call), call, snapshot);
    rank_sites_unlock(live, false, snapshot);
}

void live_snapshot_peak(uint32_t device, struct snapshot *snapshot)
{
    struct live_device *live = live_lock_device(device);
    if (!live)
        return;
    snapshot->tensors = totals_of(live);
    rank_sites_unlock(live, true, snapshot);
}

const char *live_keep_text(uint32_t device, const char *text)
{
    struct live_device *live = live_lock_device(device);
    if (!live)
        return NULL;
    const char *kept = sites_keep_text(&live->sites, text);
    spin_lock_release(&live->lock);
    return kept;
}

size_t live_list_sites(uint32_t device, bool at_peak, struct rank *rows, size_t most)
{
    struct live_device *live = live_lock_device(device);
    if (!live)
        return 0;
    struct site_shares shares = copy_sites_unlock(live, at_peak);
    size_t count = largest_list(&shares, rows, most);
    free(shares.of);
    return count;
}
