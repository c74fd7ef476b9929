#include "profile/stacks/unwind_cache.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/lock.h"
#include "base/size.h"

#define MOST_BYTES (64 * MIB)

/*
 * Where a cached stack leaves an older one: at that one's step, for another word. The first cached
 * stack from a start has no step, and the start for its word.
 */
struct fork {
    uint64_t mix; /* first, as the hash function wants */
    const struct step *step;
    uintptr_t word;
};

struct kept {
    struct fork fork;
    struct unwound unwound;
    UT_hash_handle hh;
    struct step steps[]; /* and then the frames */
};

static struct lock lock = LOCK_INITIALIZER(LOCK_UNWIND_CACHE);
static struct kept *cache;
static size_t bytes_kept;

static struct fork fork_at(const struct step *step, uintptr_t word)
{
    return (struct fork){(uintptr_t)step ^ word << 7, step, word};
}

static const struct unwound *unwound_at(struct fork fork)
{
    struct kept *kept;
    HASH_FIND(hh, cache, &fork, sizeof fork, kept);
    return kept ? &kept->unwound : NULL;
}

READS_THE_STACK static uintptr_t word_at(const struct step *step)
{
    return *step->slot;
}

/* A slot is read only once the steps before it have matched, so it is part of this stack. */
static size_t follow(const struct unwound *unwound, size_t from)
{
    while (from < unwound->step_count &&
           word_at(&unwound->steps[from]) == unwound->steps[from].word)
        from++;
    return from;
}

const struct unwound *unwind_cache_find(uintptr_t start)
{
    lock_take(&lock);
    const struct unwound *unwound = unwound_at(fork_at(NULL, start));
    for (size_t at = 0; unwound && (at = follow(unwound, at)) < unwound->step_count;) {
        const struct step *step = &unwound->steps[at];
        unwound = unwound_at(fork_at(step, word_at(step)));
    }
    lock_release(&lock);
    return unwound;
}

/* False where an older stack has the same steps, or does not agree on where the next one is. */
static bool find_free_fork(const struct unwound *unwound, struct fork *fork)
{
    size_t at = 0;
    for (const struct unwound *older; (older = unwound_at(*fork));) {
        size_t shorter = size_min(unwound->step_count, older->step_count);
        while (at < shorter && !memcmp(&unwound->steps[at], &older->steps[at], sizeof(struct step)))
            at++;
        if (at >= shorter || unwound->steps[at].slot != older->steps[at].slot)
            return false;
        *fork = fork_at(&older->steps[at], unwound->steps[at].word);
    }
    return true;
}

void unwind_cache_keep(uintptr_t start, const struct unwound *unwound)
{
    size_t step_bytes = unwound->step_count * sizeof *unwound->steps;
    size_t frame_bytes = unwound->frame_count * sizeof *unwound->frames;
    size_t size = sizeof(struct kept) + step_bytes + frame_bytes;
    struct kept *kept = malloc(size);
    if (!kept)
        return;
    uint32_t *frames = mempcpy(kept->steps, unwound->steps, step_bytes);
    memcpy(frames, unwound->frames, frame_bytes);
    kept->unwound = (struct unwound){kept->steps, unwound->step_count, frames, unwound->frame_count,
                                     unwound->caller};
    kept->fork = fork_at(NULL, start);
    kept->hh.tbl = NULL;

    lock_take(&lock);
    if (bytes_kept + size <= MOST_BYTES && find_free_fork(unwound, &kept->fork))
        HASH_ADD(hh, cache, fork, sizeof kept->fork, kept);
    bool added = HASH_WAS_ADDED(kept);
    if (added) {
        hash_grow_by_count(kept->hh.tbl);
        bytes_kept += size;
    }
    lock_release(&lock);
    if (!added)
        free(kept);
}
