/* Hints to the compiler and the processor. */
#pragma once

/* Becomes one function with all that it calls, in whatever file, down to each SLOW_PATH. */
#define FAST_PATH __attribute__((flatten))
#define SLOW_PATH __attribute__((noinline))

/* The fast path of a mode that is off by default, so it stays out of its callers. */
#define SEPARATE_FAST_PATH __attribute__((flatten, noinline))

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* gpupool is loaded with the program, so its thread-local variables need no look-up. */
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* Null is left out, because an unmapped address costs a walk of the page tables every time. */
static inline void prefetch(const void *address)
{
    if (address)
        __builtin_prefetch(address, 1);
}
