/* What the files of the simulated driver share. One lock guards all of it. */
#pragma once

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/size.h"
#include "sim.h"

enum {
    SIM_MAX_DEVICES = 8
};

struct CUstream_st {
    CUcontext context;
    bool non_blocking;
    bool per_thread;
    pthread_t thread; /* whose own stream it is, or who began its capture */
    CUstreamCaptureStatus capture;
    CUstreamCaptureMode capture_mode;
    size_t graph_bytes; /* that its capture allocates */
    CUstream next;
};

/* Never freed, so that a stale handle gets an error. */
struct CUctx_st {
    CUdevice device;
    unsigned long long id; /* 0 once destroyed */
    int references;
    CUcontext parent; /* of a green context */
    CUresult fault;
    int waiting_frees;
    uint64_t ordered_behind; /* new work waits for the context's work up to this serial */
    size_t local_memory;
    unsigned peer_devices; /* a bit for each device whose contexts can reach our memory */
    struct CUstream_st legacy_stream;
    CUcontext next;
};

struct sim_device {
    int physical; /* its place before CUDA_VISIBLE_DEVICES */
    struct CUctx_st primary;
};

struct sim_state {
    int device_count;
    size_t capacity;
    struct sim_device devices[SIM_MAX_DEVICES];
    CUstream streams;
};

extern struct sim_state sim;

/* calls.c */

struct sim_call {
    const char *symbol;
    bool locked;
    CUresult error;
};

struct sim_call sim_enter(const char *symbol);
void sim_leave(struct sim_call *call);
void sim_lock(void);
void sim_unlock(void);

/* Drops the lock for a moment, then lets work advance. */
void sim_pause(void);

void sim_count(const char *what);
long sim_option(const char *name, long otherwise);
__attribute__((noreturn)) void sim_abort(const char *reason, CUdeviceptr address);

#define TRY(call)                    \
    do {                             \
        CUresult failure = (call);   \
        if (failure != CUDA_SUCCESS) \
            return failure;          \
    } while (0)

#define REQUIRE(condition, error) TRY((condition) ? CUDA_SUCCESS : (error))

/* Opens every entry point: counts it, applies injected faults, and locks until it returns. */
#define ENTER() ENTER_AS(__func__)
#define ENTER_AS(symbol)                                                             \
    __attribute__((cleanup(sim_leave))) struct sim_call entered = sim_enter(symbol); \
    TRY(entered.error)

/* For an old or per-thread variant that behaves as another function does. */
#define VARIANT(symbol, parameters, call) \
    CUresult symbol parameters            \
    {                                     \
        return call;                      \
    }

/* contexts.c */

CUresult context_get(CUcontext *current);

/* The primary context for a green one, and otherwise the context itself. */
CUcontext context_owner(CUcontext context);

/* streams.c */

CUresult stream_get(CUstream *stream);
CUstream stream_per_thread(CUstream stream);
void stream_drop_all(CUcontext context);

/* Each fails, and invalidates the captures in its way, as the driver does. */
CUresult capture_check_unsafe_call(void);
CUresult capture_check_context(CUcontext context);
CUresult capture_check_legacy_use(CUstream stream);

/* work.c */

void work_advance(void);
void work_drop_all(CUcontext context);
void work_wait_for_context(CUcontext context);

/* For all that new work on the stream would wait for. */
void work_wait_for_turn(CUstream stream);

bool work_is_queued(CUcontext context);
void work_queue_free(CUstream stream, CUdeviceptr address);
void work_queue_copy(CUstream stream, CUdeviceptr to, CUdeviceptr from, size_t size,
                     bool is_buffered);

/* Leaves out the work that anything queued from now on would wait for. */
bool work_touches(CUdeviceptr address, size_t size);
bool work_will_touch(CUdeviceptr address, size_t size);

/* While a free waits, the context's other calls stall. */
void work_stall_behind_frees(CUcontext context);

/* card.c */

void card_init(void);
bool card_take(CUdevice device, size_t bytes);
void card_give_back(CUdevice device, size_t bytes);

/* kernels.c */

CUresult kernel_grow_local_memory(CUfunction function, CUcontext context);

/* memory.c */

#define PAGE (2 * MIB)

enum memory_kind {
    MEMORY_DEVICE,
    MEMORY_PINNED,
    MEMORY_WRITE_COMBINED,
    MEMORY_MANAGED,
    MEMORY_LASTING, /* these two outlive their context */
    MEMORY_LASTING_ON_HOST
};

/* A run, an allocation in one, a mapping or a reservation. The first two are in address order. */
struct range {
    CUdeviceptr start;
    size_t size;
    CUcontext context;
    enum memory_kind kind;
    unsigned long long serial;
    bool sync_memops;
    unsigned pinned_flags;
    int references; /* these three of memory from cuMemCreate */
    int mappings;
    bool is_exportable;
    unsigned allowed_devices;            /* of a mapping */
    CUmemGenericAllocationHandle handle; /* of a mapping */
    CUmemoryPool pool;
    struct range *run;
    struct range *allocations;
    struct range *next;
};

static inline bool memory_is_pinned(const struct range *range)
{
    return range->kind == MEMORY_PINNED || range->kind == MEMORY_WRITE_COMBINED ||
           range->kind == MEMORY_LASTING_ON_HOST;
}

/* All memory is one file, which importers map. */
extern int memory_file;
extern CUdeviceptr memory_start;

void memory_init(void);
CUresult memory_allocate(CUdeviceptr *address, size_t size, enum memory_kind kind);

/* With none of a call's checks. */
CUresult memory_take(CUcontext context, CUdeviceptr *address, size_t size, enum memory_kind kind);
struct range *range_around(struct range *list, CUdeviceptr address);
struct range *memory_allocation_around(CUdeviceptr address);
bool memory_is_allocated(CUdeviceptr address, size_t size);
void memory_release(CUdeviceptr address);
void memory_drop_all(CUcontext context);

/* mapped.c */

/* It has no run. */
struct range *mapping_around(CUdeviceptr address);
const struct range *reservation_around(CUdeviceptr address);

/* stream_pools.c */

void stream_pools_synchronized(void);
void stream_pools_note_free(struct range *allocation);
bool stream_pools_is_graphs(CUdeviceptr address);

/* ipc.c */

const struct range *ipc_import_around(CUdeviceptr address);
