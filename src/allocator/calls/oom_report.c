#include "allocator/calls/oom_report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "allocator/device/process.h"
#include "allocator/lookup/current.h"
#include "allocator/status/last_failure.h"
#include "allocator/status/status_file.h"
#include "allocator/status/summary_log.h"
#include "allocator/unpooled/stream_pools.h"
#include "base/clock.h"
#include "base/thread.h"
#include "profile/live/live.h"
#include "profile/live/recovery.h"
#include "profile/log/identity.h"
#include "profile/stacks/call.h"
#include "profile/stacks/python_runtime.h"
#include "profile/verdict/wording.h"

enum {
    MOST_VERDICTS_WITH_STATS = 3
};

static _Atomic uint64_t verdicts_printed;
static atomic_bool tensor_verdict_printed;

void oom_report_add_ladder(struct message *message, const struct attempt *attempt)
{
    const struct growth *growth = &attempt->growth;
    if (!growth_is_exact(growth) || growth->wanted != growth->size)
        message_add(message, "a segment of %s", SIZE_TEXT(growth->wanted));
    if (growth->steps > 0) {
        unsigned permille = (unsigned)(process_settings()->retry_rate * 2000 + 1) / 2;
        message_add(message, ", then %u %s of %u", PLURAL(growth->steps, "step", "steps"),
                    permille / 10);
        if (permille % 10)
            message_add(message, ".%u", permille % 10);
        message_add(message, "%% down to %s", SIZE_TEXT(growth->last_step));
    }
    if (growth_is_exact(growth))
        message_add(message, "%sexactly the request",
                    growth->wanted != growth->size ? ", then " : "");
    if (attempt_has_had(attempt, REMEDY_OWN_CACHE))
        message_add(message, ", then again after finishing pending frees and releasing %s of cache",
                    SIZE_TEXT(attempt->released));
    if (attempt_has_had(attempt, REMEDY_ASKERS_CACHE) ||
        attempt_has_had(attempt, REMEDY_FRAMEWORKS))
        message_add(message, ", then again after having a framework empty its cache");
    if (attempt_has_had(attempt, REMEDY_NEIGHBOURS))
        message_add(message, ", then again after asking other processes for theirs");
    if (attempt->waited > 0)
        message_add(message, ", and kept on for %" PRIu64 " ms", attempt->waited / MILLISECOND);
    if (attempt->spilled)
        message_add(message, ", and then spilled it");
}

/* What a segment costs beyond the whole pages that the bare driver would spend on its blocks. */
static size_t cost_beyond_driver(const struct segment *segment)
{
    size_t bare = 0;
    for (const struct block *block = segment->lowest; block; block = block->higher)
        if (block_is_occupant(block))
            bare += size_round_up(block->size, block->size > SMALL_REQUEST_MAX ? DRIVER_PAGE : 1);
    return size_left(size_round_down(segment->size, DRIVER_PAGE), size_round_up(bare, DRIVER_PAGE));
}

/* The driver packs small blocks as the pool does, so their segments lose nothing by it. */
static void add_up_segments(const struct usage *usage, struct shortage *shortage)
{
    for (const struct pool *pool = usage->pools; pool; pool = pool->next) {
        for (struct tree_node *node = tree_first(&pool->segments, SEGMENTS_BY_ADDRESS); node;
             node = tree_next(&pool->segments, SEGMENTS_BY_ADDRESS, node)) {
            const struct segment *segment = (const struct segment *)node;
            bool is_split = segment->occupants > 0 &&
                            (segment->kind == SEGMENT_LARGE || segment->kind == SEGMENT_INITIAL);
            size_t avoidable = is_split ? cost_beyond_driver(segment) : 0;
            shortage->oom.avoidable += avoidable;
            shortage->oom.in_initial += segment->kind == SEGMENT_INITIAL ? avoidable : 0;
            shortage->page_tails += segment_page_tail(segment->size);
        }
    }
}

/* Completes the event, and returns with the device's lock. */
static void describe_and_lock(struct device *device, const struct call_site *caller,
                              struct shortage *shortage)
{
    struct event *oom = &shortage->oom;
    bool is_pinned = oom->kind == KIND_PINNED;
    const struct context *current = is_pinned ? NULL : context_current();
    const struct usage *usage = is_pinned ? &device->ledger.pinned : &device->ledger.card;
    oom->device = (uint32_t)device->ordinal;
    struct card_use card =
        current && current->device == device ? device_measure_card(device) : (struct card_use){0};
    struct stream_pools_use in_pools =
        is_pinned ? (struct stream_pools_use){0} : stream_pools_uncounted(device);
    oom->used = card.used;
    oom->page_cache = card.page_cache;
    oom->captured = live_caches_in_graphs() != 0;
    oom->no_lines = python_runtime_is_unreadable();
    oom->integrated = device->is_integrated;
    oom->retained = in_pools.live + in_pools.retained;
    shortage->capacity = device->capacity;

    device_lock(device);
    shortage->policy = usage->policy;
    struct balance balance =
        (is_pinned ? ledger_pinned_balance : ledger_device_balance)(&device->ledger);
    oom->spilled = balance.spilled;
    oom->live = balance.live;
    oom->held = balance.held;
    oom->stranded = balance.stranded;
    add_up_segments(usage, shortage);
    oom->stranded += usage->free_in_ranges;
    oom->avoidable += usage->free_in_ranges;
    live_snapshot_failure(oom, caller, &shortage->snapshot);
}

