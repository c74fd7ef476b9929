#include "allocator/failure/announce.h"

#include "allocator/device/process.h"
#include "allocator/failure/inspector.h"
#include "allocator/failure/print.h"
#include "allocator/status/status_file.h"
#include "base/clock.h"
#include "base/thread.h"
#include "profile/live/live.h"
#include "profile/live/recovery.h"
#include "profile/log/writer.h"
#include "profile/stacks/python_runtime.h"

#define LONGEST_TURN (4 * SECOND)
#define LONGEST_UNWINDING SECOND /* an error that is still not uncaught then counts as handled */
#define TIME_FOR_TRACEBACK (700 * MILLISECOND) /* under the second that an exit waits for us */
#define LONGEST_FOLLOWING (30 * SECOND)

enum {
    MOST_VERDICTS_WITH_STATS = 3,
    INSPECTIONS_AT_ANY_COST = 3,
    REST_FOR_EACH_INSPECTION = 200 /* times its length */
};

/* Not a lock, because its holder waits for the GIL, and others must be able to give up. */
static atomic_bool is_busy;

/* Under that flag. */
static struct failure_record raised; /* the last that became an error in Python */
static bool raised_is_untold;
static uint64_t raised_at;
static uint64_t uncaught_told;

/* Printing, under the flag. */

static void print_whole(struct failure_record *failure, const char *title)
{
    print_verdict(failure, title);
    failure->was_printed = true;
    if (failure->number == raised.number)
        raised_is_untold = false;
}

/* Without an inspection the cause would be a guess, and an earlier error has had one. */
static void print_raised_as_handled(void)
{
    if (!raised_is_untold || !raised.shortage.inspection.is_made)
        return;
    print_cause_if_new(&raised);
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

/* A new error is told of again, even if its failure only repeats one that was printed. */
static void mark_as_raised(struct failure_record *failure)
{
    failure->was_raised = true;
    failure->was_printed = false;
}

/* JAX's may be one that the driver never heard of, which is then recorded here. */
static bool find_failure_of_error(struct failure_record *failure, pthread_t thread,
                                  bool is_new_error)
{
    uint32_t ordinal;
    uint64_t size;
    bool is_any = last_failure_copy(failure);
    if (!inspector_find_jaxs_request(thread, &ordinal, &size) || !live_is_open(ordinal) ||
        !device_at((int)ordinal))
        return is_any;
    const struct event *last = &failure->shortage.oom;
    if (is_any && recovery_state() == RECOVERY_NONE &&
        shortage_asker(&failure->shortage) == FRAMEWORK_JAX &&
        (last->cause != CAUSE_FRAMEWORK || last->size == size) &&
        !(is_new_error && failure->was_printed))
        return true;
    struct call_site jax = {framework_name(FRAMEWORK_JAX), .framework = FRAMEWORK_JAX};
    struct event oom = {
        .type = EVENT_OOM, .size = size, .kind = KIND_DEVICE, .cause = CAUSE_FRAMEWORK};
    record_failure(device_at((int)ordinal), oom, &jax, NULL, failure);
    mark_as_raised(failure);
    return true;
}

static bool has_new_uncaught_error(void)
{
    uint64_t before = uncaught_told;
    uncaught_told = inspector_uncaught_error();
    return uncaught_told && uncaught_told != before;
}

/* Python stores the error before it prints the traceback, which the verdict must not break into. */
static void tell_of_uncaught_error(uint64_t time_for_traceback)
{
    uint64_t printed_at = clock_now() + time_for_traceback;
    struct failure_record failure;
    if (!has_new_uncaught_error() || !find_failure_of_error(&failure, 0, true) ||
        failure.was_printed)
        return;
    /* The error is then of something else, such as the host's memory. */
    if (recovery_state() == RECOVERY_DONE && !(raised_is_untold && raised.number == failure.number))
        return;
    if (failure.number != raised.number)
        print_raised_as_handled();
    inspect(&failure, 0, false);
    clock_sleep(size_left(printed_at, clock_now()));
    print_whole(&failure, "out of memory");
    last_failure_amend(&failure);
}

/* Following an error. A console may run no Python until its next input, so this needs a thread. */

/* With nothing to print and no log, Python is left alone. */
static bool is_followed(void)
{
    return process_was_active() && python_runtime_api() &&
           (process_settings()->stats != STATS_OFF || process_logs());
}

static _Atomic uint64_t followed_until; /* 0 while there is no thread */

static atomic_bool watches_jax;

/* JAX gives no sign of an error, so in a console the watch never ends. */
static void *follow(void *unused)
{
    pthread_setname_np(pthread_self(), "gpupool-follow");
    bool is_for_good = false;
    uint64_t until;
    do {
        clock_sleep(200 * MILLISECOND);
        until = followed_until;
        if (!thread_take_flag(&is_busy, LONGEST_TURN))
            continue;
        is_for_good = is_for_good || (watches_jax && inspector_sees_console());
        if (is_followed())
            tell_of_uncaught_error(TIME_FOR_TRACEBACK);
        if (clock_now() - raised_at > LONGEST_UNWINDING)
            print_raised_as_handled();
        is_busy = false;
    } while (is_for_good || clock_now() < until ||
             !atomic_compare_exchange_strong(&followed_until, &until, 0));
    return NULL;
}

static void *at_pythons_exit(void *self, void *no_arguments)
{
    const struct python_api *python = python_runtime_api();
    void *thread_state = python->PyEval_SaveThread();
    if (process_exits_active() && is_followed() && thread_take_flag(&is_busy, LONGEST_TURN)) {
        tell_of_uncaught_error(0);
        is_busy = false;
    }
    python->PyEval_RestoreThread(thread_state);
    return python->PyBool_FromLong(true);
}

/* `is_registered` is for Python's exit. */
static void follow_for(uint64_t length, atomic_bool *is_registered)
{
    static const struct python_method method = {"gpupool_explain_error", at_pythons_exit,
                                                PYTHON_NO_ARGUMENTS, NULL};
    if (!atomic_exchange(is_registered, true))
        *is_registered = python_runtime_call_at_exit(&method);
    if (atomic_exchange(&followed_until, clock_now() + length) == 0 && !thread_start(follow, NULL))
        followed_until = 0;
}

/* Anew, because JAX's own exit handler drops its arrays, and the last one registered runs first. */
void announce_watch_for_jax(void)
{
    if (python_runtime_look_in_process(false) && python_runtime_api() && !watches_jax)
        follow_for(followed_until ? LONGEST_FOLLOWING : 0, &watches_jax);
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

/*
 * A job that catches errors by the thousand spends a two-hundredth of its time on them. The first
 * few are looked at in any case, unless they only repeat the one before.
 */
static void inspect_if_due(struct failure_record *failure, bool is_raising, bool is_in_console)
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
    inspect(failure, pthread_self(), is_raising);
    count++;
    due_at = size_max(due_at, began) + (clock_now() - began) * REST_FOR_EACH_INSPECTION;
}

static void note_error(const void *last_value, bool is_raising)
{
    static const void *last_value_before;
    struct failure_record failure;
    if (!last_failure_copy(&failure) || failure.was_raised || failure.shortage.oom.provisional ||
        !(is_raising || inspector_sees_handling(pthread_self())))
        return;
    /* A console has kept an error since the last one was raised, so that may be it. */
    bool is_in_console = last_value != last_value_before && is_followed();
    last_value_before = last_value;
    if (is_in_console && has_new_uncaught_error() && raised_is_untold)
        print_whole(&raised, "out of memory");
    print_raised_as_handled();
    mark_as_raised(&failure);
    if (is_followed())
        inspect_if_due(&failure, is_raising, is_in_console);
    last_failure_amend(&failure);
    raised = failure;
    raised_is_untold = true;
    raised_at = clock_now();
}

/* An error with an allocation between it and the failure is some other error. */
static void look_at_error(bool is_raising)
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
        if (thread_take_flag(&is_busy, LONGEST_TURN)) {
            note_error(last_value, is_raising);
            is_busy = false;
        }
        python->PyEval_RestoreThread(thread_state);
    }
    python_runtime_end_calls();
}

