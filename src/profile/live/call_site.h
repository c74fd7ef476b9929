/* Who is allocating, in brief. All its strings last. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "profile/verdict/framework.h"

struct named_frame {
    uint32_t id; /* 0 for none */
    uint32_t line;
    const char *file;
    const char *function;
};

struct call_site {
    const char *library; /* NULL where it is not known */
    enum framework framework;
    uint64_t allocations;     /* that this thread has made before */
    bool is_pytorchs;         /* the library is PyTorch's tensor allocator */
    bool is_backward;         /* in the backward pass, with no line of the user's */
    struct named_frame line;  /* the most telling */
    struct named_frame inner; /* the most telling of those that it called */
    uint64_t step;            /* see python_site.h */
};
