/* What takes a second device, a small host, or a driver that fails on demand. */
#include <stdlib.h>
#include <string.h>

#include "../preload/scenarios/stalled_cut.h"
#include "api.h"

SCENARIO(a_call_on_another_device_leaves_the_current_one, BARE_AND_POOLED)
{
    void *block = NULL;
    int ordinal = 0;
    size_t free_bytes = 0;
    size_t total = 0;
    gpupool_transfer *transfer = NULL;
    allocate(1);
    CUcontext before = current_context();
    OK(gpupool_alloc(&block, 100 * MIB, 1, 0));
    OK(CU(cuPointerGetAttribute)(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                 (CUdeviceptr)block));
    EXPECT(ordinal, 1);
    OK(gpupool_memory_info(1, &free_bytes, &total));
    EXPECT(total - free_bytes, 100 * MIB);
    expect_refusal(8 * GIB, 1, 0, GPUPOOL_OUT_OF_MEMORY, "8 GiB on device 1");
    OK(gpupool_transfer_create(&transfer, 1, 0));
    OK(gpupool_transfer_copy(transfer, GPUPOOL_ON_DEVICE, block, allocate(KIB), KIB));
    OK(gpupool_transfer_mark_compute(transfer, NULL));
    OK(gpupool_transfer_destroy(transfer));
    OK(gpupool_free(block));
    OK(gpupool_trim(1, NULL));
    EXPECT(current_context(), before);
}

SCENARIO(figures_of_an_unused_device_are_zero_and_make_no_context, POOLED_ONLY)
{
    void *block = NULL;
    OK(gpupool_alloc(&block, MIB, 1, 0));
    OK(gpupool_alloc(&block, MIB, 1, 0));
    EXPECT(statistics_of(1).live, 2 * MIB);
    EXPECT(statistics_of(0).live, 0);
    EXPECT(sim_calls("cuDevicePrimaryCtxRetain"), 1);
}

SCENARIO(a_device_that_gives_no_context_is_unusable_until_it_does, BARE_AND_POOLED)
{
    sim_fail("cuDevicePrimaryCtxRetain", 0, 1, CUDA_ERROR_DEVICE_UNAVAILABLE);
    expect_refusal(MIB, 0, 0, GPUPOOL_DEVICE_UNUSABLE, "device 0 is there, but");
    take(MIB, 0);
}

SCENARIO(nothing_waits_where_no_thread_has_anything_to_free, POOLED_ONLY)
{
    setenv("SIM_CONTEXT_MIB", "1024", 1);
    expect_refusal(4 * GIB, 0, GPUPOOL_WAIT, GPUPOOL_OUT_OF_MEMORY, "4 GiB");
    EXPECT(statistics_of(0).retries < 5, true);
}

static const char *asked_call;

static void free_once_the_driver_is_asked_often(void *block)
{
    unsigned long before = sim_calls(asked_call);
    EVENTUALLY(sim_calls(asked_call) > before + 20);
    OK(gpupool_free(block));
}

static void expect_a_wait(size_t size, unsigned flags, const char *call)
{
    asked_call = call;
    pthread_t other = start_thread(free_once_the_driver_is_asked_often, take(size, flags));
    OK(gpupool_free(take(size, flags | GPUPOOL_WAIT)));
    OK(pthread_join(other, NULL));
    OK(gpupool_trim(0, NULL));
}

SCENARIO(a_full_card_and_a_full_host_are_waited_for, BARE_AND_POOLED)
{
    setenv("SIM_HOST_MIB", "100", 1);
    setenv("GPUPOOL_PINNED_MAX_CACHED", "64M", 1);
    const char *mode = getenv("GPUPOOL_MODE");
    expect_a_wait(3 * GIB, 0, mode && strcmp(mode, "fast") == 0 ? "cuMemCreate" : "cuMemAlloc_v2");
    expect_a_wait(60 * MIB, GPUPOOL_PINNED, "cuMemHostAlloc");
    expect_a_wait(80 * MIB, GPUPOOL_PINNED, "cuMemHostAlloc");
    expect_refusal(200 * MIB, 0, GPUPOOL_PINNED, GPUPOOL_OUT_OF_MEMORY,
                   "200 MiB of pinned host memory for device 0");
}

