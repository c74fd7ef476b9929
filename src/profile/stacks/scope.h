/* The names that a thread has given to its work, one inside another. */
#pragma once

#include <stdbool.h>

enum {
    SCOPE_LONGEST_PATH = 511
};

enum scope_outcome {
    SCOPE_PUSHED,
    SCOPE_TOO_LONG,
    SCOPE_NO_HOST_MEMORY
};

/* The name is not empty. */
enum scope_outcome scope_push(const char *name);

/* False where the thread is in none. */
bool scope_pop(void);

/* "train/forward", or empty. It lasts until the thread's next push or pop. */
const char *scope_path(void);
