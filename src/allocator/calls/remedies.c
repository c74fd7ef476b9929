#include "allocator/calls/remedies.h"

#include "allocator/device/capture.h"
#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/memory/cut.h"
#include "allocator/memory/flush.h"
#include "allocator/memory/release.h"
#include "allocator/memory/spill_episode.h"
#include "allocator/paging/paging.h"
#include "host/host_room.h"
#include "profile/live/live.h"
#include "profile/live/snapshots.h"
#include "profile/stacks/python_runtime.h"

#define POLL_INTERVAL (2 * MILLISECOND)
#define TIME_BETWEEN_FLUSHES (250 * MILLISECOND) /* for a request that waits */
#define LEAST_WORTH_A_RETRY (32 * MIB)

#define CANNOT_SPILL "cannot spill %s of device %d to host memory"

/* The request. */

static struct usage *usage_of(const struct request *request)
{
    return request->usage ? request->usage : &request->device->ledger.card;
}

static bool is_for_the_card(const struct request *request)
{
    return request->kind != KIND_PINNED && usage_of(request) == &request->device->ledger.card;
}

enum event_cause remedies_cause_of(const struct request *request)
{
    if (!is_for_the_card(request))
        return CAUSE_HOST;
    return request->attempt.limit_refused ? CAUSE_LIMIT : CAUSE_CARD;
}

const struct call_site *remedies_caller_of(struct request *request)
{
    if (!request->knows_caller)
        request->caller = *call_note_stack();
    request->knows_caller = true;
    return &request->caller;
}

static bool could_ever_fit(const struct request *request)
{
    const struct device *device = request->device;
    size_t most =
        request->kind == KIND_MANAGED ? device->ledger.card.policy.limit : device_whole(device);
    return request->size <= (is_for_the_card(request) ? most : size_of_host_memory());
}

/* What the limit and the card have left, with the caches that other processes would give up. */
static size_t room_on(struct device *device)
{
    const struct usage *usage = &device->ledger.card;
    size_t used = context_used_on_device(device);
    device_lock(device);
    size_t under_limit = usage_left_under_limit(usage);
    size_t on_card =
        size_left(device->capacity, size_max(used, size_left(usage->held, usage->off_card)));
    device_unlock(device);
    return size_min(under_limit,
                    on_card + neighbours_cached(shared_folder().path, device->card, on_card));
}

/* The caller's own retry. */

static THREAD_LOCAL struct last_refusal last_refusal;

/* PyTorch's request lasts until its report. Any other's ends with the next allocation. */
static bool was_refused_before(const struct call_site *caller)
{
    return last_refusal.cause &&
           (caller->is_pytorchs ||
            (last_refusal.expected_retry && last_refusal.allocations == caller->allocations));
}

/* Where it has next to nothing to free we do not count on it: in a MemPool it does not retry. */
static bool retry_could_help(const struct request *request)
{
    uint64_t bytes = live_most_releasable((uint32_t)request->device->ordinal);
    return bytes >= LEAST_WORTH_A_RETRY || room_on(request->device) + bytes >= request->size;
}

/*
 * A job that is over the card would only take its segments again after the flush, at every step.
 * Its cache costs no device memory, so it may grow for as long as it is not a large waste.
 */
static bool may_grow_unrefused(const struct request *request)
{
    struct device *device = request->device;
    const struct ledger *ledger = &device->ledger;
    if (!paging_is_under_way(device))
        return false;
    device_lock(device);
    bool may = ledger_unbacked(ledger) < device_whole(device) &&
               usage_within_limit(&ledger->spilled, request->size + LEAST_WORTH_A_RETRY);
    device_unlock(device);
    return may;
}

/* Until that retry, the request is to cost no other framework its cache, and is not to spill. */
static bool expects_retry(struct request *request)
{
    if (request->own_retry == RETRY_NOT_JUDGED) {
        const struct call_site *caller = remedies_caller_of(request);
        bool can_retry =
            request->device && (request->kind == KIND_DEVICE || request->kind == KIND_MAPPED) &&
            framework_table[live_cache_of(request->kind, caller)].retries == RETRIES_ONCE;
        bool will_retry =
            can_retry && !was_refused_before(caller) &&
            !(caller->is_pytorchs &&
              (capture_any_open() || may_grow_unrefused(request) || !retry_could_help(request)));
        request->own_retry = will_retry ? RETRY_EXPECTED : RETRY_NOT_EXPECTED;
    }
    return request->own_retry == RETRY_EXPECTED;
}

void remedies_note_refusal(struct request *request)
{
    const struct call_site *caller = remedies_caller_of(request);
    bool is_expected = expects_retry(request);
    bool counts = is_expected || caller->is_pytorchs || !caller->library;
    last_refusal =
        (struct last_refusal){request->kind, counts ? remedies_cause_of(request) : CAUSE_NONE,
                              is_expected, .allocations = caller->allocations};
}

