#include "allocator/device/process.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fork.h"
#include "driver/driver.h"
#include "profile/live/watch.h"

enum {
    FIRST_WITH_CONTEXT_EVENTS = 12050
};

enum state {
    UNSTARTED,
    ACTIVE,
    ASIDE
};

static _Atomic enum state state;
static atomic_bool driver_in_use;
static atomic_bool pooling_stopped;
static struct settings settings;
static bool has_limit;
atomic_bool process_moves_memory;
static atomic_uint fork_count;
static pid_t own_pid;

/*
 * CUDA does not survive a fork: the driver fails every call in the child, and that is the answer
 * to give. Stepping aside also keeps the child off locks whose owners did not come along.
 */
static void in_forked_child(bool shares_descriptors)
{
    if (driver_in_use)
        state = ASIDE;
    watch_set = 0;
    process_moves_memory &= !driver_in_use;
    own_pid = getpid();
}

/* Before and after, since other threads go on allocating and freeing meanwhile. */
static void count_fork(void)
{
    fork_count++;
}

static bool can_take_part(void)
{
    if (settings.mode == MODE_OFF)
        return false;
    if (!DRIVER_HAS(cuCtxGetId)) {
        MESSAGE("pooling is off: it needs a driver for CUDA 12.0 or later");
        return false;
    }
    /* A free or a reset that we did not see would take pooled blocks with it. */
    if (!driver_is_behind_us()) {
        MESSAGE("pooling is off: libgpupool.so was loaded too late to see every CUDA call; "
                "preload it, or link it into the program ahead of -lcuda");
        return false;
    }
    if (driver_hidden_by()) {
        struct message message = {0};
        message_line(&message, "pooling, the limit and the log are off: ");
        message_add_path(&message, driver_hidden_by());
        message_add(&message, " hides CUDA calls from gpupool; put libgpupool.so ahead of it in "
                              "LD_PRELOAD, or use gpupool run");
        message_send(&message);
        return false;
    }
    static struct fork_handlers handlers = {count_fork, count_fork, .in_child = in_forked_child};
    if (!fork_add_handlers(&handlers)) {
        MESSAGE("pooling is off: out of host memory");
        return false;
    }
    return true;
}

static void overrule(const char *name, const char *value)
{
    settings_set(&settings, settings_find(parse_span(name)), parse_span(value));
}

/* It knows only the driver's allocations, so inside a segment it would miss every overrun. */
static void step_aside_for_compute_sanitizer(void)
{
    const char *chosen_mode = getenv("GPUPOOL_MODE");
    if (!getenv("NV_SANITIZER_INJECTION_PORT_BASE") || (chosen_mode && *chosen_mode))
        return;
    overrule("GPUPOOL_MODE", "observe");
    MESSAGE("not pooling under compute-sanitizer; set GPUPOOL_MODE=pool to pool all the same");
}

/* Both need to know when a context is idle. */
static void check_for_context_events(void)
{
    int version = 0;
    if ((settings.free != FREE_DEFERRED && !settings.maps_segments) || settings.mode != MODE_POOL)
        return;
    DRIVER(cuDriverGetVersion, &version);
    if (version >= FIRST_WITH_CONTEXT_EVENTS)
        return;
    if (settings.free == FREE_DEFERRED)
        MESSAGE("GPUPOOL_FREE=deferred needs a driver for CUDA 12.5 or later; using sync");
    bool is_for_spilling =
        !settings_are_fast(&settings) && !settings_is_given(&settings, "GPUPOOL_SEGMENTS");
    if (settings.maps_segments)
        MESSAGE("%s needs a driver for CUDA 12.5 or later; using ordinary%s",
                is_for_spilling ? "moving spilled memory" : "GPUPOOL_SEGMENTS=mapped",
                is_for_spilling ? " segments" : "");
    overrule("GPUPOOL_FREE", "sync");
    overrule("GPUPOOL_SEGMENTS", "ordinary");
}

static void start(void)
{
    own_pid = getpid();
    settings_read(&settings, environ, message_send);
    step_aside_for_compute_sanitizer();
    for (size_t ordinal = 0; ordinal < SETTINGS_MAX_DEVICES; ordinal++)
        has_limit |= settings.limit.of[ordinal].form != AMOUNT_WORD;
    bool takes_part = can_take_part();
    if (takes_part)
        check_for_context_events();
    if (takes_part && settings.stacks && !settings.log[0])
        MESSAGE("GPUPOOL_STACKS does nothing without GPUPOOL_LOG, which is where stacks go");
    if (takes_part && settings.stacks && settings.log[0] && settings.log_is_summary)
        MESSAGE("GPUPOOL_STACKS does nothing in a summary log, which has lines but no stacks");
    process_moves_memory = takes_part && settings.maps_segments;
    state = takes_part ? ACTIVE : ASIDE;
}

static SLOW_PATH bool start_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    /* The driver is found outside the once, whose waiters may hold the loader's lock. */
    if (state == UNSTARTED && driver_load())
        pthread_once(&once, start);
    return state == ACTIVE;
}

bool process_active(void)
{
    return LIKELY(state == ACTIVE) || start_once();
}

/* Only where that would matter, since every process that preloads us comes through here. */
__attribute__((destructor)) static void warn_if_cuda_went_unseen(void)
{
    int devices = 0;
    if (state != UNSTARTED || !(getenv("GPUPOOL_LIMIT") || driver_may_be_hidden()) ||
        !driver_attach())
        return;
    CUresult result = DRIVER(cuDeviceGetCount, &devices);
    bool was_used = result == CUDA_SUCCESS || result == CUDA_ERROR_DEINITIALIZED;
    if (was_used && process_has_limit())
        MESSAGE("GPUPOOL_LIMIT had no effect: pid %d used CUDA, but none of its calls came through "
                "gpupool, as happens to code that brings its own loader",
                getpid());
}

bool process_was_active(void)
{
    return state == ACTIVE;
}

bool process_exits_active(void)
{
    return state == ACTIVE && getpid() == own_pid;
}

unsigned process_fork_count(void)
{
    return fork_count;
}

const struct settings *process_settings(void)
{
    return &settings;
}

bool process_has_limit(void)
{
    return process_active() && has_limit;
}

bool process_logs(void)
{
    return process_active() && settings.log[0];
}

void process_note_driver_in_use(void)
{
    driver_in_use = true;
}

void process_stop_pooling(void)
{
    pooling_stopped = true;
}

bool process_is_pooling(void)
{
    return process_active() && !pooling_stopped;
}

bool process_is_caching(void)
{
    return process_is_pooling() && settings.mode == MODE_POOL;
}
