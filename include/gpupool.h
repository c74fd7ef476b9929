/*
 * gpupool's C API: the pool that serves cudaMalloc, and copies that overlap compute.
 *
 *     cc app.c $(pkg-config --cflags --libs gpupool)
 *
 * No call aborts, changes the thread's current device or context, or sets the CUDA runtime's last
 * error. Any thread may make any call, but a transferer is for one thread at a time.
 */
#ifndef GPUPOOL_H
#define GPUPOOL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Statuses. Later versions may add more. */

typedef enum gpupool_status {
    GPUPOOL_OK = 0,
    GPUPOOL_NOT_READY = 1, /* the copies have not ended yet */
    GPUPOOL_INVALID_ARGUMENT = 2,
    GPUPOOL_NO_DRIVER = 3,       /* it is missing, too old, or did not start */
    GPUPOOL_NO_SUCH_DEVICE = 4,  /* the ordinal is negative or too large */
    GPUPOOL_DEVICE_UNUSABLE = 5, /* it is there, but taken, faulted or reset */
    GPUPOOL_OUT_OF_MEMORY = 6,
    GPUPOOL_NOT_ALLOCATED = 7, /* the pointer is not a live block's, as in a double free */
    GPUPOOL_CUDA_ERROR = 8     /* any other refusal by the driver */
} gpupool_status;

/* Why this thread's last call that did not give GPUPOOL_OK failed. Never null. */
const char *gpupool_message(void);

/* Devices, by the ordinals of cudaSetDevice. */

gpupool_status gpupool_device_count(int *count);

/* As cudaMemGetInfo under gpupool: the cache counts as free, and a limit as the total. */
gpupool_status gpupool_memory_info(int device, size_t *free_bytes, size_t *total_bytes);

/* 1 where frees of device memory may return before the device has finished, and otherwise 0. */
gpupool_status gpupool_frees_are_deferred(int *deferred);

/* Memory. */

enum {
    GPUPOOL_PINNED = 1,   /* host memory, as from cudaMallocHost */
    GPUPOOL_WAIT = 2,     /* in place of failing, wait for another thread's free */
    GPUPOOL_DEDICATED = 4 /* a driver allocation of its own, which is never shared or cached */
};

/* The pointer is null after a failure, and for a size of 0. cudaFree or cudaFreeHost takes it. */
gpupool_status gpupool_alloc(void **pointer, size_t size, int device, unsigned flags);

/* Waits as cudaFree does. Takes null, and what cudaMalloc and cudaMallocHost gave. */
gpupool_status gpupool_free(void *pointer);

/* The longest that GPUPOOL_WAIT waits, in any thread. At first it is a minute. */
gpupool_status gpupool_set_wait_limit(unsigned milliseconds);

/* Gives the cache back to the driver, host memory too. `released_bytes` may be null. */
gpupool_status gpupool_trim(int device, size_t *released_bytes);

/* Later versions add members at the end. Sizes are in bytes. */
typedef struct gpupool_statistics {
    uint64_t live;     /* requested and not yet freed */
    uint64_t held;     /* taken from the driver */
    uint64_t pending;  /* freed, but the device may still use them */
    uint64_t cached;   /* free, and a trim would release them */
    uint64_t stranded; /* free, but in a segment that is in use */
    uint64_t peak_live;
    uint64_t peak_held;
    uint64_t allocations; /* failed ones too */
    uint64_t hits;
    uint64_t frees;
    uint64_t retries;
    uint64_t failures;
    uint64_t pinned_live;
    uint64_t pinned_held;
    uint64_t pinned_cached;
    uint64_t staged_copies; /* under GPUPOOL_COPY_THREADS */
    uint64_t staged_bytes;
    uint64_t unpooled; /* live on the card, from the allocators that are not pooled */
    uint64_t tensors;  /* these four are PyTorch's, and 0 where its tensors are not seen */
    uint64_t peak_tensors;
    uint64_t framework_cached; /* free in its cache */
    uint64_t tensor_failures;  /* out-of-memory errors that it has raised */
    uint64_t spilled;          /* in host memory, under GPUPOOL_SPILL; not in `live` */
    uint64_t peak_spilled;
} gpupool_statistics;

/* Pass `sizeof *statistics`. Members that the library does not know are set to 0. */
gpupool_status gpupool_stats(int device, gpupool_statistics *statistics, size_t size);

