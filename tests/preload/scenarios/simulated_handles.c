/* What only the simulated driver can show of the program's own handles. */
#include <stdlib.h>

#include "buffers.h"
#include "driver/checked_calls.h"

static unsigned long slow_calls(void)
{
    return sim_calls("cuMemCreate") + sim_calls("cuMemAddressReserve") + sim_calls("cuMemMap") +
           sim_calls("cuMemUnmap") + sim_calls("cuMemRelease") + sim_calls("cuMemAddressFree") +
           sim_calls("cuMemSetAccess");
}

SCENARIO(a_buffer_that_is_taken_again_keeps_its_mapping_too, POOLED_ONLY)
{
    keep_the_cache();
    cycle_buffer(4 * MIB);
    cycle_buffer(64 * MIB);
    unsigned long before = slow_calls();
    struct buffer small = take_buffer(4 * MIB);
    struct buffer large = take_buffer(64 * MIB);
    give_back_buffer(small);
    give_back_buffer(large);
    EXPECT(slow_calls(), before);
}

static void expect_it_to_go_back(struct buffer buffer)
{
    size_t before = sim_free_bytes(0);
    give_back_buffer(buffer);
    EXPECT(sim_free_bytes(0), before + buffer.size);
}

SCENARIO(a_handle_that_was_opened_to_a_peer_is_not_cached, POOLED_ONLY)
{
    CUmemAccessDesc for_peer = read_write;
    for_peer.location.id = 1;
    setenv("SIM_DEVICES", "2", 1);
    keep_the_cache();
    cycle_buffer(4 * MIB);
    struct buffer buffer = take_buffer(4 * MIB);
    OK(CU(cuMemSetAccess)(buffer.address, buffer.size, &for_peer, 1));
    expect_it_to_go_back(buffer);
}

SCENARIO(a_handle_that_was_bound_or_given_to_a_network_card_is_not_cached, POOLED_ONLY)
{
    enum {
        BY_HANDLE,
        BY_ADDRESS
    };
    const struct {
        const char *symbol;
        int how;
        size_t position; /* of that argument; a size follows an address */
    } calls[] = {{"cuMulticastBindMem", BY_HANDLE, 2},
                 {"cuMulticastBindMem_v2", BY_HANDLE, 3},
                 {"cuMulticastBindAddr", BY_ADDRESS, 2},
                 {"cuMulticastBindAddr_v2", BY_ADDRESS, 3},
                 {"cuLogicalEndpointBindMem", BY_HANDLE, 3},
                 {"cuLogicalEndpointBindAddr", BY_ADDRESS, 3},
                 {"cuMemGetHandleForAddressRange", BY_ADDRESS, 1}};
    keep_the_cache();
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        uintptr_t given[5] = {0};
        forwarded_function *call =
            (forwarded_function *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), calls[i].symbol);
        if (!call) /* an older driver */
            continue;
        cycle_buffer(4 * MIB);
        struct buffer buffer = take_buffer(4 * MIB);
        given[calls[i].position] = calls[i].how == BY_HANDLE ? buffer.handle : buffer.address;
        given[calls[i].position + 1] = buffer.size;
        OK(call(given[0], given[1], given[2], given[3], given[4], 0, 0, 0, 0, 0, 0));
        expect_it_to_go_back(buffer);
    }
}

SCENARIO(a_handle_that_was_released_and_retained_again_is_not_leaked, POOLED_ONLY)
{
    keep_the_cache();
    setenv("GPUPOOL_MAX_CACHED", "0", 1);
    OK(cudaFree(NULL));
    struct buffer buffer = take_buffer(4 * MIB);
    OK(CU(cuMemRelease)(buffer.handle));
    OK(CU(cuMemRetainAllocationHandle)(&buffer.handle, (void *)buffer.address));
    expect_it_to_go_back(buffer);
}

SCENARIO(a_handle_whose_mapping_was_passed_to_a_free_is_not_cached, POOLED_ONLY)
{
    keep_the_cache();
    cycle_buffer(4 * MIB);
    struct buffer buffer = take_buffer(4 * MIB);
    CU(cuMemFree_v2)(buffer.address);
    expect_it_to_go_back(buffer);
}

SCENARIO(handles_are_not_cached_in_the_headroom, POOLED_ONLY)
{
    setenv("GPUPOOL_HEADROOM", "90%", 1);
    setenv("GPUPOOL_IDLE_RELEASE", "never", 1);
    cycle_buffer(GIB);
    expect_it_to_go_back(take_buffer(GIB));
}
