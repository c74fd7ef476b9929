#include "cli/analysis/process.h"

#include <inttypes.h>

#include "cli/common/host.h"

void process_clear(struct process *process)
{
    origin_free(process->origin);
    for (size_t i = 0; i < PROCESS_MOST_ACCOUNTS; i++)
        account_free(process->accounts[i]);
}

bool process_is_same(const struct process *a, const struct process *b)
{
    const struct origin *first = a->origin;
    const struct origin *second = b->origin;
    /* A start line without its time could be anyone's. */
    bool may_be_copy = first->wall_time || (a->events == b->events && a->duration == b->duration);
    return may_be_copy && first->pid == second->pid && first->rank == second->rank &&
           json_object_equal(first->start, second->start);
}

static bool share_label(const struct origin *a, const struct origin *b)
{
    return a->has_rank == b->has_rank && (a->has_rank ? a->rank == b->rank : a->pid == b->pid);
}

/* What it has in common with any other that has its label. */
struct likeness {
    bool label;
    bool local_rank;
    bool pid;
    bool pid_and_host;
};

static struct likeness likeness_of(const struct origin *origin, const struct process *processes,
                                   size_t count)
{
    struct likeness alike = {0};
    for (size_t i = 0; i < count; i++) {
        const struct origin *other = processes[i].origin;
        if (other == origin || !share_label(origin, other))
            continue;
        alike.label = true;
        alike.local_rank |= other->has_local_rank && other->local_rank == origin->local_rank;
        alike.pid |= other->pid == origin->pid;
        alike.pid_and_host |= other->pid == origin->pid && strcmp(other->host, origin->host) == 0;
    }
    return alike;
}

void process_label_apart(struct process *processes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct origin *origin = processes[i].origin;
        struct likeness alike = likeness_of(origin, processes, count);
        processes[i].label_has_pid = !origin->has_rank;
        if (!alike.label)
            continue;
        OWNED char *shared = origin->label;
        if (origin->has_local_rank && !alike.local_rank) {
            origin->label = host_format("%s (local %" PRIu64 ")", shared, origin->local_rank);
        } else if (!alike.pid) {
            origin->label = host_format("%s (pid %" PRIu64 ")", shared, origin->pid);
            processes[i].label_has_pid = true;
        } else {
            origin->label = host_format("%s (%s)", shared,
                                        alike.pid_and_host ? origin->file_name : origin->host);
        }
    }
}
