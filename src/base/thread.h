/* Threads of our own, and care for the program's while they run our code. */
#pragma once

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/compiler.h"
#include "base/lock.h"

/* Detached, and with every signal blocked: the program's signals are for the program's threads. */
bool thread_start(void *(*run)(void *argument), void *argument);

/* Gives the mask to restore. */
void thread_block_signals(sigset_t *before);

/* For use at exit: exit() in a signal handler can find its own thread holding the lock. */
bool thread_lock_within_a_second(struct lock *lock);

/* For work that is too slow to do under a lock. Sets the flag, or gives false after the timeout. */
bool thread_take_flag(atomic_bool *flag, uint64_t timeout);

/* Calls it on this thread, but on another stack where this one is nearly used up. */
void thread_call_with_stack(void (*function)(void));

struct caller_state {
    int error;
    int cancel_state;
};

static inline struct caller_state save_caller_state(void)
{
    struct caller_state state = {.error = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state.cancel_state);
    return state;
}

static inline void restore_caller_state(const struct caller_state *state)
{
    pthread_setcancelstate(state->cancel_state, NULL);
    errno = state->error;
}

/* Until the end of the block the thread cannot be cancelled, and then it has its errno back. */
#define KEEP_CALLER_STATE()                                                                  \
    __attribute__((cleanup(restore_caller_state), unused)) const struct caller_state saved = \
        save_caller_state()