void remedies_note_page(size_t size)
{
    last_refusal.in_pages += size;
}

struct last_refusal remedies_end_tensor(void)
{
    struct last_refusal ended = last_refusal;
    last_refusal.cause = CAUSE_NONE;
    last_refusal.in_pages = 0;
    return ended;
}

/* Remedies that keep the lock, so that the next ask comes before any other thread's. */

static bool take_smaller_segment(struct request *request)
{
    return request->usage;
}

/* A request may wait for as long as the program wishes only while there is anything to free. */
static void set_deadline(struct request *request)
{
    const struct usage *usage = usage_of(request);
    if (!request->first_refused_at)
        request->first_refused_at = clock_now();
    bool is_allocation = request->kind != KIND_NONE && is_for_the_card(request);
    uint64_t wait = is_allocation && could_ever_fit(request) ? process_settings()->oom_wait : 0;
    bool may_be_freed =
        !request->usage || usage->live + usage->pending + usage->unpooled + usage->reserved > 0;
    request->deadline =
        size_max(request->first_refused_at + size_min(wait, UINT64_MAX - request->first_refused_at),
                 may_be_freed ? request->wait_until : 0);
}

/* The deadline comes first: a later free may end the reason to wait, and yet be enough. */
static bool finish_frees(struct request *request)
{
    set_deadline(request);
    if (!request->usage && !usage_may_shrink(usage_of(request)))
        return false;
    release_finish_frees_relock(request->device);
    return true;
}

/* The driver can take many milliseconds to refuse, so it is not asked where nothing has changed. */
static bool would_be_refused_again_relock(const struct request *request)
{
    struct device *device = request->device;
    if (!request->state_before || remedies_cause_of(request) != CAUSE_CARD)
        return false;
    device_unlock(device);
    size_t used = context_used_on_device(device);
    device_lock(device);
    return request->size > size_left(device->capacity, used) &&
           request->state_before == usage_settled_state(request->usage);
}

static bool release_own_cache(struct request *request)
{
    struct device *device = request->device;
    struct attempt *attempt = &request->attempt;
    const struct usage *usage = usage_of(request);
    /* With an empty cache too, since another thread may have released it after the refusal. */
    bool is_first =
        !attempt_has_had(attempt, REMEDY_OWN_CACHE) && !would_be_refused_again_relock(request) &&
        (request->usage || attempt->limit_refused ||
         attempt_has_had(attempt, REMEDY_FINISH_FREES) || device->idle_releases_begun > 0);
    /* A wait ends when nothing is left to free, which can be just after its last refusal. */
    bool ends_a_wait = attempt_has_had(attempt, REMEDY_WAIT) && attempt->times_in_a_row == 0 &&
                       clock_now() >= request->deadline;
    bool has_more = usage->cached > usage->free_in_ranges || usage->pending || usage->releasing ||
                    usage->reserved || usage->retention || usage->spare;
    bool has_free_handles = attempt->times_in_a_row == 0 && usage->free_in_ranges > 0;
    bool is_hopeless = !request->usage && attempt->limit_refused && !could_ever_fit(request);
    if (is_hopeless ||
        !(is_first || ends_a_wait || has_more || has_free_handles || request->has_just_flushed))
        return false;
    if (attempt->times_in_a_row > 0)
        release_finish_frees_relock(device);
    attempt->released += release_cache_relock(device, usage);
    return true;
}

/* Remedies that need no lock. */

static bool trim_drivers_pools(struct request *request)
{
    return request->attempt.limit_refused && could_ever_fit(request) &&
           release_drivers_pools(request->device,
                                 request->usage ? request->attempt.growth.size : request->size);
}

/* Frees at least the request, and four times as much in each retry. */
static bool cut_for_request(struct request *request)
{
    struct device *device = request->device;
    const struct usage *usage = &device->ledger.card;
    device_lock(device);
    bool has_any = usage->free_in_ranges > 0;
    size_t to_gain = usage->cached + usage->pending + usage_retained(usage);
    device_unlock(device);
    if (!has_any || !is_for_the_card(request))
        return false;
    bool could_fit = request->kind == KIND_MANAGED ||
                     request->size <= size_min(room_on(device) + to_gain, device_whole(device));
    size_t wanted = request->size ? size_max(request->size, 4 * request->cut) : SIZE_MAX;
    size_t freed = could_fit ? cut_handles(device, wanted, CUT_TIMEOUT_BEFORE_FAILURE) : 0;
    request->cut += freed;
    request->attempt.released += freed;
    return freed > 0;
}

