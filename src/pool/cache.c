#include "pool/cache.h"

#include <utlist.h>

void cache_age(struct pool *pool, uint64_t now)
{
    struct segment *segment;
    DL_FOREACH (pool->cache, segment)
        if (!segment->cached_since)
            segment->cached_since = now;
    pool->ledger->expired_until = size_left(now, pool->ledger->policy.idle_release);
}

static bool has_expired(const struct ledger *ledger, const struct segment *segment)
{
    return segment->cached_since && segment->cached_since <= ledger->expired_until;
}

struct segment *cache_surplus(const struct pool *pool)
{
    const struct ledger *ledger = pool->ledger;
    struct segment *oldest = pool->cache;
    if (oldest && oldest->kind == SEGMENT_INITIAL)
        oldest = oldest->next;
    if (!oldest || oldest->kind == SEGMENT_DEDICATED || has_expired(ledger, oldest))
        return oldest;
    if (!ledger_over_cache_cap(ledger))
        return NULL;

    /* One that is over the cap by itself must not push out all the others first. */
    struct segment *newest = pool->cache->prev;
    bool oversized = newest->kind != SEGMENT_INITIAL && newest->size > ledger->policy.max_cached;
    return oversized ? newest : oldest;
}

struct segment *cache_evict_surplus(struct pool *pool)
{
    struct segment *evicted = NULL;
    for (struct segment *segment; (segment = cache_surplus(pool));) {
        pool_evict(pool, segment);
        LL_PREPEND(evicted, segment);
    }
    return evicted;
}
