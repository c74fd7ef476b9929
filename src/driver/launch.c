#include "driver/launch.h"

#include <string.h>

#include "base/hash.h"
#include "driver/driver.h"

enum {
    REMEMBERED_BITS = 10,
    MOST_PARAMETERS = (1 << 14) - 1
};

/*
 * The driver takes 1.5 us to refuse a question, and next to no time to answer one. So this keeps
 * what only a refusal can tell. It is a hint: a handle can pass to another kernel once its module
 * has been unloaded, so the sizes are asked for each time.
 */
struct signature {
    uint64_t function : 49;
    uint64_t is_kernel : 1; /* a launch takes a CUkernel in place of a function too */
    uint64_t parameters : 14;
};

static _Atomic struct signature signatures[1 << REMEMBERED_BITS];

/* 0 past the last. */
static size_t size_of_parameter(CUfunction function, bool is_kernel, size_t index)
{
    size_t offset = 0;
    size_t size = 0;
    CUresult result = is_kernel
                          ? DRIVER(cuKernelGetParamInfo, (CUkernel)function, index, &offset, &size)
                          : DRIVER(cuFuncGetParamInfo, function, index, &offset, &size);
    return result == CUDA_SUCCESS ? size : 0;
}

static struct signature signature_of(CUfunction function)
{
    size_t slot = hash_mix((uintptr_t)function) >> (64 - REMEMBERED_BITS);
    struct signature known = atomic_load_explicit(&signatures[slot], memory_order_relaxed);
    if (known.function == (uintptr_t)function)
        return known;
    known = (struct signature){(uintptr_t)function, size_of_parameter(function, true, 0) > 0, 0};
    while (known.parameters < MOST_PARAMETERS &&
           size_of_parameter(function, known.is_kernel, known.parameters) > 0)
        known.parameters++;
    atomic_store_explicit(&signatures[slot], known, memory_order_relaxed);
    return known;
}

static void visit_bytes(const char *bytes, size_t size, void (*visit)(uint64_t, void *), void *data)
{
    for (uint64_t word; bytes && size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        visit(word, data);
    }
}

static const void *extra_value(void *const *extra, const void *key)
{
    for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2)
        if (*extra == key)
            return extra[1];
    return NULL;
}

void launch_visit_words(const struct launch *launch, void (*visit)(uint64_t word, void *data),
                        void *data)
{
    const size_t *packed_size = extra_value(launch->extra, CU_LAUNCH_PARAM_BUFFER_SIZE);
    if (packed_size)
        visit_bytes(extra_value(launch->extra, CU_LAUNCH_PARAM_BUFFER_POINTER), *packed_size, visit,
                    data);
    struct signature signature = signature_of(launch->function);
    for (size_t i = 0; launch->parameters && i < signature.parameters; i++) {
        size_t size = size_of_parameter(launch->function, signature.is_kernel, i);
        if (size == 0)
            return;
        visit_bytes(launch->parameters[i], size, visit, data);
    }
}

const char *launch_kernel_name(const struct launch *launch)
{
    const char *name = NULL;
    bool is_kernel = signature_of(launch->function).is_kernel;
    CUresult result = is_kernel ? DRIVER(cuKernelGetName, &name, (CUkernel)launch->function)
                                : DRIVER(cuFuncGetName, &name, launch->function);
    return result == CUDA_SUCCESS && name ? name : "";
}
