/* Starts to fetch memory that is about to be changed. */
#pragma once

/* Null is left out, because an unmapped address costs a walk of the page tables every time. */
static inline void prefetch(const void *address)
{
    if (address)
        __builtin_prefetch(address, 1);
}
