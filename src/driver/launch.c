#include "driver/launch.h"

#include <string.h>

#include "driver/driver.h"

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

/*
 * A launch takes a CUkernel in place of a function too. The sizes are asked for each time, since a
 * handle can pass to another kernel once its module has been unloaded.
 */
void launch_visit_words(const struct launch *launch, void (*visit)(uint64_t word, void *data),
                        void *data)
{
    const size_t *packed_size = extra_value(launch->extra, CU_LAUNCH_PARAM_BUFFER_SIZE);
    if (packed_size)
        visit_bytes(extra_value(launch->extra, CU_LAUNCH_PARAM_BUFFER_POINTER), *packed_size, visit,
                    data);
    if (!launch->parameters || !launch->function)
        return;
    size_t offset = 0;
    size_t size = 0;
    CUkernel kernel = (CUkernel)launch->function;
    bool is_kernel = DRIVER(cuKernelGetParamInfo, kernel, 0, &offset, &size) == CUDA_SUCCESS;
    for (size_t i = 0; (is_kernel ? DRIVER(cuKernelGetParamInfo, kernel, i, &offset, &size)
                                  : DRIVER(cuFuncGetParamInfo, launch->function, i, &offset,
                                           &size)) == CUDA_SUCCESS;
         i++)
        visit_bytes(launch->parameters[i], size, visit, data);
}

const char *launch_kernel_name(const struct launch *launch)
{
    const char *name = NULL;
    if (DRIVER(cuKernelGetName, &name, (CUkernel)launch->function) != CUDA_SUCCESS)
        DRIVER(cuFuncGetName, &name, launch->function);
    return name ? name : "";
}
