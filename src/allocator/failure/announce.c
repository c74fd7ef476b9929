#include "allocator/failure/announce.h"

#include <unistd.h>

#include "allocator/device/process.h"
#include "allocator/failure/inspector.h"
#include "allocator/status/status_file.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/thread.h"
#include "profile/live/live.h"
#include "profile/live/recovery.h"
#include "profile/live/watch.h"
#include "profile/log/identity.h"
#include "profile/log/writer.h"
#include "profile/stacks/python_runtime.h"
#include "profile/verdict/wording.h"

#define MARGIN "gpupool:   "
#define LONGEST_TURN (4 * SECOND)
#define LONGEST_UNWINDING SECOND /* an error that is still not uncaught then counts as handled */
#define LONGEST_FOLLOWING (30 * SECOND)

enum {
    MOST_VERDICTS_WITH_STATS = 3,
    MOST_CAUSES = 32,
    INSPECTIONS_AT_ANY_COST = 3,
    REST_FOR_EACH_INSPECTION = 200 /* times its length */
};

/* Not a lock, because its holder waits for the GIL, and others must be able to give up. */
static atomic_bool is_busy;

/* Under that flag. */
static struct failure_record raised; /* the last that PyTorch raised */
static bool raised_is_untold;
static uint64_t raised_at;
static uint64_t uncaught_told;

static bool take_turn(uint64_t timeout)
{
    uint64_t deadline = clock_now() + timeout;
    while (atomic_exchange(&is_busy, true)) {
        if (clock_now() >= deadline)
            return false;
        clock_sleep(200 * MICROSECOND);
    }
    return true;
}

/* Printing, under the flag. The buffer is static, because the thread may have little stack. */

static char buffer[VERDICT_LONGEST_TEXT];

static void start_title(struct message *line, const struct failure_record *failure,
                        const char *title)
{
    unsigned rank;
    message_line(line, "%s on device %d (%s), pid %d", title, failure->device->ordinal,
                 failure->device->name, getpid());
    if (identity_rank(&rank))
        message_add(line, ", rank %u", rank);
}

static void send(const struct text *text)
{
    if (process_settings()->stats != STATS_OFF)
        message_send_lines(text->start, text->length);
}

static void print_whole(struct failure_record *failure, const char *title)
{
    struct message line = {0};
    struct text text = TEXT_IN(buffer);
    start_title(&line, failure, title);
    text_format(&text, "%s\n", line.text);
    wording_add_verdict(&text, MARGIN, &failure->shortage);
    if (failure->has_attempt && !watch_has(WATCH_LIVE)) {
        line.length = 0;
        message_line(&line, "  gpupool tried ");
        record_add_ladder(&line, &failure->attempt);
        text_format(&text, "%s.\n", line.text);
    }
    send(&text);
    failure->was_printed = true;
    if (failure->number == raised.number)
        raised_is_untold = false;
}

/* A cause is known by its first phrase, which has no figures. */
static bool is_new_cause(const struct verdict *verdict)
{
    static unsigned told[MOST_CAUSES];
    static size_t count;
    unsigned hash = hash_bytes(verdict->why, strcspn(verdict->why, ".,0123456789"));
    for (size_t i = 0; i < count; i++)
        if (told[i] == hash)
            return false;
    if (count == MOST_CAUSES)
        return false;
    told[count++] = hash;
    return true;
}

/* Without an inspection the cause would be a guess, and an earlier error has had one. */
static void print_raised_as_handled(void)
{
    struct message line = {0};
    struct text text = TEXT_IN(buffer);
    struct verdict verdict;
    if (!raised_is_untold || !raised.shortage.inspection.is_made)
        return;
    verdict_judge(&raised.shortage, &verdict);
    start_title(&line, &raised, "the program caught an out-of-memory");
    text_format(&text, "%s. ", line.text);
    wording_add_conclusion(&text, MARGIN, &raised.shortage, &verdict);
    if (is_new_cause(&verdict))
        send(&text);
    raised_is_untold = false;
}

/* Asking Python, under the flag. */

static void inspect(struct failure_record *failure, pthread_t thread, bool is_raising)
{
    if (failure->shortage.inspection.is_made || failure->shortage.oom.kind == KIND_PINNED)
        return;
    inspector_examine(&failure->shortage, thread, is_raising);
    if (raised.number == failure->number)
        raised = *failure;
    last_failure_amend(failure);
    writer_flush();
    status_file_write(0);
}

