/*
 * A pool's mapped segment: one range of addresses, backed on demand by handles. Its blocks are
 * whole pages, as the driver's own are, so every free byte can go back. Only one change of its
 * handles may be under way at a time; the caller sees to that.
 */
#pragma once

#include "pool/pool.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is being declared
#define FOR_EACH_HANDLE(variable, pool)                                           \
    for (struct segment *variable =                                               \
             (struct segment *)tree_first(&(pool)->handles, SEGMENTS_BY_ADDRESS); \
         (variable); (variable) = (struct segment *)tree_next(                    \
                         &(pool)->handles, SEGMENTS_BY_ADDRESS, &(variable)->node))
// NOLINTEND(bugprone-macro-parentheses)

struct range_part {
    uint64_t address;
    size_t size;
    struct block *hole; /* that it lies in, where it is to be backed */
};

/* Enough addresses that holes seldom get in the way. */
static inline size_t range_size_for(size_t capacity)
{
    return size_round_up(4 * capacity, DRIVER_PAGE);
}

/* The functions that give false or NULL do so where the host has no memory, and change nothing. */

bool range_open(struct pool *pool, struct range_part range);

/*
 * What to back for a request to fit, making the most of free neighbours; and as much of `at_least`
 * as that hole has. Its size is 0 where no hole will do.
 */
struct range_part range_place(struct pool *pool, size_t request, size_t at_least);

/* Records for the handles that are to back a part, in a list. They have no ids yet. */
struct segment *range_divide(struct range_part part, size_t largest);
void range_free_records(struct segment *list);

/* Takes the list, which covers the part. */
bool range_add(struct pool *pool, struct range_part part, struct segment *list);

/* As cache_age. A handle is as old as the last use of any of it. */
void range_age(struct pool *pool, uint64_t now);

/* Whether range_evict would give any. */
bool range_has_free_handle(struct pool *pool, bool only_surplus);

/* Lists wholly free handles. They count against the limit until pool_released. */
struct segment *range_evict(struct pool *pool, bool only_surplus);

/* Cutting replaces a handle by smaller ones, for just its pages in use. */
struct range_cut {
    struct segment *handle; /* NULL where there is none to cut */
    struct segment *pieces; /* once begun: records for those pages */
    struct block *first;    /* of the handle's blocks; once begun, of its new holes */
};

/* The one that is cheapest to copy, and one that is to come back from the host. */
struct range_cut range_next_to_cut(const struct pool *pool);
struct range_cut range_next_on_host(const struct pool *pool);

/* Under the same hold of the lock. Takes its free pages out of use. False too where all are free.
 */
bool range_begin_cut(struct pool *pool, struct range_cut *cut);

/* Puts the pieces in its place, or leaves it as it was. The records that are not kept are freed. */
void range_end_cut(struct pool *pool, const struct range_cut *cut, bool is_done);