/* On the heap, because the thread may have little stack. */
static void print_verdict(const struct failure_record *failure, const char *title)
{
    struct message line = {0};
    unsigned rank;
    char *buffer = malloc(VERDICT_LONGEST_TEXT);
    message_line(&line, "%s on device %d (%s), pid %d", title, failure->device->ordinal,
                 failure->device->name, getpid());
    if (identity_rank(&rank))
        message_add(&line, ", rank %u", rank);
    if (!buffer) {
        message_send(&line);
        return;
    }
    struct text text = {buffer, 0, VERDICT_LONGEST_TEXT};
    text_format(&text, "%s\n", line.text);
    wording_add_verdict(&text, "gpupool:   ", &failure->shortage);
    if (failure->has_attempt && !watch_has(WATCH_LIVE)) {
        line.length = 0;
        message_line(&line, "  gpupool tried ");
        oom_report_add_ladder(&line, &failure->attempt);
        text_format(&text, "%s.\n", line.text);
    }
    message_send_lines(text.start, text.length);
    free(buffer);
}

static bool may_be_our_doing(const struct shortage *shortage)
{
    struct verdict verdict;
    verdict_judge(shortage, &verdict);
    return shortage->oom.cause == CAUSE_LIMIT || verdict.cause == VERDICT_STRANDING;
}

/* Frameworks fail, flush their caches and go on as a matter of course. */
static bool is_worth_printing_now(const struct shortage *shortage, const struct call_site *caller)
{
    const struct event *oom = &shortage->oom;
    if (oom->type == EVENT_TENSOR_OOM || live_is_tensor_block(oom->kind, caller))
        return !atomic_exchange(&tensor_verdict_printed, true);
    if (caller->framework)
        return false;
    if (process_settings()->stats == STATS_ON)
        return verdicts_printed++ < MOST_VERDICTS_WITH_STATS;
    return may_be_our_doing(shortage) && atomic_exchange(&verdicts_printed, 1) == 0;
}

/* PyTorch says so itself where a refusal is the end of a tensor's request. */
static bool is_provisional(const struct request *request)
{
    if (!request->caller.is_pytorchs)
        return request->own_retry == RETRY_EXPECTED;
    return request->kind != KIND_PINNED && process_settings()->tensors &&
           !live_is_tensor_block(request->kind, &request->caller) &&
           live_expects_reports((uint32_t)request->device->ordinal);
}

static void log_failure(const struct device *device, const struct event *oom)
{
    struct event tensors;
    bool has_calls = queue_wants(EVENT_ALLOC);
    if (!has_calls && !(queue_is_open() && !oom->provisional && summary_log_takes_failure()))
        return;
    if (has_calls && live_totals(oom->device, TOTALS_OF_INTERVAL_IF_CHANGED, &tensors))
        sample_to_log(tensors);
    last_failure_put(sample_to_log, device, has_calls ? FAILURE_HOLDERS : FAILURE_WITH_SITES);
    call_log(*oom);
}

static void report(struct device *device, struct event refusal, const struct call_site *caller,
                   const struct attempt *attempt)
{
    struct failure_record failure = {.shortage.oom = refusal,
                                     .device = device,
                                     .attempt = attempt ? *attempt : (struct attempt){.asks = 0},
                                     .has_attempt = attempt};
    const struct event *oom = &failure.shortage.oom;
    enum event_type type = oom->type;
    bool is_final = !oom->provisional;
    describe_and_lock(device, caller, &failure.shortage);
    bool is_first = type == EVENT_TENSOR_OOM || recovery_state() == RECOVERY_DONE;
    device->ledger.history.failures += is_final && oom->kind != KIND_PINNED;
    device->ledger.history.tensor_failures += type == EVENT_TENSOR_OOM;
    failure.was_printed =
        process_settings()->stats != STATS_OFF && is_worth_printing_now(&failure.shortage, caller);
    last_failure_keep(&failure);
    log_failure(device, oom);
    device_unlock(device);
    writer_flush();
    /* Many programs abort next. One that keeps on asking does not pay for a file each time. */
    if (is_final)
        status_file_write(is_first ? 0 : 10 * MILLISECOND);
    if (failure.was_printed)
        print_verdict(&failure, "out of memory");
}

void oom_report(const struct request *request)
{
    struct event oom = {.type = EVENT_OOM,
                        .size = request->size,
                        .kind = request->kind,
                        .cause = remedies_cause_of(request),
                        .provisional = is_provisional(request)};
    report(request->device, oom, &request->caller, &request->attempt);
}

void oom_report_tensor(struct device *device, size_t size, const struct call_site *caller,
                       struct last_refusal last)
{
    bool asked_driver = last.cause && last.kind != KIND_PINNED;
    struct event oom = {.type = EVENT_TENSOR_OOM,
                        .size = size,
                        .kind = asked_driver ? last.kind : KIND_DEVICE,
                        .cause = asked_driver ? last.cause : CAUSE_FRAMEWORK};
    if (asked_driver && last.expected_retry && device->ledger.card.policy.spill > 0)
        MESSAGE_ONCE("cannot spill %s of device %d to host memory: PyTorch neither emptied its "
                     "cache nor asked again, as inside use_mem_pool. Call torch.cuda.empty_cache() "
                     "before entering the pool.",
                     SIZE_TEXT(size), device->ordinal);
    report(device, oom, caller, NULL);
}

/* A program that ends well after settling for less has recovered, however little it took. */
void oom_report_at_exit(int status)
{
    enum recovery recovery = recovery_state();
    struct failure_record failure;
    if (process_settings()->stats == STATS_OFF || recovery == RECOVERY_DONE ||
        (recovery == RECOVERY_BEGUN && status == 0) || !last_failure_copy(&failure))
        return;
    if (!failure.was_printed)
        print_verdict(&failure, "the program never recovered from running out of memory");
}