static unsigned caches_to_flush(struct request *request)
{
    bool is_due =
        !request->is_precaution && could_ever_fit(request) && clock_now() >= request->next_flush_at;
    return is_due ? live_caches((uint32_t)request->device->ordinal) : 0;
}

/* PyTorch's allocator has its lock in any call. */
static enum framework asker_of(struct request *request)
{
    const struct call_site *caller = remedies_caller_of(request);
    return caller->is_pytorchs ? FRAMEWORK_PYTORCH : live_cache_of(request->kind, caller);
}

static bool flush(struct request *request, unsigned set)
{
    struct device *device = request->device;
    if (!set)
        return false;
    python_runtime_guard_exit();
    request->has_just_flushed = flush_frameworks(device, set, FLUSH_TIMEOUT);
    device_lock(device);
    device->ledger.history.framework_flushes += request->has_just_flushed;
    device_unlock(device);
    return request->has_just_flushed;
}

/* Only where something worse would come next, since it may do the same itself. */
static bool flush_asker(struct request *request)
{
    unsigned set = caches_to_flush(request);
    enum framework asker = set ? asker_of(request) : FRAMEWORK_NONE;
    unsigned own = set & 1U << asker;
    bool others_are_next = set != own && process_settings()->reclaim != RECLAIM_OFF;
    return framework_table[asker].retries == RETRIES_IF_POOL_IS_ON &&
           (others_are_next || request->device->ledger.card.policy.spill > 0) &&
           flush(request, own);
}

static bool flush_others(struct request *request)
{
    unsigned set = caches_to_flush(request);
    bool any = set && process_settings()->reclaim != RECLAIM_OFF && !expects_retry(request) &&
               flush(request, set & ~(1U << asker_of(request)));
    if (set)
        request->next_flush_at = clock_now() + TIME_BETWEEN_FLUSHES;
    return any;
}

static bool ask_neighbours(struct request *request)
{
    struct device *device = request->device;
    const struct usage *card = &device->ledger.card;
    device_lock(device);
    bool their_frees_could_do =
        !is_for_the_card(request) || request->kind == KIND_MANAGED ||
        request->size <= size_left(device->capacity, size_left(card->live, card->off_card));
    device_unlock(device);
    return their_frees_could_do && could_ever_fit(request) && !request->attempt.limit_refused &&
           neighbours_ask(shared_folder().path, device->card, !expects_retry(request));
}

static bool release_if_any(struct device *device, const struct usage *usage)
{
    device_lock(device);
    bool has_any = usage_may_shrink(usage);
    if (has_any) {
        release_finish_frees_relock(device);
        release_cache_relock(device, usage);
    }
    device_unlock(device);
    return has_any;
}

static bool release_other_caches(struct request *request)
{
    bool any = false;
    if (!request->maybe_elsewhere)
        return false;
    FOR_EACH_DEVICE (device) {
        struct ledger *ledger = &device->ledger;
        any |= release_if_any(device, &ledger->pinned);
        any |= release_if_any(device, &ledger->spilled);
        if (device != request->device || !is_for_the_card(request)) {
            any |= release_if_any(device, &ledger->card);
            any |= cut_handles(device, SIZE_MAX, CUT_TIMEOUT_BEFORE_FAILURE) > 0;
        }
    }
    return any;
}

static bool wait_for_a_free(struct request *request)
{
    uint64_t left =
        size_left(request->device ? request->deadline : request->wait_until, clock_now());
    if (left == 0 || request->is_precaution || expects_retry(request))
        return false;
    clock_sleep(size_min(POLL_INTERVAL, left));
    request->attempt.waited = clock_now() - request->first_refused_at;
    return true;
}

/* The driver says only that memory ran out, and it may have been the host's. */
static bool is_short_on_card(const struct request *request, size_t wanted)
{
    return request->size > 0 ? could_ever_fit(request) : room_on(request->device) < wanted;
}

/*
 * What can be paged comes to the card when it is used. Other memory that could spill takes only
 * the room of a framework's cache, or of its tensors if it is small, and never another block's.
 */
static bool move_pages_out(struct request *request)
{
    struct device *device = request->device;
    size_t least = request->size ? size_max(request->size, DRIVER_PAGE) : 2 * LEAST_WORTH_A_RETRY;
    size_t wanted = size_max(least, 3 * request->paged_out);
    if (!pages_are_used(device) || !is_for_the_card(request) || request->can_be_paged ||
        request->is_precaution || request->kind == KIND_MANAGED || expects_retry(request) ||
        !is_short_on_card(request, wanted))
        return false;
    enum page_class last = request->size > DRIVER_PAGE ? CLASS_UNUSED : CLASS_RECENT;
    size_t freed = paging_make_room(device, wanted, request->can_spill ? last : CLASS_IN_USE,
                                    request->can_spill);
    request->paged_out += freed;
    if (freed > 0)
        episode_note_spill(device, FRAMEWORK_NONE);
    return freed > 0;
}

