/*
 * Small CUDA programs that state what the driver must answer. Each runs in its own process, with
 * and without gpupool, on the simulated driver and on a GPU; the same expectations hold in all
 * four.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <gpupool.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/size.h"
#include "driver/libc_dlsym.h"
#include "sim.h"

enum audience {
    BARE_AND_POOLED,
    POOLED_ONLY, /* it expects reuse, a refusal or a setting */
    COMPARED,    /* it prints what it sees, which must not depend on gpupool */
    HELPER       /* another scenario starts it */
};

/* These can be or-ed into the audience. */
enum {
    /* On a GPU it runs alone: it fills the card, reads its free memory, or is slow when shared. */
    WHOLE_CARD = 1 << 4,
    /* It counts on the wait that GPUPOOL_FREE=deferred gives up, so it is not run that way. */
    WAITING_FREES = 1 << 5,
    /* It counts on IPC, or on which block or segment comes when, so it is not run in fast mode. */
    ORDINARY_SEGMENTS = 1 << 6
};

void scenario_register(const char *name, const char *file, unsigned traits, void (*run)(void));

#define SCENARIO(name, traits)                                     \
    static void name(void);                                        \
    __attribute__((constructor)) static void register_##name(void) \
    {                                                              \
        scenario_register(#name, __FILE__, traits, name);          \
    }                                                              \
    static void name(void)

void expect_equal(long long actual, long long expected, const char *text, const char *file,
                  int line);

#define EXPECT(actual, expected) \
    expect_equal((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define OK(call) EXPECT(call, 0)

/* A driver function, found with dlsym as CuPy and Numba find theirs. */
void *driver_symbol(const char *name);
#define CU(symbol) ((__typeof__(symbol) *)driver_symbol(#symbol))

/* The same past gpupool, as code with a loader of its own finds it. */
#define UNHOOKED(symbol) \
    ((__typeof__(symbol) *)libc_dlsym()(dlopen("libcuda.so.1", RTLD_NOW), #symbol))

void *allocate(size_t size);
size_t free_on_card(void);
cudaStream_t new_stream(void);
void *allocate_pinned(size_t size, unsigned flags);
CUcontext current_context(void);
CUcontext new_context(void);
CUgreenCtx new_green_context(void);
CUmemoryPool default_pool(void);
cudaError_t end_capture(cudaStream_t stream);
void expect_filled(const void *block, unsigned word);

bool has_gpupool(void);
bool pools(void);

/* Of device 0. All zero without gpupool. */
gpupool_statistics statistics(void);

/* Before the first CUDA call: only a demand can then release the cache, and not time. */
void keep_the_cache(void);

/* Before the first CUDA call: a large segment is cached from its first free, until it is idle. */
void cache_one_offs(void);

/* Before the first CUDA call. */
void defer_frees(void);

void cache_all_but(size_t spared);

/* Fails in a scenario that lacks WHOLE_CARD, and in simulation too, so that none can forget it. */
void expect_whole_card(void);

/* Fails where the condition stays false for far longer than any machine needs. */
#define EVENTUALLY(condition)                                                  \
    for (uint64_t since = clock_now(); !(condition); clock_sleep(MILLISECOND)) \
    expect_equal(clock_now() - since < 20 * SECOND, true, #condition, __FILE__, __LINE__)

/* Both start the function with the caller's context current. */
pthread_t start_thread(void (*run)(void *), void *argument);
void run_on_another_thread(void (*run)(void *), void *argument);
void free_block(void *block);

/* Kernels that fill the first words of a block, or nothing if it is null. */
enum {
    FILLED_WORDS = 16
};

struct kernels {
    CUfunction fill;
    int *gate;
};

/* For the current context. Loading waits for the device, so it comes before any work. */
struct kernels load_kernels(void);

void fill_after(struct kernels kernels, cudaStream_t stream, void *block, unsigned word,
                unsigned microseconds);

/* Long enough that a free which does not wait will return first. */
void fill_slowly(struct kernels kernels, cudaStream_t stream, void *block, unsigned word);

/* Unfinished until open_gate, so that "did not wait" needs no clock. */
void fill_behind_gate(struct kernels kernels, cudaStream_t stream, void *block, unsigned word);
void open_gate(struct kernels kernels);
