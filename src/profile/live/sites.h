/* A device's live bytes by call site, now and at their peak. No locks. */
#pragma once

#include "base/size.h"
#include "profile/live/call_site.h"
#include "profile/verdict/snapshot.h"

/* What one sampled tensor stands for, on average. */
#define SITES_BYTES_A_SAMPLE (2 * MIB)

enum site_kind {
    SITE_TENSORS,
    SITE_TENSOR_CACHE, /* the blocks that PyTorch cuts its tensors from */
    SITE_BLOCKS
};

struct live_site;

/* Exact blocks, and sampled tensors. */
struct site_amount {
    uint64_t blocks;
    uint64_t bytes;
    uint64_t samples;
};

/* Starts as all zero. */
struct sites {
    struct live_site *by_key;
    struct site_label *labels;
    struct site_group *groups;
    uint64_t changes;
    uint64_t changes_at_peak;
    uint64_t frees;
    uint64_t step;
};

/* NULL where the host has no memory. Beyond a limit, new lines share one site. */
struct live_site *sites_find(struct sites *sites, enum site_kind kind,
                             const struct call_site *call);
enum site_kind sites_kind_of(const struct live_site *site);

void sites_add(struct sites *sites, struct live_site *site, struct site_amount amount,
               uint64_t step);
void sites_remove(struct sites *sites, struct live_site *site, struct site_amount amount);

static inline void sites_note_peak(struct sites *sites)
{
    sites->changes_at_peak = sites->changes;
}

struct site_query {
    bool at_peak;
    bool sees_tensors;    /* so that their cache is left out */
    uint64_t small_bytes; /* of all the tensors that the samples stand for */
};

/* Adds the largest lines and libraries. */
void sites_rank(struct sites *sites, struct site_query query, struct snapshot *snapshot);

/* What one line has through one library. Either name may be NULL. */
struct site_row {
    struct holder_row holder;
    const char *library;
    uint64_t blocks; /* a sampled tensor counts as one */
};

/*
 * The largest, and any that grow, with most bytes first. What does not fit is summed by library, in
 * rows without a line. Gives their count.
 */
size_t sites_list(struct sites *sites, struct site_query query, struct site_row *rows, size_t most);

/* Adds the names of one that has asked for memory. */
void sites_name_asker(struct sites *sites, enum site_kind kind, const struct call_site *call,
                      struct snapshot *snapshot);