static bool allow_host_memory(struct request *request)
{
    const struct device *device = request->device;
    if (!request->can_spill || device->ledger.card.policy.spill == 0 || expects_retry(request))
        return false;
    if (capture_any_open() && !request->can_be_paged) {
        MESSAGE_ONCE(CANNOT_SPILL " during a stream capture: the graph would be slow for good",
                     SIZE_TEXT(request->size), device->ordinal);
        return false;
    }
    /* PyTorch reserves addresses by the card's size, and asserts where they run out. */
    if (request->caller.is_pytorchs && last_refusal.in_pages > device_whole(device)) {
        MESSAGE_ONCE("cannot spill a tensor that is larger than device %d to host memory: "
                     "PyTorch's expandable segments have no addresses for it",
                     device->ordinal);
        return false;
    }
    return true;
}

void remedies_note_unspilled(struct request *request)
{
    const struct usage *spilled = &request->device->ledger.spilled;
    request->spilled_at_refusal = usage_charged(spilled) - spilled->cached - spilled->spare;
}

void remedies_explain_unspilled(const struct request *request)
{
    const struct device *device = request->device;
    size_t size = request->size;
    size_t most = device->ledger.card.policy.spill;
    size_t room = host_room("");
    size_t taken = request->spilled_at_refusal;
    if (size > size_left(most, taken))
        MESSAGE_ONCE(CANNOT_SPILL ": GPUPOOL_SPILL allows %s, and %s is taken", SIZE_TEXT(size),
                     device->ordinal, SIZE_TEXT(most), SIZE_TEXT(taken));
    else if (size > room)
        MESSAGE_ONCE(CANNOT_SPILL ": the host, or this process's cgroup, can spare only %s",
                     SIZE_TEXT(size), device->ordinal, SIZE_TEXT(room));
    else
        MESSAGE_ONCE(CANNOT_SPILL ": the driver would not pin it", SIZE_TEXT(size),
                     device->ordinal);
}

/* Applying them. */

static const struct remedy_row {
    bool (*apply)(struct request *request);
    bool keeps_lock;
    enum event_step logged_as;
} rows[REMEDY_NONE_LEFT] = {
    [REMEDY_SMALLER_SEGMENT] = {take_smaller_segment, true, STEP_SMALLER},
    [REMEDY_FINISH_FREES] = {finish_frees, .keeps_lock = true},
    [REMEDY_OWN_CACHE] = {release_own_cache, true, STEP_CACHE},
    [REMEDY_DRIVERS_POOLS] = {trim_drivers_pools, false, STEP_CACHE},
    [REMEDY_CUT_HANDLES] = {cut_for_request, false, STEP_CACHE},
    [REMEDY_ASKERS_CACHE] = {.apply = flush_asker},
    [REMEDY_FRAMEWORKS] = {.apply = flush_others},
    [REMEDY_NEIGHBOURS] = {ask_neighbours, false, STEP_NEIGHBOURS},
    [REMEDY_OTHER_CACHES] = {release_other_caches, false, STEP_CACHE},
    [REMEDY_WAIT] = {wait_for_a_free, false, STEP_CACHE},
    [REMEDY_MOVE_PAGES] = {move_pages_out, false, STEP_CACHE},
    [REMEDY_HOST_MEMORY] = {.apply = allow_host_memory},
};

static void log_retry(struct request *request, enum event_step step)
{
    step = request->has_just_flushed ? STEP_FRAMEWORKS : step;
    request->has_just_flushed = false;
    if (request->usage)
        events_retry(request->device, request->kind, request->attempt.growth.size,
                     remedies_cause_of(request), step);
    else if (!request->is_precaution && !request->attempt.limit_refused)
        events_retry(request->device, KIND_NONE, 0, CAUSE_NONE, step);
}

bool remedies_apply_relock(void *data, enum remedy remedy)
{
    struct request *request = data;
    struct device *device = request->device;
    const struct remedy_row *row = &rows[remedy];
    /* Spilling is itself the last remedy, so it has only its own cache to turn to. */
    bool is_spilling = device && request->usage == &device->ledger.spilled;
    if (!row->apply || (!device && remedy != REMEDY_OTHER_CACHES && remedy != REMEDY_WAIT) ||
        (is_spilling && remedy > REMEDY_OWN_CACHE))
        return false;
    if (device && !row->keeps_lock)
        device_unlock(device);
    bool has_effect = row->apply(request);
    if (device && !row->keeps_lock)
        device_lock(device);
    if (has_effect && row->logged_as && !is_spilling)
        log_retry(request, row->logged_as);
    return has_effect;
}
