/*
 * Processes that overlap in time are of one run. But a rank may die before the next has begun, a
 * killed one's log stops early, and hosts' clocks differ. So a short gap is bridged too, the
 * shortest first, where the ranks on its two sides could be those of one job.
 */
#include "cli/analysis/runs.h"

#include "base/clock.h"
#include "base/size.h"
#include "cli/common/host.h"

/* About as long as a job's ranks wait for each other. */
#define LONGEST_GAP (600 * SECOND)

struct gap {
    uint64_t length;
    size_t next; /* the process that ends it */
};

static int shortest_first(const void *first, const void *second)
{
    const struct gap *a = first;
    const struct gap *b = second;
    int order = size_compare(a->length, b->length);
    return order ? order : size_compare(b->next, a->next);
}

static bool is_ranked(const struct origin *origin)
{
    return origin->has_rank || origin->has_local_rank;
}

/* A process that starts the others may have no local rank, where they count from 1. */
static bool have_one_place(const struct origin *a, const struct origin *b)
{
    return is_ranked(a) && is_ranked(b) && a->rank == b->rank && a->local_rank == b->local_rank;
}

static bool could_be_one_job(const struct process *first, const struct process *next,
                             const struct process *end)
{
    bool has_ranks_before = false;
    bool has_ranks_after = false;
    for (const struct process *before = first; before < next; before++) {
        has_ranks_before |= is_ranked(before->origin);
        for (const struct process *after = next; after < end; after++) {
            has_ranks_after |= is_ranked(after->origin);
            if (have_one_place(before->origin, after->origin))
                return false;
        }
    }
    return has_ranks_before && has_ranks_after;
}

bool *runs_find_starts(const struct process *processes, size_t count)
{
    bool *starts = host_must(calloc(count, sizeof *starts));
    struct gap *gaps = host_must(calloc(count, sizeof *gaps));
    size_t gap_count = 0;
    uint64_t busy_until = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t gap = size_left(processes[i].origin->wall_time, busy_until);
        starts[i] = i == 0 || gap > 0;
        if (i > 0 && gap > 0 && gap <= LONGEST_GAP)
            gaps[gap_count++] = (struct gap){gap, i};
        busy_until = size_max(busy_until, process_last_seen(&processes[i]));
    }
    qsort(gaps, gap_count, sizeof *gaps, shortest_first);
    for (size_t i = 0; i < gap_count; i++) {
        size_t next = gaps[i].next;
        size_t first = next - 1;
        size_t end = next + 1;
        while (!starts[first])
            first--;
        while (end < count && !starts[end])
            end++;
        starts[next] = !could_be_one_job(processes + first, processes + next, processes + end);
    }
    free(gaps);
    return starts;
}
