#include "allocator/failure/record.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/wait.h>

#include "allocator/device/process.h"
#include "allocator/lookup/current.h"
#include "allocator/memory/mapping.h"
#include "allocator/status/status_file.h"
#include "allocator/status/summary_log.h"
#include "allocator/unpooled/stream_pools.h"
#include "base/clock.h"
#include "base/thread.h"
#include "host/host_room.h"
#include "profile/live/live.h"
#include "profile/live/recovery.h"
#include "profile/live/snapshots.h"
#include "profile/stacks/call.h"
#include "profile/stacks/python_runtime.h"

void record_add_ladder(struct message *message, const struct attempt *attempt)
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

static bool is_own_child(uint32_t pid)
{
    siginfo_t unused;
    return waitid(P_PID, pid, &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static void name_neighbours(const struct device *device, struct snapshot *snapshot)
{
    struct neighbour largest[SNAPSHOT_PROCESSES];
    KEEP_CALLER_STATE();
    neighbours_largest(shared_folder().path, device->card, largest, SNAPSHOT_PROCESSES);
    for (const struct neighbour *each = largest; each < largest + SNAPSHOT_PROCESSES && each->held;
         each++) {
        char text[64];
        snprintf(text, sizeof text, "%s %u",
                 is_own_child(each->pid) ? "This job's own worker" : "Process", each->pid);
        const char *name = live_keep_text((uint32_t)device->ordinal, text);
        if (name)
            snapshot_add(snapshot, ROLE_PROCESS,
                         (struct holder_row){name, each->held, .cached = each->framework_cached});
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
    if (!is_pinned && !oom->provisional && mapping_would_let_pages_move(device))
        oom->spillable = host_room("");
    shortage->capacity = device->capacity;
    if (oom->cause == CAUSE_CARD && !oom->provisional && watch_has(WATCH_LIVE))
        name_neighbours(device, &shortage->snapshot);

    device_lock(device);
    /* Python may tell of JAX's failure on a thread that has no context. */
    if (!oom->used && caller->framework == FRAMEWORK_JAX)
        oom->used = device->ledger.measured.used_on_card;
    shortage->policy = usage->policy;
    struct balance balance =
        (is_pinned ? ledger_pinned_balance : ledger_device_balance)(&device->ledger);
    oom->spilled = balance.off_card;
    oom->live = balance.live;
    oom->held = balance.held;
    oom->stranded = balance.stranded;
    add_up_segments(usage, shortage);
    oom->stranded += usage->free_in_ranges;
    oom->avoidable += usage->free_in_ranges;
    live_snapshot_failure(oom, caller, &shortage->snapshot);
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

void record_failure(struct device *device, struct event refusal, const struct call_site *caller,
                    const struct attempt *attempt, struct failure_record *failure)
{
    *failure = (struct failure_record){.shortage.oom = refusal,
                                       .device = device,
                                       .attempt = attempt ? *attempt : (struct attempt){.asks = 0},
                                       .has_attempt = attempt};
    const struct event *oom = &failure->shortage.oom;
    enum event_type type = oom->type;
    bool is_final = !oom->provisional;
    describe_and_lock(device, caller, &failure->shortage);
    bool is_first = type == EVENT_TENSOR_OOM || recovery_state() == RECOVERY_DONE;
    device->ledger.history.failures += is_final && oom->kind != KIND_PINNED;
    device->ledger.history.tensor_failures += type == EVENT_TENSOR_OOM;
    last_failure_keep(failure);
    log_failure(device, oom);
    device_unlock(device);
    writer_flush();
    /* Many programs abort next. One that keeps on asking does not pay for a file each time. */
    if (is_final)
        status_file_write(is_first ? 0 : 10 * MILLISECOND);
}
