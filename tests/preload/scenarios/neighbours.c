/* Two processes that take turns with most of one card. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "partner.h"

/* Starts a neighbour that has used most of the card and freed it. Gives that size. */
static size_t start_sleeping_trainer(struct partner *trainer)
{
    keep_the_cache();
    allocate(100);
    *trainer = partner_start(LIKE_THE_SCENARIO);
    size_t most = free_on_card() / 10 * 7;
    OK(partner_allocate(*trainer, most));
    OK(partner_free(*trainer));
    return most;
}

SCENARIO(preloaded_neighbours_get_freed_memory_at_once, BARE_AND_POOLED)
{
    struct partner trainer;
    size_t most = start_sleeping_trainer(&trainer);
    for (int turn = 0; turn < 3; turn++) {
        EXPECT(free_on_card() > most, true);
        void *block = allocate(most);
        EXPECT(partner_allocate(trainer, most), cudaErrorMemoryAllocation);
        free_block(block);
        OK(partner_allocate(trainer, most));
        OK(partner_free(trainer));
    }
    partner_finish(trainer);
}

SCENARIO(a_neighbours_cache_serves_other_allocators_too, BARE_AND_POOLED)
{
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
    CUmemGenericAllocationHandle handle;
    struct partner trainer;
    size_t most = start_sleeping_trainer(&trainer);
    OK(CU(cuMemCreate)(&handle, size_round_up(most, 2 * MIB), &properties, 0));
    partner_finish(trainer);
}

SCENARIO(a_pinned_request_that_no_host_could_serve_leaves_a_neighbour_its_cache, POOLED_ONLY)
{
    void *block;
    struct partner trainer;
    size_t most = start_sleeping_trainer(&trainer);
    struct partner onlooker = partner_start(WITHOUT_GPUPOOL);
    EXPECT(CU(cuMemAllocHost_v2)(&block, SIZE_MAX), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(partner_free_on_card(onlooker) < most, true);
    partner_finish(onlooker);
    partner_finish(trainer);
}

SCENARIO(a_new_process_can_start_on_a_card_full_of_cache, BARE_AND_POOLED)
{
    setenv("SIM_CONTEXT_MIB", "300", 1);
    keep_the_cache();
    cache_all_but(96 * MIB);
    partner_finish(partner_start(LIKE_THE_SCENARIO));
}

SCENARIO(a_plain_neighbour_gets_freed_memory_after_the_idle_time, BARE_AND_POOLED)
{
    cache_one_offs();
    struct partner server = partner_start(WITHOUT_GPUPOOL);
    size_t most = free_on_card() / 10 * 7;
    free_block(allocate(most));
    EVENTUALLY(partner_allocate(server, most) == cudaSuccess);
    partner_finish(server);
}

SCENARIO(a_killed_neighbour_is_not_counted_on, BARE_AND_POOLED)
{
    struct partner trainer;
    size_t most = start_sleeping_trainer(&trainer);
    OK(kill(trainer.pid, SIGKILL));
    EXPECT(waitpid(trainer.pid, NULL, 0), trainer.pid);
    void *block;
    EVENTUALLY(cudaMalloc(&block, most) == cudaSuccess);
    EXPECT(free_on_card() < most, true);
}

SCENARIO(a_stopped_neighbour_costs_a_failure_and_not_a_hang, POOLED_ONLY)
{
    struct partner trainer;
    void *block;
    size_t most = start_sleeping_trainer(&trainer);
    OK(kill(trainer.pid, SIGSTOP));
    EXPECT(waitpid(trainer.pid, NULL, WUNTRACED), trainer.pid);
    EXPECT(cudaMalloc(&block, most), cudaErrorMemoryAllocation);
    EXPECT(free_on_card() < most, true);
    OK(kill(trainer.pid, SIGCONT));
    EVENTUALLY(cudaMalloc(&block, most) == cudaSuccess);
    partner_finish(trainer);
}

SCENARIO(a_neighbour_in_an_endless_kernel_is_not_made_to_wait, POOLED_ONLY)
{
    struct partner trainer;
    void *block;
    size_t most = start_sleeping_trainer(&trainer);
    OK(partner_launch_endless_kernel(trainer));
    EXPECT(cudaMalloc(&block, most), cudaErrorMemoryAllocation);
    OK(partner_allocate(trainer, 100));
    OK(partner_end_kernel(trainer));
    allocate(most);
    partner_finish(trainer);
}

/* A kernel, such as a collective, may end only once a later launch has got through. */
SCENARIO(launches_go_on_beside_an_endless_kernel_after_a_neighbour_has_asked, POOLED_ONLY)
{
    keep_the_cache();
    struct partner server = partner_start(LIKE_THE_SCENARIO);
    struct kernels kernels = load_kernels();
    cudaStream_t stuck = new_stream();
    cudaStream_t moving = new_stream();
    size_t most = free_on_card() / 10 * 7;
    free_block(allocate(most));
    fill_behind_gate(kernels, stuck, NULL, 0);
    EXPECT(partner_allocate(server, most), cudaErrorMemoryAllocation);
    for (int launch = 0; launch < 20; launch++)
        fill_after(kernels, moving, NULL, 0, 0);
    EXPECT(cudaStreamQuery(stuck), cudaErrorNotReady);
    open_gate(kernels);
    EVENTUALLY(partner_allocate(server, most) == cudaSuccess);
    partner_finish(server);
}

/* For drivers before 12.5, where only a wait could tell whether the context is idle. */
SCENARIO(a_holder_that_cannot_see_its_queue_declines, HELPER)
{
    keep_the_cache();
    struct partner server = partner_start(LIKE_THE_SCENARIO);
    struct kernels kernels = load_kernels();
    void *small = allocate(100);
    size_t most = free_on_card() / 10 * 7;
    free_block(allocate(most));
    fill_behind_gate(kernels, new_stream(), NULL, 0);
    EXPECT(partner_allocate(server, most), cudaErrorMemoryAllocation);
    fill_after(kernels, new_stream(), NULL, 0, 0);
    open_gate(kernels);
    /* A free has waited for all work, so the context is known to be idle. */
    free_block(small);
    OK(partner_allocate(server, most));
    partner_finish(server);
}

static _Atomic bool asked_enough;

static void keep_the_device_busy(void *unused)
{
    struct kernels kernels = load_kernels();
    cudaStream_t streams[] = {new_stream(), new_stream()};
    for (size_t turn = 0; !asked_enough; turn++) {
        fill_after(kernels, streams[turn % 2], NULL, 0, 4000 + turn % 2 * 1000);
        OK(cudaStreamSynchronize(streams[(turn + 1) % 2]));
    }
}

SCENARIO(a_neighbour_that_is_never_idle_still_gives_up_its_cache, BARE_AND_POOLED)
{
    keep_the_cache();
    struct partner server = partner_start(LIKE_THE_SCENARIO);
    size_t most = free_on_card() / 10 * 7;
    free_block(allocate(most));
    pthread_t trainer = start_thread(keep_the_device_busy, NULL);
    clock_sleep(200 * MILLISECOND);
    OK(partner_allocate(server, most));
    asked_enough = true;
    OK(pthread_join(trainer, NULL));
    partner_finish(server);
}
