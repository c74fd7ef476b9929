#include "transfer/pipeline.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "allocator/unpooled/stream_pools.h"
#include "base/clock.h"
#include "driver/driver.h"
#include "profile/cupti/copies.h"

/* Linux 5.14 added these. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/* What one thread copies at a time. Small, so that none waits long for another's last one. */
#define PART (64 * KIB)
#define CACHE_LINE ((size_t)64)

/* Threads that fault within one such range contend for its page table, or for its huge page. */
#define PAGE_TABLE_SPAN (2 * MIB)
#define LEAST_FAULTED_AT_ONCE (256 * KIB)

/* Pages are faulted in this far ahead at most, or a mapped file's could be dropped before their
 * turn. */
#define WINDOW (256 * MIB)

/* Faulting the pages in. */

struct faulting {
    uintptr_t start;
    uintptr_t end;
    size_t part_size;
    int advice;
    atomic_bool has_failed;
};

static void fault_part(void *argument, size_t part)
{
    struct faulting *faulting = argument;
    uintptr_t aligned = size_round_down(faulting->start, faulting->part_size);
    uintptr_t start = size_max(aligned + part * faulting->part_size, faulting->start);
    uintptr_t end = size_min(aligned + (part + 1) * faulting->part_size, faulting->end);
    if (!faulting->has_failed && madvise((void *)start, end - start, faulting->advice) != 0)
        faulting->has_failed = true;
}

/* For a kernel without that advice. Any fault then comes on this thread, as in the driver's copy.
 */
static void touch_pages(const struct pageable_copy *copy, size_t page)
{
    volatile char *end = copy->host + copy->size;
    for (volatile char *at = copy->host; at < end; at += page - (uintptr_t)at % page) {
        char byte = *at;
        if (!copy->to_device)
            *at = byte;
    }
}

/* A worker must not meet a signal, since the program's handler expects it on the calling thread. */
static bool fault_pages_in(const struct pageable_copy *copy, struct workers_job *job)
{
    size_t page = (size_t)getpagesize();
    struct faulting faulting = {size_round_down((uintptr_t)copy->host, page),
                                (uintptr_t)copy->host + copy->size, LEAST_FAULTED_AT_ONCE,
                                .advice =
                                    copy->to_device ? MADV_POPULATE_READ : MADV_POPULATE_WRITE};
    while (faulting.part_size < size_min(copy->size / 16, PAGE_TABLE_SPAN))
        faulting.part_size *= 2;
    workers_assign(job, fault_part, &faulting);
    workers_offer(job, (faulting.end - 1) / faulting.part_size -
                           faulting.start / faulting.part_size + 1);
    workers_finish(job);
    if (!faulting.has_failed)
        return true;
    bool kernel_has_advice = madvise(NULL, 0, faulting.advice) == 0;
    if (!kernel_has_advice)
        touch_pages(copy, page);
    return !kernel_has_advice;
}

/* Moving the pieces. */

/* Each piece passes through two of these, the host's and the device's, in the copy's direction. */
struct stage {
    size_t begun;
    size_t ended;
};

struct pipeline {
    const struct pageable_copy *copy;
    struct ring *ring;
    struct workers_job *job;
    struct staged_piece last_piece; /* what the log is told with it */
    size_t piece_size;
    size_t pieces;
    struct {
        _Alignas(CACHE_LINE) atomic_size_t parts;
    } left[RING_SLOTS];
    _Alignas(CACHE_LINE) struct stage on_host;
    struct stage on_device;
    CUresult result;
};

/* memcpy does this by itself for large sizes, but it sees only one part. */
static void copy_past_cache(char *to, const char *from, size_t size)
{
    size_t at = 0;
#ifdef __x86_64__
    at = size_min(-(uintptr_t)to % CACHE_LINE, size);
    memcpy(to, from, at);
    for (size_t end = at + size_round_down(size - at, CACHE_LINE); at < end; at += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + at), _mm_loadu_si128((const __m128i *)(from + at)));
    _mm_sfence();
#endif
    memcpy(to + at, from + at, size - at);
}

static void copy_part(void *argument, size_t part)
{
    struct pipeline *line = argument;
    size_t at = part * PART;
    size_t slot = at / line->piece_size % RING_SLOTS;
    size_t size = size_min(PART, line->copy->size - at);
    char *pinned = line->ring->slots[slot].buffer + at % line->piece_size;
    if (line->copy->to_device)
        memcpy(pinned, line->copy->host + at, size);
    else
        copy_past_cache(line->copy->host + at, pinned, size);
    line->left[slot].parts--;
}

