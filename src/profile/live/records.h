/* What live.c keeps for each device, and snapshots.c reads. */
#pragma once

#include "base/hash.h"
#include "base/spin_lock.h"
#include "base/tree.h"
#include "profile/live/live.h"
#include "profile/live/trend.h"

struct live_block {
    struct tree_node node;
    uint64_t key;
    uint64_t number; /* in the order of allocation */
    uint64_t size;
    struct live_site *site;
    bool in_capture;
    enum framework cache; /* see live_cache_of */
    uint64_t in_tensors;  /* only while a snapshot is taken */
};

/* PyTorch keeps smaller tensors to segments of their own. */
#define LEAST_LARGE_TENSOR MIB

/* One that is large, or was sampled. */
struct live_tensor {
    uint64_t address;
    UT_hash_handle hh;
    uint64_t size;
    struct live_site *site; /* may be NULL */
    uint32_t samples;
    bool is_exact;
    bool is_plugged_in; /* which is looked for at a failure */
};

/* What every tensor needs comes first, to fill few cache lines. */
struct live_device {
    struct spin_lock lock;
    bool has_reports; /* without PyTorch's, tensors are seen only if each is a block */
    bool totals_have_changed;
    _Atomic uint64_t sampling_interval; /* bytes for each tensor that is named; a power of two */
    uint64_t allocated;
    uint64_t reserved;
    uint64_t in_blocks[SITE_BLOCKS + 1]; /* bytes, by their sites' kind */
    struct swings swings;
    struct live_peaks peaks;
    struct tensor_span {
        uint64_t count;
        uint64_t bytes;
        uint64_t most;
        uint64_t most_reserved;
    } interval, run;

    struct live_tensor *tensors;
    uint64_t in_exact_tensors;
    uint64_t in_plugged_in_tensors;
    uint64_t small_bytes_at_peak;
    uint64_t sparse_interval; /* which is used for good, once naming has proved costly */
    uint64_t tensors_named;
    uint64_t batch_began_at;

    struct sites sites;
    struct tree blocks[KINDS];
    uint64_t blocks_added;
    struct cache_blocks {
        uint64_t bytes;
        uint64_t in_graphs;     /* of those bytes, in blocks that a graph may refer to */
        uint64_t last_in_graph; /* the number of the newest such block */
    } caches[FRAMEWORKS];
    enum event_kind cache_kind;
    bool has_stream_ordered_tensors;
};

/* NULL, with no lock, where it is not open. */
struct live_device *live_lock_device(uint32_t device);

static inline struct tensor_totals totals_of(const struct live_device *live)
{
    if (live->has_reports)
        return (struct tensor_totals){true, live->allocated, .reserved = live->reserved};
    uint64_t bytes = live->in_blocks[SITE_TENSORS];
    return (struct tensor_totals){live->peaks.tensors + bytes > 0, bytes, bytes, .in_blocks = true};
}

static inline uint64_t small_bytes_of(const struct live_device *live)
{
    return size_left(live->allocated, live->in_exact_tensors);
}

static inline struct tree_key block_key(const struct tree_node *node)
{
    const struct live_block *block = (const struct live_block *)node;
    return (struct tree_key){block->key, block->number};
}

#define BLOCKS_BY_KEY ((struct tree_order){.key = block_key})

static inline enum site_kind site_kind_of(enum event_kind kind, const struct call_site *call)
{
    if (!call->is_pytorchs)
        return SITE_BLOCKS;
    return live_is_tensor_block(kind, call) ? SITE_TENSORS : SITE_TENSOR_CACHE;
}

static inline struct holder_amount amount_of(const struct live_tensor *tensor)
{
    return tensor->is_exact ? (struct holder_amount){1, .bytes = tensor->size}
                            : (struct holder_amount){.samples = tensor->samples};
}
