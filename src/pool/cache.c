#include "pool/cache.h"

#include <utlist.h>

#include "pool/range.h"

enum {
    MOST_SEGMENTS_WEIGHED = 256
};

void cache_age(struct pool *pool, uint64_t now)
{
    /* The undated are the newest, at the end. The list's first points back to its last. */
    for (struct segment *segment = pool->cache ? pool->cache->prev : NULL;
         segment && !segment->cached_since; segment = segment->prev)
        segment->cached_since = now;
    range_age(pool, now);
    usage_age(pool->usage, now);
}

/*
 * Size times age, among the longest unused. By age alone, one large miss would push out many small
 * segments, each a later miss; by size alone, stale small ones would push out a large one in use.
 */
static SLOW_PATH struct segment *most_wasteful(const struct pool *pool, struct segment *oldest)
{
    struct segment *worst = oldest;
    double worst_waste = 0;
    int weighed = 0;
    for (struct segment *segment = oldest; segment && weighed++ < MOST_SEGMENTS_WEIGHED;
         segment = segment->next) {
        double waste = (double)segment->size * (double)(pool->turns - segment->cached_turn);
        if (segment->kind != SEGMENT_INITIAL && waste > worst_waste) {
            worst = segment;
            worst_waste = waste;
        }
    }
    return worst;
}

struct segment *cache_surplus(const struct pool *pool)
{
    const struct usage *usage = pool->usage;
    struct segment *oldest = pool->cache;
    if (oldest && oldest->kind == SEGMENT_INITIAL)
        oldest = oldest->next;
    if (!oldest || oldest->kind == SEGMENT_DEDICATED || usage_has_expired(usage, oldest))
        return oldest;
    struct segment *newest = pool->cache->prev;
    if (UNLIKELY(usage_is_one_off(usage, newest->size, usage->cached)) &&
        newest->kind == SEGMENT_LARGE)
        return newest;
    if (!usage_over_cache_cap(usage))
        return NULL;
    /* If the excess is inside mapped handles, releasing a few small segments would not help. */
    if (usage->free_in_ranges && usage->policy.max_cached == POLICY_AUTO_CACHE &&
        usage->cached - usage->free_in_ranges <= USAGE_LEAST_CACHE)
        return NULL;

    /* One that is over the cap by itself must not push out all the others first. */
    bool oversized = newest->kind != SEGMENT_INITIAL &&
                     newest->size > size_min(usage_cache_cap(usage), usage->host_share);
    return oversized ? newest : most_wasteful(pool, oldest);
}

struct segment *cache_surplus_up_to(const struct pool *pool, size_t most)
{
    struct segment *segment = cache_surplus(pool);
    if (!segment || segment->size <= most)
        return segment;
    DL_FOREACH (pool->cache, segment)
        if (segment->size <= most && segment->kind != SEGMENT_INITIAL &&
            (segment->kind == SEGMENT_DEDICATED || usage_has_expired(pool->usage, segment)))
            break;
    return segment;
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
