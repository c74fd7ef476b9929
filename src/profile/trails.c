#include "profile/trails.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/size.h"

#define MOST_BYTES (64 * MIB)

/*
 * Where a trail leaves an older one: at that one's step, for another word. The first trail from a
 * start has no step, and the start for its word.
 */
struct fork {
    uint64_t mix; /* first, as the hash function wants */
    const struct step *step;
    uintptr_t word;
};

struct kept {
    struct fork fork;
    struct trail trail;
    UT_hash_handle hh;
    struct step steps[]; /* and then the frames */
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static struct kept *trails;
static size_t bytes_kept;

static struct fork fork_at(const struct step *step, uintptr_t word)
{
    return (struct fork){(uintptr_t)step ^ word << 7, step, word};
}

static const struct trail *trail_at(struct fork fork)
{
    struct kept *kept;
    HASH_FIND(hh, trails, &fork, sizeof fork, kept);
    return kept ? &kept->trail : NULL;
}

READS_THE_STACK static uintptr_t word_at(const struct step *step)
{
    return *step->slot;
}

/* A slot is read only once the steps before it have matched, so it is part of this stack. */
static size_t follow(const struct trail *trail, size_t from)
{
    while (from < trail->step_count && word_at(&trail->steps[from]) == trail->steps[from].word)
        from++;
    return from;
}

const struct trail *trails_find(uintptr_t start)
{
    pthread_mutex_lock(&lock);
    const struct trail *trail = trail_at(fork_at(NULL, start));
    for (size_t at = 0; trail && (at = follow(trail, at)) < trail->step_count;) {
        const struct step *step = &trail->steps[at];
        trail = trail_at(fork_at(step, word_at(step)));
    }
    pthread_mutex_unlock(&lock);
    return trail;
}

/* False where an older trail has the same steps, or does not agree on where the next one is. */
static bool find_free_fork(const struct trail *trail, struct fork *fork)
{
    size_t at = 0;
    for (const struct trail *older; (older = trail_at(*fork));) {
        size_t shorter = size_min(trail->step_count, older->step_count);
        while (at < shorter && !memcmp(&trail->steps[at], &older->steps[at], sizeof(struct step)))
            at++;
        if (at >= shorter || trail->steps[at].slot != older->steps[at].slot)
            return false;
        *fork = fork_at(&older->steps[at], trail->steps[at].word);
    }
    return true;
}

void trails_keep(uintptr_t start, const struct trail *trail)
{
    size_t step_bytes = trail->step_count * sizeof *trail->steps;
    size_t frame_bytes = trail->frame_count * sizeof *trail->frames;
    size_t size = sizeof(struct kept) + step_bytes + frame_bytes;
    struct kept *kept = malloc(size);
    if (!kept)
        return;
    uint32_t *frames = mempcpy(kept->steps, trail->steps, step_bytes);
    memcpy(frames, trail->frames, frame_bytes);
    kept->trail = (struct trail){kept->steps, trail->step_count, frames, trail->frame_count};
    kept->fork = fork_at(NULL, start);
    kept->hh.tbl = NULL;

    pthread_mutex_lock(&lock);
    if (bytes_kept + size <= MOST_BYTES && find_free_fork(trail, &kept->fork))
        HASH_ADD(hh, trails, fork, sizeof kept->fork, kept);
    bool added = HASH_WAS_ADDED(kept);
    if (added) {
        hash_grow_by_count(kept->hh.tbl);
        bytes_kept += size;
    }
    pthread_mutex_unlock(&lock);
    if (!added)
        free(kept);
}
