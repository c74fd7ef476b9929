#include "cli/analysis/failures.h"

#include <string.h>

#include "profile/verdict/verdict.h"

static bool led_to(const struct event *refusal, const struct event *oom)
{
    return oom->type == EVENT_TENSOR_OOM && oom->cause != CAUSE_FRAMEWORK && refusal &&
           refusal->type == EVENT_OOM && refusal->thread == oom->thread;
}

bool failures_note(struct failures *failures, struct failure failure)
{
    bool is_new =
        failures->marks_first_tries || !led_to(failures_last_open(failures), &failure.oom);
    if (is_new && failures->open_count == FAILURES_KEPT) {
        memmove(failures->open, failures->open + 1,
                --failures->open_count * sizeof *failures->open);
        failures->forgotten++;
    }
    failure.oom.api = NULL;
    failures->open_count += is_new;
    failures->count += is_new;
    failures->open[failures->open_count - 1] = failure;
    return is_new;
}

void failures_note_progress(struct failures *failures, uint64_t t, struct tally work)
{
    size_t kept = 0;
    bool oldest_recovered = false;
    for (size_t i = 0; i < failures->open_count; i++) {
        struct failure *failure = &failures->open[i];
        if (t >= failure->oom.t) {
            failure->bytes_since += work.bytes;
            failure->calls_since += work.count;
        }
        bool recovered =
            verdict_is_recovery(failure->oom.size, failure->bytes_since, failure->calls_since);
        oldest_recovered |= recovered && i == 0;
        if (recovered)
            failures->recovered++;
        else
            failures->open[kept++] = *failure;
    }
    /* Those that were pushed out share the fate of the oldest that was kept. */
    if (oldest_recovered) {
        failures->recovered += failures->forgotten;
        failures->forgotten = 0;
    }
    failures->open_count = kept;
}

void failures_settle(struct failures *failures, uint64_t count, bool is_failing)
{
    if (is_failing && failures->open_count > 0)
        failures->open[0] = failures->open[failures->open_count - 1];
    failures->open_count = is_failing && failures->open_count > 0;
    failures->count = size_max(failures->count, count);
    failures->recovered = failures->count - failures->open_count;
    failures->forgotten = 0;
}

bool failures_is_open(const struct failures *failures, const struct event *oom)
{
    for (size_t i = 0; i < failures->open_count; i++)
        if (failures->open[i].oom.t == oom->t && failures->open[i].oom.size == oom->size)
            return true;
    return false;
}

const struct event *failures_last_open(const struct failures *failures)
{
    return failures->open_count ? &failures->open[failures->open_count - 1].oom : NULL;
}