/* JAX's may be one that the driver never heard of, which is then recorded here. */
static bool find_failure_of_error(struct failure_record *failure, pthread_t thread)
{
    uint32_t ordinal;
    uint64_t size;
    bool is_any = last_failure_copy(failure);
    bool is_known = is_any && recovery_state() == RECOVERY_NONE &&
                    shortage_asker(&failure->shortage) == FRAMEWORK_JAX;
    if (!inspector_find_jaxs_request(thread, &ordinal, &size) || !live_is_open(ordinal) ||
        !device_at((int)ordinal) ||
        (is_known &&
         (failure->shortage.oom.cause != CAUSE_FRAMEWORK || failure->shortage.oom.size == size)))
        return is_any;
    struct call_site jax = {framework_name(FRAMEWORK_JAX), .framework = FRAMEWORK_JAX};
    struct event oom = {
        .type = EVENT_OOM, .size = size, .kind = KIND_DEVICE, .cause = CAUSE_FRAMEWORK};
    record_failure(device_at((int)ordinal), oom, &jax, NULL, failure);
    failure->was_raised = true;
    return true;
}

static bool has_new_uncaught_error(void)
{
    uint64_t before = uncaught_told;
    uncaught_told = inspector_uncaught_error();
    return uncaught_told && uncaught_told != before;
}

static bool tell_of_uncaught_error(void)
{
    struct failure_record failure;
    if (!has_new_uncaught_error() || !find_failure_of_error(&failure, 0) || failure.was_printed)
        return false;
    /* The error is then of something else, such as the host's memory. */
    if (recovery_state() == RECOVERY_DONE && !(raised_is_untold && raised.number == failure.number))
        return false;
    if (failure.number != raised.number)
        print_raised_as_handled();
    inspect(&failure, 0, false);
    print_whole(&failure, "out of memory");
    last_failure_amend(&failure);
    return true;
}

/* Following an error. A console may run no Python until its next input, so this needs a thread. */

/* With nothing to print and no log, Python is left alone. */
static bool is_followed(void)
{
    return python_runtime_api() && (process_settings()->stats != STATS_OFF || process_logs());
}

static _Atomic uint64_t followed_until; /* 0 while there is no thread */

static void *follow(void *unused)
{
    pthread_setname_np(pthread_self(), "gpupool-follow");
    uint64_t until;
    do {
        clock_sleep(200 * MILLISECOND);
        until = followed_until;
        if (!take_turn(LONGEST_TURN))
            continue;
        if (!tell_of_uncaught_error() && clock_now() - raised_at > LONGEST_UNWINDING)
            print_raised_as_handled();
        is_busy = false;
    } while (clock_now() < until || !atomic_compare_exchange_strong(&followed_until, &until, 0));
    return NULL;
}

static void *at_pythons_exit(void *self, void *no_arguments)
{
    const struct python_api *python = python_runtime_api();
    void *thread_state = python->PyEval_SaveThread();
    if (process_exits_active() && is_followed() && take_turn(LONGEST_TURN)) {
        tell_of_uncaught_error();
        is_busy = false;
    }
    python->PyEval_RestoreThread(thread_state);
    return python->PyBool_FromLong(true);
}

static void watch_pythons_exit(atomic_bool *is_watched)
{
    static const struct python_method method = {"gpupool_explain_error", at_pythons_exit,
                                                PYTHON_NO_ARGUMENTS, NULL};
    if (!atomic_exchange(is_watched, true))
        *is_watched = python_runtime_call_at_exit(&method);
}

/* Anew, because JAX's own exit handler drops its arrays, and the last one registered runs first. */
void announce_watch_for_jax(void)
{
    static atomic_bool is_watched;
    if (python_runtime_look_in_process(false))
        watch_pythons_exit(&is_watched);
}

static void start_following(void)
{
    static atomic_bool is_watched;
    watch_pythons_exit(&is_watched);
    if (atomic_exchange(&followed_until, clock_now() + LONGEST_FOLLOWING) == 0 &&
        !thread_start(follow, NULL))
        followed_until = 0;
}

/* At a failure. */

static bool may_be_our_doing(const struct shortage *shortage)
{
    struct verdict verdict;
    verdict_judge(shortage, &verdict);
    return shortage->oom.cause == CAUSE_LIMIT || verdict.cause == VERDICT_STRANDING;
}

/* Frameworks fail, flush their caches and go on as a matter of course. */
static bool is_worth_printing_now(const struct shortage *shortage, const struct call_site *caller)
{
    static _Atomic uint64_t printed;
    static atomic_bool printed_for_tensor;
    const struct event *oom = &shortage->oom;
    if (python_runtime_api() && (shortage->snapshot.tensors.are_seen || caller->framework))
        return false;
    if (oom->type == EVENT_TENSOR_OOM || live_is_tensor_block(oom->kind, caller))
        return !atomic_exchange(&printed_for_tensor, true);
    if (caller->framework)
        return false;
    if (process_settings()->stats == STATS_ON)
        return printed++ < MOST_VERDICTS_WITH_STATS;
    return may_be_our_doing(shortage) && atomic_exchange(&printed, 1) == 0;
}

