#include "host_allocator.h"

#include <stdbool.h>
#include <stddef.h>

struct host_allocator host_allocator;

void *real_malloc(size_t size) __asm__("__real_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__real_calloc");
void real_free(void *pointer) __asm__("__real_free");
void *wrapped_malloc(size_t size) __asm__("__wrap_malloc");
void *wrapped_calloc(size_t count, size_t size) __asm__("__wrap_calloc");
void wrapped_free(void *pointer) __asm__("__wrap_free");

static bool admit(void)
{
    long call = host_allocator.calls++;
    bool fails = call >= host_allocator.fail_from && call < host_allocator.fail_until;
    host_allocator.unfreed += !fails;
    return !fails;
}

void *wrapped_malloc(size_t size)
{
    return admit() ? real_malloc(size) : NULL;
}

void *wrapped_calloc(size_t count, size_t size)
{
    return admit() ? real_calloc(count, size) : NULL;
}

void wrapped_free(void *pointer)
{
    host_allocator.unfreed -= pointer != NULL;
    real_free(pointer);
}
