#include "profile/verdict/framework.h"

#include "base/text.h"

const struct framework_traits framework_table[FRAMEWORKS] = {
    [FRAMEWORK_PYTORCH] =
        {"PyTorch", .libraries = {"libc10_cuda.", "libc10_cuda-", "libtorch_cuda."},
         .tensor_allocator = {"libc10_cuda.", "libc10_cuda-"}, .retries = RETRIES_ONCE,
         /* The function behind empty_cache(), which has no bytecode at which to lose the GIL. */
         .flush = "torch.cuda.is_initialized() and (torch.cuda.set_device(%d) or "
                  "getattr(torch._C, '_cuda_emptyCache', torch.cuda.empty_cache))",
         .optimizer_kernels = {"FusedOptimizer", "FusedSgd"},
         .streaming_kernels = {"elementwise_kernel", "multi_tensor_apply", "reduce_kernel",
                               "gather_kernel"},
         .has_pools_for_graphs = true},
    [FRAMEWORK_CUPY] =
        {"CuPy", .libraries = {"/cupy_backends/"}, .hides_cache = true,
         .retries = RETRIES_IF_POOL_IS_ON,
         .flush =
             "(cupy.cuda.Device(%d).use(), cupy.get_default_memory_pool().free_all_blocks)[1]"},
    [FRAMEWORK_JAX] = {"JAX", .libraries = {"/jax_plugins/", "/jaxlib/"}, .hides_cache = true},
    /* It puts frees off, and calls the driver through bindings that others use too. */
    [FRAMEWORK_NUMBA] = {"Numba", .python_file = "/numba/cuda/cudadrv/", .retries = RETRIES_ONCE},
};

enum framework framework_named(const char *name)
{
    enum framework found = name ? FRAMEWORKS - 1 : FRAMEWORK_NONE;
    while (found && strcmp(name, framework_name(found)) != 0)
        found--;
    return found;
}

enum framework framework_of_library(const char *path)
{
    enum framework found = FRAMEWORKS - 1;
    while (found && !text_holds_any(path, framework_table[found].libraries))
        found--;
    return found;
}

enum framework framework_of_python_file(const char *path)
{
    enum framework found = FRAMEWORKS - 1;
    while (found && !text_holds_any(path, ANY_OF(framework_table[found].python_file)))
        found--;
    return found;
}

bool framework_is_tensor_allocator(const char *library_path)
{
    return text_holds_any(library_path,
                          framework_table[framework_of_library(library_path)].tensor_allocator);
}