SCENARIO(a_transferer_that_cannot_be_made_leaves_nothing, POOLED_ONLY)
{
    static const struct {
        const char *create;
        const char *destroy;
        unsigned count;
    } kinds[] = {{"cuStreamCreate", "cuStreamDestroy_v2", 2},
                 {"cuEventCreate", "cuEventDestroy_v2", 10}};
    gpupool_transfer *transfer;
    setenv("GPUPOOL_IDLE_RELEASE", "never", 1);
    take(1, 0);
    for (size_t i = 0; i < 2; i++) {
        for (unsigned skip = 0; skip < kinds[i].count; skip++) {
            unsigned long destroyed = sim_calls(kinds[i].destroy);
            sim_fail(kinds[i].create, skip, 1, CUDA_ERROR_UNKNOWN);
            EXPECT(gpupool_transfer_create(&transfer, 0, 0), GPUPOOL_CUDA_ERROR);
            EXPECT(transfer, NULL);
            EXPECT(sim_calls(kinds[i].destroy) - destroyed, skip);
        }
    }
}

SCENARIO(the_last_transferer_takes_the_shared_streams_with_it, POOLED_ONLY)
{
    take(1, 0);
    gpupool_transfer *both[] = {new_transfer(0), new_transfer(0)};
    unsigned long before = sim_calls("cuStreamDestroy_v2");
    for (size_t i = 0; i < 2; i++) {
        OK(gpupool_transfer_destroy(both[i]));
        EXPECT(sim_calls("cuStreamDestroy_v2") - before, 2 * i);
    }
}

SCENARIO(only_a_blocking_wait_sleeps_in_the_driver, POOLED_ONLY)
{
    take(1, 0);
    gpupool_transfer *transfer = new_transfer(0);
    OK(gpupool_transfer_record(transfer, GPUPOOL_TO_HOST));
    OK(gpupool_transfer_wait(transfer, GPUPOOL_TO_HOST, GPUPOOL_SPIN));
    EXPECT(sim_calls("a wait that slept"), 0);
    OK(gpupool_transfer_wait(transfer, GPUPOOL_TO_HOST, GPUPOOL_BLOCK));
    EXPECT(sim_calls("a wait that slept"), 1);
    OK(gpupool_transfer_destroy(transfer));
}

struct copy_to {
    gpupool_transfer *transfer;
    void *block;
};

static void copy_nines(void *data)
{
    static const unsigned nines[FILLED_WORDS] = {[0 ... FILLED_WORDS - 1] = 0x09090909};
    const struct copy_to *copy = data;
    OK(gpupool_transfer_copy(copy->transfer, GPUPOOL_TO_DEVICE, copy->block, nines, sizeof nines));
}

SCENARIO(a_transfer_waits_for_the_cut_of_a_mapped_handle, POOLED_ONLY)
{
    struct stalled_cut cut = stall_a_cut();
    struct copy_to copy = {new_transfer(0), cut.survivors.of[0]};
    unsigned long before = sim_calls("cuMemcpyHtoDAsync_v2");
    pthread_t writer = start_thread(copy_nines, &copy);
    clock_sleep(50 * MILLISECOND);
    EXPECT(sim_calls("cuMemcpyHtoDAsync_v2"), before);
    finish_the_cut(cut);
    OK(pthread_join(writer, NULL));
    OK(gpupool_transfer_destroy(copy.transfer));
    expect_filled(copy.block, 0x09090909);
}

static void resume_after_some_polls(void *unused)
{
    sim_await_stall();
    clock_sleep(50 * MILLISECOND);
    sim_resume();
}

static void free_slowly_once_someone_waits(void *block)
{
    EVENTUALLY(statistics_of(0).retries > 10);
    sim_stall("cuMemFree_v2", SIM_ON_ENTRY);
    pthread_t resumer = start_thread(resume_after_some_polls, NULL);
    OK(gpupool_free(block));
    OK(pthread_join(resumer, NULL));
}

SCENARIO(a_wait_outlasts_the_release_of_the_last_block, POOLED_ONLY)
{
    setenv("GPUPOOL_LIMIT", "100M", 1);
    void *held = take(60 * MIB, GPUPOOL_DEDICATED);
    pthread_t other = start_thread(free_slowly_once_someone_waits, held);
    take(60 * MIB, GPUPOOL_WAIT);
    OK(pthread_join(other, NULL));
}