void announce_failure(struct device *device, struct event refusal, const struct call_site *caller,
                      const struct attempt *attempt)
{
    KEEP_CALLER_STATE();
    struct failure_record failure;
    record_failure(device, refusal, caller, attempt, &failure);
    if (is_worth_printing_now(&failure.shortage, caller) && take_turn(SECOND)) {
        print_whole(&failure, "out of memory");
        last_failure_amend(&failure);
        is_busy = false;
    }
    if (is_followed() && !refusal.provisional)
        start_following();
}

/*
 * A job that catches errors by the thousand spends a two-hundredth of its time on them. The first
 * few are looked at in any case, unless they only repeat the one before.
 */
static void inspect_if_due(struct failure_record *failure, bool is_in_console)
{
    static uint64_t count;
    static uint64_t due_at;
    static const char *last_line;
    static uint64_t last_size;
    const char *line = snapshot_name(&failure->shortage.snapshot, ROLE_ASKING_LINE);
    bool is_repeat = line == last_line && failure->shortage.oom.size == last_size;
    uint64_t began = clock_now();
    last_line = line;
    last_size = failure->shortage.oom.size;
    if ((is_repeat || count >= INSPECTIONS_AT_ANY_COST) && began < due_at && !is_in_console)
        return;
    inspect(failure, pthread_self(), true);
    count++;
    due_at = size_max(due_at, began) + (clock_now() - began) * REST_FOR_EACH_INSPECTION;
}

static void note_raise(const void *last_value)
{
    static const void *last_value_before;
    struct failure_record failure;
    if (!last_failure_copy(&failure) || failure.was_raised || failure.shortage.oom.provisional)
        return;
    /* A console has kept an error since the last one was raised, so that may be it. */
    bool is_in_console = last_value != last_value_before && is_followed();
    last_value_before = last_value;
    if (is_in_console && has_new_uncaught_error() && raised_is_untold)
        print_whole(&raised, "out of memory");
    print_raised_as_handled();
    failure.was_raised = true;
    if (is_followed())
        inspect_if_due(&failure, is_in_console);
    last_failure_amend(&failure);
    raised = failure;
    raised_is_untold = true;
    raised_at = clock_now();
}

/* An error with an allocation between it and the failure is some other error. */
void announce_note_raise(void)
{
    if (recovery_state() != RECOVERY_NONE)
        return;
    KEEP_CALLER_STATE();
    const struct python_api *python = python_runtime_begin_calls();
    if (!python)
        return;
    if (python->PyGILState_GetThisThreadState() && python->PyGILState_Check()) {
        const void *last_value = python->PySys_GetObject("last_value");
        void *thread_state = python->PyEval_SaveThread();
        if (take_turn(LONGEST_TURN)) {
            note_raise(last_value);
            is_busy = false;
        }
        python->PyEval_RestoreThread(thread_state);
    }
    python_runtime_end_calls();
}

/* A framework may have been refused since, and got over that by itself. */
bool announce_last_failure(struct failure_record *failure)
{
    if (!python_runtime_api() || !take_turn(LONGEST_TURN))
        return last_failure_copy(failure);
    bool is_any = find_failure_of_error(failure, pthread_self());
    const struct event *oom = &failure->shortage.oom;
    if (is_any && !failure->was_raised && (oom->provisional || oom->type == EVENT_TENSOR_OOM)) {
        *failure = raised;
        is_any = raised.device;
    } else if (is_any && recovery_state() == RECOVERY_NONE) {
        inspect(failure, pthread_self(), false);
    }
    is_busy = false;
    return is_any;
}

/* At the end. */

/* A program that ends well after settling for less has recovered, however little it took. */
static bool is_unrecovered(const struct failure_record *failure, int status)
{
    enum recovery recovery = recovery_state();
    bool was_caught = failure->was_raised ||
                      (failure->shortage.oom.type == EVENT_TENSOR_OOM && python_runtime_api());
    return recovery != RECOVERY_DONE && (status != 0 || (recovery == RECOVERY_NONE && !was_caught));
}

void announce_at_exit(int status)
{
    struct failure_record failure;
    if (!last_failure_copy(&failure) || !take_turn(SECOND))
        return;
    if (failure.number != raised.number)
        print_raised_as_handled();
    if (is_unrecovered(&failure, status) && !failure.was_printed)
        print_whole(&failure, "the program never recovered from running out of memory");
    print_raised_as_handled();
    is_busy = false;
}

/* A worker of multiprocessing prints its own traceback, and then ends in this way. */
void announce_at_abrupt_exit(int status)
{
    if (!process_exits_active() || !take_turn(SECOND))
        return;
    if (raised_is_untold && status != 0)
        print_whole(&raised, "out of memory");
    print_raised_as_handled();
    is_busy = false;
}