void announce_note_raise(void)
{
    look_at_error(true);
}

static atomic_bool handler_is_awaited;

/* Python calls this on its main thread as soon as it can, which is mostly in the except block. */
static int look_for_handler(void *unused)
{
    const struct python_api *python = python_runtime_api();
    void *error[3];
    python->PyErr_GetExcInfo(&error[0], &error[1], &error[2]);
    handler_is_awaited = false;
    if (error[2])
        look_at_error(false);
    for (size_t i = 0; i < 3; i++)
        python->Py_DecRef(error[i]);
    return 0;
}

void announce_failure(struct device *device, struct event refusal, const struct call_site *caller,
                      const struct attempt *attempt)
{
    KEEP_CALLER_STATE();
    struct failure_record failure;
    record_failure(device, refusal, caller, attempt, &failure);
    if (is_worth_printing_now(&failure.shortage, caller) && thread_take_flag(&is_busy, SECOND)) {
        print_whole(&failure, "out of memory");
        last_failure_amend(&failure);
        is_busy = false;
    }
    if (!is_followed() || refusal.provisional || python_runtime_api()->is_finalizing())
        return;
    static atomic_bool is_registered;
    follow_for(LONGEST_FOLLOWING, &is_registered);
    /* Only PyTorch tells of its errors itself. */
    if (!caller->is_pytorchs && !failure.was_printed &&
        !atomic_exchange(&handler_is_awaited, true) &&
        python_runtime_api()->Py_AddPendingCall(look_for_handler, NULL) != 0)
        handler_is_awaited = false;
}

/* A framework may have been refused since, and got over that by itself. */
bool announce_last_failure(struct failure_record *failure)
{
    if (!python_runtime_api() || !thread_take_flag(&is_busy, LONGEST_TURN))
        return last_failure_copy(failure);
    bool is_any = find_failure_of_error(failure, pthread_self(), false);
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
    if (!last_failure_copy(&failure) || !thread_take_flag(&is_busy, SECOND))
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
    if (!process_exits_active() || !thread_take_flag(&is_busy, SECOND))
        return;
    if (raised_is_untold && status != 0)
        print_whole(&raised, "out of memory");
    print_raised_as_handled();
    is_busy = false;
}
