/* Modules. The kernel is always the one in sim.h, but the PTX says how much memory it takes. */
#include <string.h>

#include "state.h"

enum {
    RESIDENT_THREADS = 1 << 16
};

/* The length of the first array that is declared in a state space. */
static size_t declared(const char *ptx, const char *space)
{
    const char *declaration = strstr(ptx, space);
    return declaration ? strtoull(strchr(declaration, '[') + 1, NULL, 10) : 0;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER();
    CUcontext context;
    CUdeviceptr globals;
    TRY(context_get(&context));
    size_t size = declared(image, ".global .align");
    *module = (CUmodule)image;
    return size ? memory_take(context_owner(context), &globals, size, MEMORY_DEVICE) : CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    ENTER();
    *function = (CUfunction)module;
    return CUDA_SUCCESS;
}

/* Any parameters that the PTX declares after the first are pointers, which the kernel ignores. */
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    ENTER();
    const char *ptx = (const char *)function;
    for (size_t i = 0; i < index && ptx; i++)
        ptx = strstr(ptx, ", .param") ? strstr(ptx, ", .param") + 1 : NULL;
    REQUIRE(ptx, CUDA_ERROR_INVALID_VALUE);
    *size = index ? sizeof(CUdeviceptr) : sizeof(struct fill_arguments);
    *offset = index ? sizeof(struct fill_arguments) + (index - 1) * *size : 0;
    return CUDA_SUCCESS;
}

/* The whole PTX, of which the name is a part. */
CUresult cuFuncGetName(const char **name, CUfunction function)
{
    ENTER();
    *name = (const char *)function;
    return CUDA_SUCCESS;
}

CUresult kernel_grow_local_memory(CUfunction function, CUcontext context)
{
    CUdeviceptr added;
    size_t needed = declared((const char *)function, ".local .align") * RESIDENT_THREADS;
    if (needed > context->local_memory) {
        TRY(memory_take(context, &added, needed - context->local_memory, MEMORY_DEVICE));
        context->local_memory = needed;
    }
    return CUDA_SUCCESS;
}
