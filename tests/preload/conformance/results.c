/* What allocations and frees return, for each kind of memory and each state of the context. */
#include <stdio.h>

#include "../scenarios/scenario.h"

static const char *fate(const void *output)
{
    if (output == (void *)1)
        return "untouched";
    return output ? "set" : "null";
}

SCENARIO(pitches, COMPARED)
{
    const size_t shapes[][2] = {{1, 1},       {511, 3},     {512, 3},        {513, 3},
                                {1000, 1000}, {4097, 2000}, {3 * MIB + 1, 2}};
    free_block(allocate(32 * MIB));
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        void *block;
        size_t pitch = 0;
        size_t size = 0;
        struct cudaPitchedPtr solid;
        OK(cudaMallocPitch(&block, &pitch, shapes[i][0], shapes[i][1]));
        OK(CU(cuMemGetAddressRange_v2)(NULL, &size, (CUdeviceptr)block));
        printf("%zu x %zu: pitch %zu, size %zu, misaligned by %zu", shapes[i][0], shapes[i][1],
               pitch, size, (uintptr_t)block % 512);
        OK(cudaMalloc3D(&solid, (struct cudaExtent){shapes[i][0], shapes[i][1], 3}));
        OK(CU(cuMemGetAddressRange_v2)(NULL, &size, (CUdeviceptr)solid.ptr));
        printf("; x 3: pitch %zu, size %zu\n", solid.pitch, size);
        free_block(block);
    }
}

SCENARIO(odd_pitched_requests, COMPARED | WHOLE_CARD)
{
    const size_t requests[][3] = {
        {0, 5, 4},  {5, 0, 4},  {5, 5, 3},      {5, 5, 8},
        {5, 5, 16}, {5, 5, 32}, {GIB, 4096, 4}, {GIB, (size_t)1 << 40, 4}};
    allocate(100);
    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++) {
        const size_t *request = requests[i];
        CUdeviceptr block = 1;
        size_t pitch = 1;
        CUresult result =
            CU(cuMemAllocPitch_v2)(&block, &pitch, request[0], request[1], (unsigned)request[2]);
        printf("%zu x %zu, elements of %zu: %d, pointer %s\n", request[0], request[1], request[2],
               result, fate((void *)block));
    }
}

SCENARIO(pinned_flags_and_sizes, COMPARED)
{
    allocate(100);
    for (unsigned flags = 0; flags <= 8; flags++) {
        printf("flags %u:", flags);
        for (size_t size = 4 * KIB; size <= 4 * MIB; size *= 1024) {
            void *block = (void *)1;
            unsigned reported = 0;
            CUdeviceptr on_device = 0;
            CUresult result = CU(cuMemHostAlloc)(&block, size, flags);
            printf(" %d", result);
            if (result != CUDA_SUCCESS)
                continue;
            OK(CU(cuMemHostGetFlags)(&reported, (char *)block + size - 1));
            OK(CU(cuMemHostGetDevicePointer_v2)(&on_device, (char *)block + 64, 0));
            OK(CU(cuMemsetD8_v2)(on_device, 9, 1));
            OK(cudaDeviceSynchronize());
            printf(" reports %u, reads %d;", reported, ((char *)block)[64]);
            OK(CU(cuMemFreeHost)(block));
        }
        printf("\n");
    }
    const size_t sizes[] = {0, 1, SIZE_MAX};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        void *block = (void *)1;
        CUresult result = CU(cuMemAllocHost_v2)(&block, sizes[i]);
        printf("%zu bytes: %d, pointer %s\n", sizes[i], result, fate(block));
    }
}

SCENARIO(wrong_frees, COMPARED)
{
    cudaStream_t stream = new_stream();
    for (size_t size = 4 * KIB; size <= 4 * MIB; size *= 1024) {
        char *on_device = allocate(size);
        char *pinned = allocate_pinned(size, 0);
        printf("%zu bytes\n", size);
        printf("  device as pinned: %d\n", cudaFreeHost(on_device));
        printf("  pinned as device: %d\n", cudaFree(pinned));
        printf("  pinned on a stream: %d\n", cudaFreeAsync(pinned, stream));
        printf("  inside pinned: %d\n", cudaFreeHost(pinned + 512));
        printf("  pinned: %d\n", cudaFreeHost(pinned));
        printf("  pinned again: %d\n", cudaFreeHost(pinned));
        printf("  device: %d\n", cudaFree(on_device));
    }
}