/* What one line has in use through one library. The names last, and either may be null. */
typedef struct gpupool_holder {
    const char *line; /* "train.py:41 in load_batch" */
    const char *library;
    uint64_t bytes;
    uint64_t growth;      /* by how much it has kept growing from step to step */
    uint32_t is_sampled;  /* it has tensors under 1 MiB, so `bytes` is an estimate */
    uint32_t is_reserved; /* for a framework's cache, and so perhaps not in use */
} gpupool_holder;

/*
 * The largest first. `*count` is the room at first, and then how many there are; what does not fit
 * is summed in rows without a line. There are none in a program without Python or PyTorch.
 */
gpupool_status gpupool_holders(int device, gpupool_holder *holders, size_t *count);

/* Why memory last ran out. Later versions add members at the end. Sizes are in bytes. */
typedef struct gpupool_explanation {
    const char *cause; /* as in a report's JSON; null where nothing has failed */
    const char *why;
    const char *remedy;
    const char *text; /* the whole verdict, as it is printed */
    uint64_t weights; /* these six are all 0 where the roles are not known */
    uint64_t gradients;
    uint64_t optimizer;
    uint64_t activations;
    uint64_t kv_cache;
    uint64_t other;
    uint64_t needed; /* these two are 0 where they are not known */
    uint64_t fitting_batch;
} gpupool_explanation;

/* Pass `sizeof *explanation`, and do not hold Python's GIL. The texts last until this thread's next
 * call. */
gpupool_status gpupool_verdict(gpupool_explanation *explanation, size_t size);

/*
 * Names this thread's allocations in the log, until the pop. Scopes nest, as in "train/forward",
 * up to 511 bytes. The name is copied. A push that fails needs no pop.
 */
gpupool_status gpupool_scope_push(const char *name);
gpupool_status gpupool_scope_pop(void);

/* Transfers. */

typedef struct gpupool_transfer gpupool_transfer;

/* The same type as cudaStream_t and CUstream. Null is the legacy default stream. */
typedef struct CUstream_st *gpupool_stream;

typedef enum gpupool_direction {
    GPUPOOL_TO_DEVICE = 0, /* on the first stream */
    GPUPOOL_TO_HOST = 1,   /* on the second stream */
    GPUPOOL_ON_DEVICE = 2  /* on the first stream too */
} gpupool_direction;

typedef enum gpupool_waiting {
    GPUPOOL_SPIN = 0, /* returns soonest */
    GPUPOOL_BLOCK = 1 /* leaves the core to other threads */
} gpupool_waiting;

enum {
    GPUPOOL_OWN_STREAMS = 1 /* in place of the two that the device's transferers share */
};

gpupool_status gpupool_transfer_create(gpupool_transfer **transfer, int device, unsigned flags);

/* Takes null. Copies that are queued go on. */
gpupool_status gpupool_transfer_destroy(gpupool_transfer *transfer);

/* Queues a copy. With host memory, it overlaps other work only if that memory is pinned. */
gpupool_status gpupool_transfer_copy(gpupool_transfer *transfer, gpupool_direction direction,
                                     void *to, const void *from, size_t size);

/* Marks the end of the copies queued so far. The next four calls are about the latest record. */
gpupool_status gpupool_transfer_record(gpupool_transfer *transfer, gpupool_direction direction);

/* GPUPOOL_OK once they have ended, or if there is no record; until then GPUPOOL_NOT_READY. */
gpupool_status gpupool_transfer_query(gpupool_transfer *transfer, gpupool_direction direction);
gpupool_status gpupool_transfer_wait(gpupool_transfer *transfer, gpupool_direction direction,
                                     gpupool_waiting how);

/* The time on the device from the first copy after the record before, to the latest record. */
gpupool_status gpupool_transfer_elapsed(gpupool_transfer *transfer, gpupool_direction direction,
                                        double *seconds);

/* Later work on `compute` waits for the recorded copies. The host does not. */
gpupool_status gpupool_transfer_hold_compute(gpupool_transfer *transfer,
                                             gpupool_direction direction, gpupool_stream compute);

/* Sets the sync point: the end of the work that is queued on `compute` so far. */
gpupool_status gpupool_transfer_mark_compute(gpupool_transfer *transfer, gpupool_stream compute);

/* Later copies on that direction's stream wait for the sync point. The host does not. */
gpupool_status gpupool_transfer_follow_compute(gpupool_transfer *transfer,
                                               gpupool_direction direction);

#ifdef __cplusplus
}
#endif

#endif
