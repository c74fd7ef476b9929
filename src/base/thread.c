#include "base/thread.h"

#include <stdlib.h>
#include <ucontext.h>

#include "base/clock.h"
#include "base/size.h"

void thread_block_signals(sigset_t *before)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, before);
}

bool thread_start(void *(*run)(void *argument), void *argument)
{
    sigset_t before;
    pthread_t thread;
    thread_block_signals(&before);
    bool started = pthread_create(&thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started && pthread_detach(thread) == 0;
}

bool thread_lock_within_a_second(struct lock *lock)
{
    uint64_t deadline = clock_now() + SECOND;
    while (!lock_try(lock)) {
        if (clock_now() > deadline)
            return false;
        clock_sleep(10 * MICROSECOND);
    }
    return true;
}

bool thread_take_flag(atomic_bool *flag, uint64_t timeout)
{
    uint64_t deadline = clock_now() + timeout;
    while (atomic_exchange(flag, true)) {
        if (clock_now() > deadline)
            return false;
        clock_sleep(100 * MICROSECOND);
    }
    return true;
}

static size_t stack_left(void)
{
    pthread_attr_t attributes;
    void *lowest = NULL;
    size_t size = 0;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0)
        return SIZE_MAX;
    pthread_attr_getstack(&attributes, &lowest, &size);
    pthread_attr_destroy(&attributes);
    return (uintptr_t)__builtin_frame_address(0) - (uintptr_t)lowest;
}

/* Not another thread: the caller may hold the loader's lock. */
void thread_call_with_stack(void (*function)(void))
{
    struct spare {
        char stack[MIB];
        ucontext_t caller;
        ucontext_t callee;
    } *volatile spare = stack_left() < 128 * KIB ? malloc(sizeof *spare) : NULL;
    if (spare && getcontext(&spare->callee) == 0) {
        spare->callee.uc_stack = (stack_t){.ss_sp = spare->stack, .ss_size = sizeof spare->stack};
        spare->callee.uc_link = &spare->caller;
        makecontext(&spare->callee, function, 0);
        swapcontext(&spare->caller, &spare->callee);
    } else {
        function();
    }
    free(spare);
}
