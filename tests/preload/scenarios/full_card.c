/* Running out of memory, and not running out because of the cache. */
#include <stdlib.h>

#include "allocators.h"
#include "partner.h"

SCENARIO(a_rescued_allocation_leaves_no_error_and_hides_none, BARE_AND_POOLED)
{
    keep_the_cache();
    size_t tenth = free_on_card() / 10;
    free_block(allocate(6 * tenth));
    free_block(allocate(7 * tenth));
    OK(cudaGetLastError());

    EXPECT(cudaFree(&tenth), cudaErrorInvalidValue);
    allocate(8 * tenth);
    EXPECT(cudaGetLastError(), cudaErrorInvalidValue);
}

SCENARIO(a_small_survivor_does_not_strand_a_huge_segment, BARE_AND_POOLED)
{
    keep_the_cache();
    size_t tenth = free_on_card() / 10;
    free_block(allocate(6 * tenth));
    allocate(100);
    allocate(2 * MIB);
    allocate(9 * tenth);
}

SCENARIO(another_contexts_cache_is_released_before_a_failure, BARE_AND_POOLED)
{
    keep_the_cache();
    OK(cudaFree(NULL));
    CUcontext primary = current_context();
    CUcontext other = new_context();
    size_t tenth = free_on_card() / 10;
    free_block(allocate(7 * tenth));
    OK(CU(cuCtxSetCurrent)(primary));
    allocate(7 * tenth);
    OK(CU(cuCtxDestroy_v2)(other));
}

static void free_after_a_while(void *block)
{
    fill_slowly(load_kernels(), NULL, NULL, 0);
    OK(cudaDeviceSynchronize());
    free_block(block);
}

SCENARIO(a_failing_allocation_waits_for_another_threads_free, POOLED_ONLY)
{
    setenv("GPUPOOL_LIMIT", "100M", 1);
    setenv("GPUPOOL_OOM_WAIT", "20s", 1);
    pthread_t thread = start_thread(free_after_a_while, allocate(60 * MIB));
    allocate(70 * MIB);
    OK(pthread_join(thread, NULL));
}

SCENARIO(every_other_allocator_waits_too, POOLED_ONLY)
{
    setenv("GPUPOOL_LIMIT", "100M", 1);
    setenv("GPUPOOL_OOM_WAIT", "20s", 1);
    for (enum allocator allocator = 0; allocator < ALLOCATORS; allocator++) {
        union memory memory;
        pthread_t thread = start_thread(free_after_a_while, allocate(60 * MIB));
        OK(take(allocator, &memory));
        OK(pthread_join(thread, NULL));
        OK(give_back(allocator, memory));
    }
}

SCENARIO(freed_memory_counts_as_free, BARE_AND_POOLED)
{
    keep_the_cache();
    cudaStream_t stream = new_stream();
    size_t tenth = free_on_card() / 10;
    void *block = allocate(5 * tenth);
    EXPECT(free_on_card() < 6 * tenth, true);
    free_block(block);
    EXPECT(free_on_card() > 9 * tenth, true);
    OK(cudaFreeAsync(allocate(5 * tenth), stream));
    OK(cudaStreamSynchronize(stream));
    EXPECT(free_on_card() > 9 * tenth, true);
    allocate(free_on_card() / 10 * 9);
}

SCENARIO(other_allocators_get_freed_memory, BARE_AND_POOLED)
{
    keep_the_cache();
    for (enum allocator allocator = 0; allocator < ALLOCATORS; allocator++) {
        union memory memory;
        cache_all_but(TAKEN / 2);
        if (allocator != MANAGED)
            OK(take(allocator, &memory));
    }
}

/* It would not fail on a full card, but move to and from the host on every use. */
SCENARIO(managed_memory_finds_room_on_the_card, BARE_AND_POOLED)
{
    union memory memory;
    keep_the_cache();
    struct partner watcher = partner_start(WITHOUT_GPUPOOL);
    cache_all_but(TAKEN / 2);
    /* Too much managed memory can hang a card, so the first request is one that takes none. */
    EXPECT(CU(cuMemAllocManaged)(&memory.address, TAKEN, 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT(partner_free_on_card(watcher) > TAKEN, true);
    OK(take(MANAGED, &memory));
    partner_finish(watcher);
}

SCENARIO(a_new_context_gets_freed_memory, BARE_AND_POOLED)
{
    setenv("SIM_CONTEXT_MIB", "300", 1);
    keep_the_cache();
    cache_all_but(32 * MIB);
    new_context();
}

#define PTX_HEAD ".version 7.0\n.target sm_50\n.address_size 64\n"

SCENARIO(a_module_with_large_globals_gets_freed_memory, BARE_AND_POOLED)
{
    CUmodule module;
    keep_the_cache();
    cache_all_but(32 * MIB);
    OK(CU(cuModuleLoadData)(&module, PTX_HEAD ".visible .global .align 8 .b8 table[134217728];\n"));
}

static const char deep_stack_ptx[] =
    PTX_HEAD ".visible .entry deep(.param .align 8 .b8 arguments[32])\n"
             "{\n"
             "    .local .align 8 .b8 scratch[8192];\n"
             "    .reg .u64 at, base;\n"
             "    .reg .pred never;\n"
             "    ld.param.u64 at, [arguments];\n"
             "    mov.u64 base, scratch;\n"
             "    add.u64 at, at, base;\n"
             "    st.local.u64 [base], at;\n"
             "    ld.local.u64 at, [at];\n"
             "    setp.eq.u64 never, at, 1;\n"
             "    @never trap;\n"
             "}\n";

SCENARIO(a_launch_that_grows_local_memory_gets_freed_memory, BARE_AND_POOLED)
{
    CUmodule module;
    CUfunction deep;
    struct fill_arguments nothing = {0};
    keep_the_cache();
    OK(cudaFree(NULL));
    OK(CU(cuModuleLoadData)(&module, deep_stack_ptx));
    OK(CU(cuModuleGetFunction)(&deep, module, "deep"));
    cache_all_but(32 * MIB);
    size_t before = free_on_card();
    OK(CU(cuLaunchKernel)(deep, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&nothing}, NULL));
    OK(cudaDeviceSynchronize());
    EXPECT(free_on_card() < before - 32 * MIB, true);
}
