/* The frameworks that keep memory of their own, and all that gpupool assumes of each. */
#pragma once

#include <stdbool.h>

/* A set of them has the bit 1 << number for each. */
enum framework {
    FRAMEWORK_NONE,
    FRAMEWORK_PYTORCH,
    FRAMEWORK_CUPY,
    FRAMEWORK_JAX,
    FRAMEWORK_NUMBA,
    FRAMEWORKS
};

struct framework_traits {
    const char *name;

    /* How its calls are told: by parts of the calling library's path, or of the Python file's. */
    const char *libraries[4];
    const char *python_file;

    /* The library that it cuts its tensors from. It reports each tensor, and each final failure. */
    const char *tensor_allocator[3];

    /*
     * Python that makes device %d current, and gives the function that empties the cache; or NULL.
     * Its names are looked up in sys.modules, so nothing is imported.
     */
    const char *flush;

    /* Parts of the names of its kernels that go through their arguments once; see residency.h. */
    const char *optimizer_kernels[3];
    const char *streaming_kernels[5];

    /* What it does when it is refused. */
    enum {
        RETRIES_NEVER,
        RETRIES_ONCE,         /* frees what it can, and asks again on the same thread */
        RETRIES_IF_POOL_IS_ON /* which cannot be seen, so gpupool empties its cache in its place */
    } retries;

    /* Whether what it takes is mostly a cache, which gpupool cannot see into. */
    bool hides_cache;

    /* Whether its own captures use memory that is apart from that cache. */
    bool has_pools_for_graphs;
};

extern const struct framework_traits framework_table[FRAMEWORKS];

static inline const char *framework_name(enum framework framework)
{
    return framework_table[framework].name;
}

/* These give FRAMEWORK_NONE for any other, and for NULL. */
enum framework framework_named(const char *name);
enum framework framework_of_library(const char *path);
enum framework framework_of_python_file(const char *path);

bool framework_is_tensor_allocator(const char *library_path);