static void warm_the_caches(void)
{
    free_block(allocate(16 * MIB));
    OK(cudaFreeHost(allocate_pinned(16 * MIB, 0)));
}

enum call {
    ALLOCATE,
    ALLOCATE_PITCHED,
    ALLOCATE_PINNED,
    FREE_PINNED,
    GET_RANGE,
    EXPORT,
    CALLS
};

static void make_call(enum call call, CUdeviceptr on_device, void *pinned)
{
    CUdeviceptr address;
    size_t size;
    CUipcMemHandle handle;
    switch (call) {
    case ALLOCATE:
        printf("  allocate: %d", CU(cuMemAlloc_v2)(&address, 4 * MIB));
        break;
    case ALLOCATE_PITCHED:
        printf("  allocate pitched: %d", CU(cuMemAllocPitch_v2)(&address, &size, 4096, 1024, 4));
        break;
    case ALLOCATE_PINNED:
        printf("  allocate pinned: %d", CU(cuMemHostAlloc)(&pinned, 4 * MIB, 0));
        break;
    case FREE_PINNED:
        printf("  free pinned: %d", CU(cuMemFreeHost)(pinned));
        break;
    case GET_RANGE:
        printf("  get a range: %d", CU(cuMemGetAddressRange_v2)(&address, &size, on_device));
        break;
    default:
        printf("  export: %d", CU(cuIpcGetMemHandle)(&handle, on_device));
    }
}

static void make_each_call(void *on_device, void *pinned)
{
    for (enum call call = 0; call < CALLS; call++) {
        make_call(call, (CUdeviceptr)on_device, pinned);
        printf("\n");
    }
}

SCENARIO(calls_in_a_capture, COMPARED)
{
    cudaStream_t stream = new_stream();
    for (int mode = cudaStreamCaptureModeGlobal; mode <= cudaStreamCaptureModeRelaxed; mode++) {
        printf("mode %d\n", mode);
        for (enum call call = 0; call < CALLS; call++) {
            warm_the_caches();
            void *on_device = allocate(4 * MIB);
            void *pinned = allocate_pinned(4 * MIB, 0);
            OK(cudaStreamBeginCapture(stream, (enum cudaStreamCaptureMode)mode));
            make_call(call, (CUdeviceptr)on_device, pinned);
            printf(", end of the capture %d\n", end_capture(stream));
        }
    }
}

SCENARIO(calls_without_a_context, COMPARED)
{
    warm_the_caches();
    void *on_device = allocate(4 * MIB);
    void *pinned = allocate_pinned(4 * MIB, 0);
    OK(CU(cuCtxSetCurrent)(NULL));
    make_each_call(on_device, pinned);
}

static void find_a_fault_by(cudaError_t (*give_back)(void *), void *block)
{
    struct kernels kernels = load_kernels();
    warm_the_caches();
    void *on_device = allocate(4 * MIB);
    void *pinned = allocate_pinned(4 * MIB, 0);
    fill_after(kernels, new_stream(), (void *)4096, 1, 0);
    printf("free: %d\n", give_back(block));
    make_each_call(on_device, pinned);
}

SCENARIO(calls_after_a_device_free_has_found_a_fault, COMPARED | WAITING_FREES)
{
    find_a_fault_by(cudaFree, allocate(4 * MIB));
}

SCENARIO(calls_after_a_pinned_free_has_found_a_fault, COMPARED)
{
    find_a_fault_by(cudaFreeHost, allocate_pinned(4 * MIB, 0));
}

SCENARIO(calls_after_a_managed_free_has_found_a_fault, COMPARED)
{
    CUdeviceptr managed;
    OK(cudaFree(NULL));
    OK(CU(cuMemAllocManaged)(&managed, MIB, CU_MEM_ATTACH_GLOBAL));
    find_a_fault_by(cudaFree, (void *)managed);
}
