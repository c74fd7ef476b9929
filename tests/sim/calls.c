/* What every call goes through: start-up, the lock, counts, injected faults and stalls. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "state.h"
#include "tracing.h"

struct sim_state sim;
const struct tracer *_Atomic sim_tracer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t initialised_in;

static struct function {
    const char *symbol;
    unsigned long calls;
    unsigned skip;
    unsigned failures;
    CUresult error;
} functions[512];

static struct {
    const char *symbol;
    enum sim_moment moment;
    unsigned begun;
    unsigned ended;
} stall;

void sim_lock(void)
{
    pthread_mutex_lock(&lock);
}

void sim_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void sim_pause(void)
{
    sim_unlock();
    usleep(100);
    sim_lock();
    work_advance();
}

long sim_option(const char *name, long otherwise)
{
    const char *text = getenv(name);
    return text && *text ? strtol(text, NULL, 10) : otherwise;
}

void sim_abort(const char *reason, CUdeviceptr address)
{
    fprintf(stderr, "simulated driver: %s at %#llx\n", reason, address);
    abort();
}

static struct function *function_named(const char *symbol)
{
    struct function *function = functions;
    while (function->symbol && strcmp(function->symbol, symbol) != 0)
        function++;
    function->symbol = symbol;
    return function;
}

void sim_count(const char *what)
{
    function_named(what)->calls++;
}

static void stall_if_asked(const char *symbol, enum sim_moment moment)
{
    if (!stall.symbol || stall.moment != moment || strcmp(stall.symbol, symbol) != 0)
        return;
    stall.symbol = NULL;
    for (unsigned turn = ++stall.begun; stall.ended < turn;)
        sim_pause();
}

struct sim_call sim_enter(const char *symbol)
{
    struct sim_call call = {symbol, .error = CUDA_ERROR_NOT_INITIALIZED};
    if (initialised_in != getpid())
        return call;
    sim_lock();
    call.locked = true;
    call.error = CUDA_SUCCESS;

    struct function *function = function_named(symbol);
    function->calls++;
    if (function->skip > 0) {
        function->skip--;
    } else if (function->failures > 0) {
        function->failures--;
        call.error = function->error;
    }
    stall_if_asked(symbol, SIM_ON_ENTRY);
    work_advance();
    return call;
}

void sim_leave(struct sim_call *call)
{
    if (!call->locked)
        return;
    stall_if_asked(call->symbol, SIM_ON_RETURN);
    sim_unlock();
}

CUresult cuInit(unsigned flags)
{
    REQUIRE(!initialised_in || initialised_in == getpid(), CUDA_ERROR_NOT_INITIALIZED);
    sim_lock();
    if (!initialised_in) {
        sim.device_count = (int)size_min((size_t)sim_option("SIM_DEVICES", 2), SIM_MAX_DEVICES);
        sim.capacity = (size_t)sim_option("SIM_CAPACITY_MIB", 4096) * MIB;
        card_init();
        memory_init();
        initialised_in = getpid();
    }
    sim_unlock();
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "another error";
    return CUDA_SUCCESS;
}

unsigned long sim_calls(const char *symbol)
{
    sim_lock();
    unsigned long calls = function_named(symbol)->calls;
    sim_unlock();
    return calls;
}

void sim_fail(const char *symbol, unsigned skip, unsigned count, CUresult error)
{
    sim_lock();
    struct function *function = function_named(symbol);
    function->skip = skip;
    function->failures = count;
    function->error = error;
    sim_unlock();
}

void sim_stall(const char *symbol, enum sim_moment moment)
{
    sim_lock();
    stall.symbol = symbol;
    stall.moment = moment;
    sim_unlock();
}

void sim_await_stall(void)
{
    sim_lock();
    while (stall.symbol || stall.ended == stall.begun)
        sim_pause();
    sim_unlock();
}

void sim_resume(void)
{
    sim_lock();
    stall.ended += stall.ended < stall.begun;
    sim_unlock();
}
