/* A device's live bytes by call site, now and at their peak. No locks. */
#pragma once

#include "base/size.h"
#include "profile/holders/table.h"
#include "profile/live/call_site.h"
#include "profile/live/trend.h"
#include "profile/verdict/snapshot.h"

/* What one sample stands for, on average. A sparsely sampled tensor counts as several. */
#define SITES_BYTES_A_SAMPLE (2 * MIB)

enum site_kind {
    SITE_TENSORS,
    SITE_TENSOR_CACHE, /* the blocks that PyTorch cuts its tensors from */
    SITE_BLOCKS
};

struct live_site;

/* Starts as all zero. */
struct sites {
    struct holder_table table;
    struct site_label *labels;
    uint64_t frees;
    uint64_t step;
};

/* NULL where the host has no memory. Beyond a limit, new lines share one site. */
struct live_site *sites_find(struct sites *sites, enum site_kind kind,
                             const struct call_site *call);
enum site_kind sites_kind_of(const struct live_site *site);

void sites_add(struct sites *sites, struct live_site *site, struct holder_amount amount,
               uint64_t step);
void sites_remove(struct sites *sites, struct live_site *site, struct holder_amount amount);

struct site_query {
    bool at_peak;
    bool sees_tensors;    /* so that their cache is left out */
    uint64_t small_bytes; /* of all the tensors that the samples stand for */
};

/* What sites are summed by. It lasts, and there is one for each role and text. */
struct site_name {
    const char *text;
    enum event_basis basis;
    uint32_t number; /* from 1, in the order of their first use */
};

/* A copy of what the sites hold, which can be ranked while they go on changing. */
struct site_shares {
    struct site_share {
        const struct site_name *names[ROLE_LIBRARY + 1]; /* each may be NULL */
        struct holder_amount amount;
        struct trend_growth growth;
        bool is_tensors;
    } *of; /* the caller frees it */
    size_t count;
    uint64_t samples;
    uint64_t small_bytes;
};

/* Takes no time over sites that hold nothing. Empty where the host has no memory. */
struct site_shares sites_copy(struct sites *sites, struct site_query query);

/* A printable copy that lasts. NULL where the host has no memory, or there are too many. */
const char *sites_keep_text(struct sites *sites, const char *text);

/* Adds the names of one that has asked for memory. */
void sites_name_asker(struct sites *sites, enum site_kind kind, const struct call_site *call,
                      struct snapshot *snapshot);
