#include "allocator/status/last_failure.h"

#include "base/clock.h"
#include "base/thread.h"
#include "profile/live/recovery.h"
#include "profile/live/snapshots.h"

enum {
    MOST_SITES = 24
};

static struct lock lock = LOCK_INITIALIZER(LOCK_LAST_FAILURE);
static struct failure_record last;
static uint64_t failed_at;
static bool is_logged;
static struct rank sites[MOST_SITES];
static size_t site_count;

/* A second try, with nothing in between, has nothing new to say. */
static bool repeats_printed_one(const struct event *oom)
{
    const struct event *before = &last.shortage.oom;
    return last.was_printed && recovery_state() == RECOVERY_NONE && before->size == oom->size &&
           before->live == oom->live && before->device == oom->device;
}

void last_failure_keep(struct failure_record *failure)
{
    const struct event *oom = &failure->shortage.oom;
    lock_take(&lock);
    failure->was_printed = repeats_printed_one(oom);
    failure->number = last.number + 1;
    last = *failure;
    failed_at = clock_now();
    is_logged = false;
    site_count =
        oom->kind == KIND_PINNED ? 0 : live_list_sites(oom->device, false, sites, MOST_SITES);
    recovery_begin(oom);
    lock_release(&lock);
}

static void put_inspection(event_sink *sink)
{
    const struct inspection *found = &last.shortage.inspection;
    struct event roles = {.type = EVENT_ROLES, .device = last.shortage.oom.device};
    struct event finding = {.type = EVENT_FINDING, .device = roles.device};
    if (!found->is_made)
        return;
    roles.weights = found->roles[PURPOSE_WEIGHTS];
    roles.gradients = found->roles[PURPOSE_GRADIENTS];
    roles.optimizer = found->roles[PURPOSE_OPTIMIZER];
    roles.activations = found->roles[PURPOSE_ACTIVATIONS];
    roles.kv_cache = found->roles[PURPOSE_KV_CACHE];
    roles.other = found->roles[PURPOSE_OTHER];
    sink(roles);
    finding.verdict = found->cause;
    finding.why = found->why;
    finding.remedy = found->remedy;
    finding.needed = found->needed;
    finding.fitting_batch = found->fitting_batch;
    finding.unfinished = found->is_unfinished;
    sink(finding);
}

void last_failure_amend(const struct failure_record *failure)
{
    if (!thread_lock_within_a_second(&lock))
        return;
    bool is_news = is_logged && !last.shortage.inspection.is_made;
    if (failure->number == last.number) {
        last = *failure;
        if (is_news)
            put_inspection(sample_to_log);
    }
    lock_release(&lock);
}

bool last_failure_copy(struct failure_record *failure)
{
    if (!thread_lock_within_a_second(&lock))
        return false;
    *failure = last;
    lock_release(&lock);
    return failure->device;
}

static void put(event_sink *sink, enum failure_part part)
{
    struct event oom = last.shortage.oom;
    struct tensor_totals totals = last.shortage.snapshot.tensors;
    struct event tensors = {
        .type = EVENT_TENSORS, .device = oom.device, .in_blocks = totals.in_blocks};
    tensors.allocated = tensors.most = totals.live;
    tensors.reserved = tensors.most_reserved = totals.reserved;
    tensors.idle = totals.idle;
    tensors.in_graphs = totals.in_graphs;
    tensors.swings = totals.swings;
    if (totals.are_seen)
        sink(tensors);
    sample_put_holders(sink, oom.device, &last.shortage.snapshot);
    if (part >= FAILURE_WITH_SITES)
        sample_put_sites(sink, oom.device, sites, site_count);
    oom.t = failed_at;
    if (part >= FAILURE_WHOLE) {
        sink(oom);
        put_inspection(sink);
    }
}

void last_failure_put(event_sink *sink, const struct device *device, enum failure_part part)
{
    lock_take(&lock);
    bool is_left_out = (part >= FAILURE_WHOLE && last.shortage.oom.provisional) ||
                       (part == FAILURE_WHOLE_IF_UNLOGGED && is_logged);
    if (last.device == device && !is_left_out)
        put(sink, part);
    is_logged |= last.device == device && part != FAILURE_WHOLE;
    lock_release(&lock);
}
