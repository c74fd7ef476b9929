/* Scenarios for parts of CUDA that the simulated driver lacks. */
#include <stdio.h>
#include <stdlib.h>

#include "../preload/scenarios/bounds.h"
#include "../preload/scenarios/scenario.h"

static cudaError_t make_texture(struct cudaResourceDesc resource)
{
    cudaTextureObject_t texture;
    const struct cudaTextureDesc sampling = {0};
    return cudaCreateTextureObject(&texture, &resource, &sampling, NULL);
}

SCENARIO(textures_take_odd_sized_and_pitched_blocks, BARE_AND_POOLED)
{
    const struct cudaChannelFormatDesc bytes = {.x = 8, .f = cudaChannelFormatKindUnsigned};
    free_block(allocate(64 * MIB));
    for (size_t width = 3; width < 4000; width = width * 3 + 2) {
        size_t size = width * width;
        OK(make_texture((struct cudaResourceDesc){cudaResourceTypeLinear,
                                                  .res.linear = {allocate(size), bytes, size}}));
        void *block;
        size_t pitch;
        OK(cudaMallocPitch(&block, &pitch, width, width));
        OK(make_texture((struct cudaResourceDesc){
            cudaResourceTypePitch2D, .res.pitch2D = {block, bytes, width, width, pitch}}));
    }
}

SCENARIO(the_limit_is_the_total_in_the_device_properties, POOLED_ONLY)
{
    struct cudaDeviceProp properties;
    setenv("GPUPOOL_LIMIT", "100M", 1);
    OK(cudaGetDeviceProperties(&properties, 0));
    EXPECT(properties.totalGlobalMem, 100 * MIB);
    allocate(100);
}

SCENARIO(a_graphs_allocations_get_freed_memory, BARE_AND_POOLED | WHOLE_CARD)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    void *block;
    keep_the_cache();
    cudaStream_t stream = new_stream();
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMallocAsync(&block, 256 * MIB, stream));
    OK(cudaMemsetAsync(block, 0x55, 256 * MIB, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    cache_all_but(32 * MIB);
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaStreamSynchronize(stream));
    expect_filled(block, 0x55555555);
}

SCENARIO(a_larger_stack_or_heap_gets_freed_memory, BARE_AND_POOLED | WHOLE_CARD)
{
    keep_the_cache();
    cache_all_but(32 * MIB);
    OK(cudaDeviceSetLimit(cudaLimitStackSize, 8 * KIB));
    cache_all_but(32 * MIB);
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 256 * MIB));
    OK(cudaGetLastError());
}

static void print_traits(const char *kind, void *block)
{
    const CUpointer_attribute traits[] = {
        CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE,
        CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
    struct cudaPointerAttributes seen = {0};
    cudaError_t error = cudaPointerGetAttributes(&seen, block);
    printf("%s: %d, type %d, device %d, on the device %d, on the host %d;", kind, error, seen.type,
           seen.device, seen.devicePointer == block, seen.hostPointer == block);
    for (size_t i = 0; i < sizeof traits / sizeof *traits; i++) {
        unsigned long long value = 0;
        CUresult result = CU(cuPointerGetAttribute)(&value, traits[i], (CUdeviceptr)block);
        printf(" %d/%llu", result, value);
    }
    printf("\n");
}

SCENARIO(traits_that_depend_on_the_card, COMPARED)
{
    free_block(allocate(16 * MIB));
    allocate(3 * MIB);
    void *on_device = allocate(3 * MIB);
    void *pinned = allocate_pinned(3 * MIB, 0);
    print_traits("device", on_device);
    print_traits("pinned", pinned);
    free_block(on_device);
    OK(cudaFreeHost(pinned));
    print_traits("freed device", on_device);
    print_traits("freed pinned", pinned);
}

SCENARIO(the_driver_keeps_every_variants_bounds_in_the_same_way, BARE_AND_POOLED)
{
    expect_every_variant_to_keep_its_bounds();
}
