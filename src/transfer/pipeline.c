#include "transfer/pipeline.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "allocator/device/pause.h"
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
#define PART (16 * KIB)

/* Threads that fault within one such range contend for its page table, or for its huge page. */
#define PAGE_TABLE_SPAN (2 * MIB)

/* In a short copy, smaller parts are quicker all the same. */
#define PARTS_FOR_ALL_THREADS 8
#define LEAST_FAULTED_AT_ONCE (256 * KIB)

/* Up to this size the caller alone is quicker. Reading needs few faults, or none. */
#define MOST_READ_BY_CALLER (8 * MIB)

/* The caller touches mapped pages several times as fast as this, and new ones far slower. */
#define LEAST_BYTES_TOUCHED_IN_A_NANOSECOND 40
#define TOUCHED_AT_FIRST (32 * KIB)
#define TIME_FOR_A_FEW_FAULTS (10 * MICROSECOND)

#define TIME_FOR_STREAM_TO_EMPTY (200 * MICROSECOND)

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
    size_t size = faulting->part_size;
    uintptr_t span = size_round_down(faulting->start, size) + part * size;
    uintptr_t start = size_max(span, faulting->start);
    uintptr_t end = size_min(span + size, faulting->end);
    if (!faulting->has_failed && madvise((void *)start, end - start, faulting->advice) != 0)
        faulting->has_failed = true;
}

/* Any signal then comes on this thread, as in the driver's copy. */
static void touch_pages(uintptr_t start, uintptr_t end, bool writes)
{
    size_t page = (size_t)getpagesize();
    for (uintptr_t at = start; at < end; at = (at | (page - 1)) + 1) {
        char byte = *(volatile char *)at;
        if (writes)
            *(volatile char *)at = byte;
    }
}

/* Mapped pages are far quicker to touch than to have the kernel check. Gives where it stopped. */
static uintptr_t touch_while_quick(uintptr_t at, uintptr_t end, bool writes)
{
    uint64_t deadline = clock_now() + TIME_FOR_A_FEW_FAULTS;
    for (size_t size = TOUCHED_AT_FIRST; at < end && clock_now() < deadline; size += size / 4) {
        size = size_min(size_min(size, PAGE_TABLE_SPAN), end - at);
        touch_pages(at, at + size, writes);
        at += size;
        deadline += size / LEAST_BYTES_TOUCHED_IN_A_NANOSECOND;
    }
    return at;
}

/* A worker must not meet a signal, since the program's handler expects it on the calling thread. */
bool pipeline_fault_in(const struct pageable_copy *copy, struct workers_job *job)
{
    uintptr_t end = (uintptr_t)copy->host + size_min(copy->size, WINDOW);
    bool is_small_read = copy->to_device && copy->size <= MOST_READ_BY_CALLER;
    uintptr_t at = is_small_read ? (uintptr_t)copy->host
                                 : touch_while_quick((uintptr_t)copy->host, end, !copy->to_device);
    int advice = copy->to_device ? MADV_POPULATE_READ : MADV_POPULATE_WRITE;
    /* An older kernel refuses the advice even for no bytes. */
    if (is_small_read || at == end || madvise(NULL, 0, advice) != 0) {
        touch_pages(at, end, !copy->to_device);
        return true;
    }
    size_t part = PAGE_TABLE_SPAN;
    while (part > LEAST_FAULTED_AT_ONCE && part * PARTS_FOR_ALL_THREADS > end - at)
        part /= 2;
    struct faulting faulting = {size_round_down(at, (size_t)getpagesize()), end, part,
                                .advice = advice};
    workers_assign(job, fault_part, &faulting);
    workers_offer(job, (end - 1) / part - at / part + 1);
    workers_finish(job);
    return !faulting.has_failed;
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

/*
 * The device is slow to read what lies in a processor's cache. memcpy bypasses it too, but only for
 * sizes far larger than a part. Four places at a time keep more of the processor's prefetchers
 * busy.
 */
static void copy_past_cache(char *to, const char *from, size_t size)
{
    size_t at = 0;
#ifdef __x86_64__
    at = size_min(-(uintptr_t)to % CACHE_LINE, size);
    memcpy(to, from, at);
    size_t quarter = size_round_down((size - at) / 4, CACHE_LINE);
    for (size_t first = at; first < at + quarter; first += CACHE_LINE)
        for (size_t line = first; line < at + 4 * quarter; line += quarter)
#pragma GCC unroll 4
            for (size_t i = 0; i < CACHE_LINE; i += sizeof(__m128i))
                _mm_stream_si128((__m128i *)(to + line + i),
                                 _mm_loadu_si128((const __m128i *)(from + line + i)));
    at += 4 * quarter;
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
        copy_past_cache(pinned, line->copy->host + at, size);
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
    pause_note_piece();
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
    size_t eighth = size_round_up((copy->size - 1) / 8 + 1, PART);
    return copy->size <= RING_SLOT_SIZE ? RING_SLOT_SIZE : size_min(eighth, RING_SLOT_SIZE);
}

static bool copy_window(const struct pageable_copy *window, struct ring *ring,
                        struct workers_job *job, struct staged_piece last_piece)
{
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

static bool copy_windows(const struct pageable_copy *copy, struct ring *ring,
                         struct workers_job *job)
{
    struct staged_piece whole = {copy->size, clock_now()};
    struct pageable_copy window = *copy;
    for (size_t left = copy->size; left > 0; left -= window.size) {
        window.size = size_min(left, WINDOW);
        if ((left < copy->size && !pipeline_fault_in(&window, job)) ||
            !copy_window(&window, ring, job,
                         window.size == left ? whole : (struct staged_piece){0}))
            return false;
        window.host += window.size;
        window.device += window.size;
    }
    return true;
}

/* Another thread may have queued a kernel since our wait, which may need a launch that we hold
 * back. */
static bool stream_empties(CUstream stream)
{
    uint64_t end = clock_now() + TIME_FOR_STREAM_TO_EMPTY;
    for (bool is_last_try = false; !is_last_try;) {
        is_last_try = clock_now() > end;
        if (DRIVER(cuStreamQuery, stream) == CUDA_SUCCESS)
            return true;
    }
    return false;
}

bool pipeline_copy(const struct pageable_copy *copy, struct ring *ring, struct workers_job *job)
{
    if (copy->size <= RING_SLOT_SIZE)
        return copy_windows(copy, ring, job);
    bool copied = pause_begin_pieces(ring->context) && stream_empties(copy->stream) &&
                  copy_windows(copy, ring, job);
    pause_end_pieces();
    return copied;
}
