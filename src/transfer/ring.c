#include "transfer/ring.h"

#include <stdlib.h>
#include <utlist.h>

#include "allocator/calls/allocate.h"
#include "allocator/calls/request.h"
#include "allocator/unpooled/stream_pools.h"
#include "driver/driver.h"
#include "profile/stacks/call.h"
#include "profile/stacks/scope.h"
#include "transfer/workers.h"

enum {
    SLOTS = 4
};

#define SLOT_SIZE (8 * MIB)

struct ring {
    const struct context *context;
    unsigned long long id;
    char *buffers;         /* NULL where they could not be had */
    CUevent events[SLOTS]; /* each behind the device's last use of its slot */
    struct ring *next;
};

static struct ring *rings;

/* In a scope, so that a report does not put it down to the program. */
static CUresult allocate_buffers(struct ring *ring)
{
    bool named = scope_push("gpupool's copy ring") == SCOPE_PUSHED;
    ALLOCATION_BY("cuMemHostAlloc");
    CUdeviceptr buffers = 0;
    CUresult result = allocate_as(
        &buffers, &(struct block_request){SLOTS * SLOT_SIZE, .pinned = true, .dispensable = true});
    ring->buffers = (char *)buffers;
    if (named)
        scope_pop();
    return result;
}

static void equip(struct ring *ring)
{
    CUresult result = CUDA_SUCCESS;
    for (CUevent *event = ring->events; event < ring->events + SLOTS && result == CUDA_SUCCESS;
         event++)
        result = request_create_event(event, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS && allocate_buffers(ring) == CUDA_SUCCESS)
        return;
    ring->buffers = NULL;
    MESSAGE_ONCE("cannot pin %s for GPUPOOL_COPY_THREADS; copies go to the driver",
                 SIZE_TEXT(SLOTS * SLOT_SIZE));
}

struct ring *ring_of(const struct context *context, unsigned long long id)
{
    struct ring *ring;
    LL_SEARCH_SCALAR(rings, ring, context, context);
    if (!ring && (ring = calloc(1, sizeof *ring)))
        LL_PREPEND(rings, ring);
    if (ring && ring->id != id) {
        *ring = (struct ring){context, id, .next = ring->next};
        equip(ring);
    }
    return ring && ring->buffers ? ring : NULL;
}

/* A copy on its way. After an error its steps do nothing. */
struct passage {
    const struct ring *ring;
    const struct ring_copy *copy;
    size_t piece_size;
    size_t pieces;
    CUresult result;
};

struct ring_piece {
    char *host;
    char *slot;
    CUdeviceptr device;
    size_t size;
};

static struct ring_piece piece_at(const struct passage *passage, size_t index)
{
    const struct ring_copy *copy = passage->copy;
    size_t at = index * passage->piece_size;
    return (struct ring_piece){copy->host + at, passage->ring->buffers + index % SLOTS * SLOT_SIZE,
                               copy->device + at, size_min(passage->piece_size, copy->size - at)};
}

static void mark(struct passage *passage, size_t index)
{
    if (passage->result == CUDA_SUCCESS)
        passage->result =
            DRIVER(cuEventRecord, passage->ring->events[index % SLOTS], passage->copy->stream);
}

static void await(struct passage *passage, size_t index)
{
    if (passage->result == CUDA_SUCCESS)
        passage->result = WAIT_WITHOUT_TRIMMING(cuEvent, passage->ring->events[index % SLOTS]);
}

static void give_to_device(struct passage *passage, size_t index)
{
    struct ring_piece piece = piece_at(passage, index);
    CUstream stream = passage->copy->stream;
    if (passage->result != CUDA_SUCCESS)
        return;
    passage->result =
        passage->copy->to_device
            ? DRIVER(cuMemcpyHtoDAsync_v2, piece.device, piece.slot, piece.size, stream)
            : DRIVER(cuMemcpyDtoHAsync_v2, piece.slot, piece.device, piece.size, stream);
    mark(passage, index);
}

/* Finishes the piece before, and begins this one unless it is past the last. */
static void give_to_workers(struct passage *passage, size_t index)
{
    workers_finish();
    if (passage->result != CUDA_SUCCESS || index == passage->pieces)
        return;
    struct ring_piece piece = piece_at(passage, index);
    workers_begin(
        passage->copy->to_device
            ? (struct workers_job){piece.slot, piece.host, piece.size, .past_cache = false}
            : (struct workers_job){piece.host, piece.slot, piece.size, .past_cache = true});
}

static void copy_to_device(struct passage *passage)
{
    /* Synchronising an idle stream does not wait for the legacy stream's work, but this does. */
    mark(passage, 0);
    await(passage, 0);
    give_to_workers(passage, 0);
    for (size_t next = 1; next <= passage->pieces; next++) {
        if (next >= SLOTS)
            await(passage, next - SLOTS);
        give_to_workers(passage, next);
        give_to_device(passage, next - 1);
    }
    await(passage, passage->pieces - 1);
}

/* One slot is always the workers'. */
static void copy_to_host(struct passage *passage)
{
    for (size_t next = 0, asked = 0; next < passage->pieces; next++) {
        for (; asked < size_min(next + SLOTS - 1, passage->pieces); asked++)
            give_to_device(passage, asked);
        await(passage, next);
        give_to_workers(passage, next);
    }
    workers_finish();
}

CUresult ring_copy(struct ring *ring, const struct ring_copy *copy)
{
    /* The first and last pieces overlap nothing, so a short copy takes smaller ones. */
    size_t piece_size = size_min(size_round_up(copy->size / SLOTS + 1, 64 * KIB), SLOT_SIZE);
    struct passage passage = {ring, copy, piece_size, .pieces = (copy->size - 1) / piece_size + 1};
    if (copy->to_device)
        copy_to_device(&passage);
    else
        copy_to_host(&passage);
    if (passage.result != CUDA_SUCCESS)
        DRIVER(cuStreamSynchronize, copy->stream);
    return passage.result;
}
