/*
 * Holding the program's work back, and waiting for the devices to go idle. A heap's memory is
 * released or moved behind the program's back only inside a pause: a launch that slipped in would
 * make the driver's free wait, and every other thread with it, or would meet memory that is not
 * mapped.
 */
#pragma once

#include <signal.h>

#include "allocator/device/context.h"
#include "allocator/device/process.h"
#include "base/clock.h"

/* The program's side. */

/* The result of a driver call that queues work which may never end. It waits during any pause. */
#define THROUGH_LAUNCH_GATE(call)   \
    ({                              \
        pause_enter_launch();       \
        CUresult launched = (call); \
        pause_leave_launch();       \
        launched;                   \
    })

void pause_enter_launch(void);
void pause_leave_launch(void);

/* Opens each call that names device memory and ends by itself. It waits only while memory moves. */
#define ACCESS_TO_MEMORY()                                                      \
    __attribute__((cleanup(pause_end_access), unused)) bool access_is_counted = \
        UNLIKELY(process_moves_memory) && pause_enter_access()

bool pause_enter_access(void);
void pause_leave_access(void);

static inline void pause_end_access(const bool *is_counted)
{
    if (*is_counted)
        pause_leave_access();
}

/*
 * The result of a driver call that copies or sets so many bytes, or 0 where that is not known. It
 * waits only while another thread queues a copy in pieces.
 */
#define THROUGH_COPY_GATE(size, call)          \
    ({                                         \
        bool is_counted = pause_counts_copies; \
        if (UNLIKELY(is_counted))              \
            pause_enter_copy(size);            \
        CUresult copied = (call);              \
        if (is_counted)                        \
            pause_leave_copy(size);            \
        copied;                                \
    })

/* Set it some time before the first pause_begin_pieces. Until then copies pay for one load. */
extern atomic_bool pause_counts_copies;

void pause_enter_copy(size_t size);
void pause_leave_copy(size_t size);

/* How many launches have been made. */
uint64_t pause_launch_count(void);

/* Whether one is waiting for a pause to end. */
bool pause_holds_up_a_launch(void);

/* Our side. Hold no lock, except as stated. */

/* What a pause holds back. Each includes those before it. */
enum pause_depth {
    PAUSE_LAUNCHES,
    PAUSE_CAPTURES,
    PAUSE_ACCESSES /* and this thread's signals, whose handlers might make an access */
};

struct pause {
    enum pause_depth depth;
    uint64_t timeout;
    uint64_t deadline;
    sigset_t signals_before;
};

/*
 * False, with nothing to end, where it would hold captures back and one is open. The timeout is for
 * the queued work to end. Where as long a one has lately run out, it counts as 0, since failures
 * come in runs. Pauses of PAUSE_LAUNCHES may begin and end under a device's lock.
 */
bool pause_begin(struct pause *pause, enum pause_depth depth, uint64_t timeout);
void pause_end(const struct pause *pause);

/*
 * Sleeps briefly. False where the time is up; or at once where the driver cannot tell when work
 * ends, unless what is awaited is another thread's call.
 */
bool pause_keep_waiting(const struct pause *pause, bool for_a_call);

/* Until every device is idle. False where it gave up. */
bool pause_await_idle(const struct pause *pause);

/*
 * Comes before a pause that will have `pause_timeout`. Waits for the devices with nothing held
 * back, because the queued work may need a launch in order to end, and stops at the first launch.
 */
void pause_let_work_end(uint64_t timeout, uint64_t pause_timeout);

/* Whether there is queued work that a pause could wait for. */
bool pause_would_wait(void);

/* Whether no context that a free into the heap waits for has work. Needs the device's lock. */
bool pause_heap_is_idle_relock(const struct heap *heap);

/*
 * Around a copy that is queued in pieces, one at a time for each device. Other threads' launches
 * and copies in its context wait, as they do for the driver's own pageable copy, so that none comes
 * between the pieces. False, with nothing to end, where one that is under way does not end soon.
 */
bool pause_begin_pieces(const struct context *context);

/* The others wait for as long as pieces keep coming. */
void pause_note_piece(void);

/* Does nothing unless this thread has begun. */
void pause_end_pieces(void);