static size_t size_of_piece(const struct pipeline *line, size_t piece)
{
    return size_min(line->piece_size, line->copy->size - piece * line->piece_size);
}

static void begin_on_host(struct pipeline *line)
{
    size_t piece = line->on_host.begun++;
    size_t parts = size_round_up(size_of_piece(line, piece), PART) / PART;
    line->left[piece % RING_SLOTS].parts = parts;
    workers_offer(line->job, parts);
}

static void begin_on_device(struct pipeline *line)
{
    const struct pageable_copy *copy = line->copy;
    size_t piece = line->on_device.begun++;
    size_t size = size_of_piece(line, piece);
    const struct ring_slot *slot = &line->ring->slots[piece % RING_SLOTS];
    CUdeviceptr device = copy->device + piece * line->piece_size;
    copies_set_piece(piece == line->pieces - 1 ? &line->last_piece : &(struct staged_piece){0});
    line->result = copy->to_device
                       ? DRIVER(cuMemcpyHtoDAsync_v2, device, slot->buffer, size, copy->stream)
                       : DRIVER(cuMemcpyDtoHAsync_v2, slot->buffer, device, size, copy->stream);
    copies_set_piece(NULL);
    if (line->result == CUDA_SUCCESS)
        line->result = DRIVER(cuEventRecord, slot->event, copy->stream);
    line->ring->last_use = slot->event;
}

static bool end_on_host(struct pipeline *line)
{
    struct stage *stage = &line->on_host;
    bool has_ended =
        stage->ended < stage->begun && line->left[stage->ended % RING_SLOTS].parts == 0;
    stage->ended += has_ended;
    return has_ended;
}

/* Waits where the host has nothing to do meanwhile. */
static bool end_on_device(struct pipeline *line)
{
    struct stage *stage = &line->on_device;
    if (stage->ended == stage->begun)
        return false;
    CUevent event = line->ring->slots[stage->ended % RING_SLOTS].event;
    CUresult result = line->on_host.ended == line->on_host.begun
                          ? WAIT_WITHOUT_TRIMMING(cuEvent, event)
                          : DRIVER(cuEventQuery, event);
    if (result == CUDA_ERROR_NOT_READY)
        return false;
    line->result = result;
    if (++stage->ended == stage->begun)
        line->ring->last_use = NULL;
    return true;
}

static void move_pieces(struct pipeline *line)
{
    bool to_device = line->copy->to_device;
    const struct stage *first = to_device ? &line->on_host : &line->on_device;
    const struct stage *second = to_device ? &line->on_device : &line->on_host;
    const size_t *done = line->copy->may_wait ? &second->ended : &second->begun;
    while (*done < line->pieces && line->result == CUDA_SUCCESS) {
        if (second->begun < first->ended)
            (to_device ? begin_on_device : begin_on_host)(line);
        else if (first->begun < size_min(line->pieces, second->ended + RING_SLOTS))
            (to_device ? begin_on_host : begin_on_device)(line);
        else if (!end_on_host(line) && !end_on_device(line))
            workers_assist(line->job);
    }
}

/* The first and last pieces overlap nothing, so a short copy takes smaller ones. */
static size_t piece_size_for(const struct pageable_copy *copy)
{
    size_t pieces = copy->size > RING_SLOTS * MIB ? 2 * RING_SLOTS : RING_SLOTS;
    return size_min(size_round_up((copy->size - 1) / pieces + 1, PART), RING_SLOT_SIZE);
}

static bool copy_window(const struct pageable_copy *window, struct ring *ring,
                        struct workers_job *job, struct staged_piece last_piece)
{
    if (!fault_pages_in(window, job))
        return false;
    struct pipeline line = {window, ring, job, last_piece, .piece_size = piece_size_for(window)};
    line.pieces = (window->size - 1) / line.piece_size + 1;
    workers_assign(job, copy_part, &line);
    move_pieces(&line);
    workers_finish(job);
    /* The event that would tell when the ring is free again may be the very call that failed. */
    if (line.result != CUDA_SUCCESS)
        DRIVER(cuStreamSynchronize, window->stream);
    return line.result == CUDA_SUCCESS;
}

bool pipeline_copy(const struct pageable_copy *copy, struct ring *ring, struct workers_job *job)
{
    struct staged_piece whole = {copy->size, clock_now()};
    struct pageable_copy window = *copy;
    for (size_t left = copy->size; left > 0; left -= window.size) {
        window.size = size_min(left, WINDOW);
        if (!copy_window(&window, ring, job,
                         window.size == left ? whole : (struct staged_piece){0}))
            return false;
        window.host += window.size;
        window.device += window.size;
    }
    return true;
}
