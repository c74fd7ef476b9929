/* GPUPOOL_SPILL: host memory that must pass for the card's. */
#include <stdlib.h>

#include "allocators.h"

#define LIMIT (100 * MIB)
#define BYTES (FILLED_WORDS * sizeof(unsigned))

static void set_the_limit(void)
{
    setenv("GPUPOOL_LIMIT", "100M", 1);
    setenv("GPUPOOL_SPILL", "160M", 1);
}

/* With memory that cannot move, so that whatever comes next is spilled for good. */
static void fill_the_limit(void)
{
    set_the_limit();
    setenv("GPUPOOL_SEGMENTS", "ordinary", 1);
    allocate(LIMIT - 2 * MIB);
}

static void *map(CUmemGenericAllocationHandle handle)
{
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr range;
    OK(CU(cuMemAddressReserve)(&range, TAKEN, 0, 0, 0));
    OK(CU(cuMemMap)(range, TAKEN, 0, handle, 0));
    OK(CU(cuMemSetAccess)(range, TAKEN, &access, 1));
    return (void *)range;
}

static void *spill_mapped(void)
{
    union memory created;
    OK(take(CREATED, &created));
    void *range = map(created.handle);
    OK(CU(cuMemRelease)(created.handle));
    return range;
}

static void with_each_kind(void (*check)(void *spilled))
{
    check(allocate(TAKEN));
    check(spill_mapped());
}

SCENARIO(spilling_stops_at_its_size_and_the_card_does_not_grow, POOLED_ONLY)
{
    union memory memory[3];
    size_t free_bytes = 0;
    size_t total = 0;
    fill_the_limit();
    /* Each kind takes what the other has cached. */
    for (int round = 0; round < 4; round++) {
        enum allocator allocator = round % 2 ? CREATED : PLAIN;
        OK(take(allocator, &memory[0]));
        OK(take(allocator, &memory[1]));
        EXPECT(take(PLAIN, &memory[2]), CUDA_ERROR_OUT_OF_MEMORY);
        EXPECT(take(CREATED, &memory[2]), CUDA_ERROR_OUT_OF_MEMORY);
        OK(cudaMemGetInfo(&free_bytes, &total));
        EXPECT(free_bytes, 2 * MIB);
        EXPECT(total, LIMIT);
        OK(give_back(allocator, memory[0]));
        OK(give_back(allocator, memory[1]));
    }
    OK(take(PITCHED, &memory[0]));
    EXPECT(take(ASYNC, &memory[1]), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(take(FLAT_ARRAY, &memory[1]), CUDA_ERROR_OUT_OF_MEMORY);
}

static void expect_description_of_device_memory(void *spilled)
{
    CUdeviceptr inside = (CUdeviceptr)spilled + 100;
    struct {
        unsigned type;
        int ordinal;
        unsigned is_managed;
        void *on_host;
        CUdeviceptr on_device;
    } seen = {9, 9, 9, spilled, 0};
    CUpointer_attribute asked[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_HOST_POINTER,
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    void *values[] = {&seen.type, &seen.ordinal, &seen.is_managed, (void *)&seen.on_host,
                      &seen.on_device};
    OK(CU(cuPointerGetAttributes)(5, asked, values, inside));
    EXPECT(seen.type, CU_MEMORYTYPE_DEVICE);
    EXPECT(seen.ordinal, 0);
    EXPECT(seen.is_managed, 0);
    EXPECT(seen.on_host, NULL);
    EXPECT(seen.on_device, inside);
    OK(CU(cuPointerGetAttribute)(&seen.is_managed, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, inside));
    EXPECT(seen.is_managed, CU_MEMORYTYPE_DEVICE);
    OK(CU(cuPointerGetAttribute)(&seen.on_device, asked[4], inside + 1));
    EXPECT(seen.on_device, inside + 1);
    EXPECT(CU(cuPointerGetAttribute)(values[3], asked[3], inside), CUDA_ERROR_INVALID_VALUE);
    EXPECT(CU(cuMemHostGetFlags)(&seen.type, spilled), CUDA_ERROR_INVALID_VALUE);
    EXPECT(CU(cuMemHostGetDevicePointer_v2)(&seen.on_device, spilled, 0), CUDA_ERROR_INVALID_VALUE);

    size_t size = 0;
    OK(CU(cuMemGetAddressRange_v2)(&seen.on_device, &size, inside));
    EXPECT(seen.on_device, spilled);
    EXPECT(size, TAKEN);
}

SCENARIO(spilled_memory_is_described_as_the_cards, POOLED_ONLY)
{
    fill_the_limit();
    with_each_kind(expect_description_of_device_memory);
}

static struct kernels kernels;

/* The driver may treat these as copies within the host, which it need not queue. */
static void expect_copies_behind_kernels(void *spilled)
{
    char *second = (char *)spilled + MIB;
    unsigned words[FILLED_WORDS] = {0};
    unsigned *pinned = allocate_pinned(BYTES, 0);
    void *on_card = allocate(BYTES);
    cudaStream_t stream = new_stream();
    fill_slowly(kernels, stream, spilled, 1);
    OK(cudaMemcpyAsync(second, spilled, BYTES, cudaMemcpyDeviceToDevice, stream));
    OK(cudaMemcpyAsync(on_card, second, BYTES, cudaMemcpyDeviceToDevice, stream));
    fill_slowly(kernels, stream, spilled, 2);
    OK(cudaMemcpyAsync(pinned, spilled, BYTES, cudaMemcpyDeviceToHost, stream));
    OK(cudaStreamSynchronize(stream));
    expect_filled(on_card, 1);
    EXPECT(pinned[0], 2);

    fill_slowly(kernels, NULL, spilled, 3);
    OK(cudaMemcpy(words, spilled, BYTES, cudaMemcpyDeviceToHost));
    EXPECT(words[0], 3);
    fill_slowly(kernels, NULL, spilled, 4);
    OK(cudaMemcpy(spilled, words, BYTES, cudaMemcpyHostToDevice));
    expect_filled(spilled, 3);
    fill_slowly(kernels, NULL, spilled, 5);
    OK(cudaMemset(spilled, 0, BYTES));
    expect_filled(spilled, 0);
}

SCENARIO(copies_of_spilled_memory_keep_their_order, POOLED_ONLY)
{
    fill_the_limit();
    kernels = load_kernels();
    with_each_kind(expect_copies_behind_kernels);
}

SCENARIO(a_spilled_block_is_freed_as_any_other, POOLED_ONLY)
{
    fill_the_limit();
    kernels = load_kernels();
    cudaStream_t stream = new_stream();
    char *block = allocate(TAKEN);
    EXPECT(cudaFreeHost(block), cudaErrorInvalidValue);
    EXPECT(cudaFree(block + 512), cudaErrorInvalidValue);
    fill_slowly(kernels, stream, block, 1);
    OK(cudaFree(block));
    OK(cudaStreamQuery(stream));
    EXPECT(cudaFree(block), cudaErrorInvalidValue);

    EXPECT(allocate(TAKEN), block);
    fill_behind_gate(kernels, stream, block, 2);
    OK(cudaFreeAsync(block, stream));
    EXPECT(cudaStreamQuery(stream), cudaErrorNotReady);
    open_gate(kernels);
    EXPECT(allocate(TAKEN), block);
    OK(cudaStreamQuery(stream));

    OK(cudaDeviceReset());
    allocate(LIMIT);
    allocate(160 * MIB);
}

SCENARIO(a_spilled_handle_is_reused_only_once_its_last_mapping_has_gone, POOLED_ONLY)
{
    union memory first;
    union memory second;
    union memory third;
    fill_the_limit();
    OK(take(CREATED, &first));
    void *range = map(first.handle);
    OK(CU(cuMemRelease)(first.handle));
    EXPECT(CU(cuMemRelease)(first.handle), CUDA_ERROR_INVALID_VALUE);
    OK(take(CREATED, &second));
    OK(CU(cuMemRetainAllocationHandle)(&first.handle, range));
    OK(CU(cuMemUnmap)((CUdeviceptr)range, TAKEN));
    EXPECT(take(CREATED, &third), CUDA_ERROR_OUT_OF_MEMORY);
    OK(CU(cuMemRelease)(first.handle));
    OK(take(CREATED, &third));
    EXPECT(third.handle, first.handle);
    OK(cudaMemset(map(third.handle), 0, BYTES));
}

SCENARIO(spilled_memory_is_not_exported, POOLED_ONLY)
{
    cudaIpcMemHandle_t exported;
    union memory created;
    fill_the_limit();
    EXPECT(cudaIpcGetMemHandle(&exported, allocate(TAKEN)), cudaErrorNotSupported);
    OK(take(CREATED, &created));
    EXPECT(CU(cuMemExportToShareableHandle)(&(int){0}, created.handle,
                                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
           CUDA_ERROR_NOT_SUPPORTED);
}

SCENARIO(the_tiles_of_a_sparse_array_are_not_spilled, POOLED_ONLY)
{
    const CUmemAllocationProp tiles = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE},
                                       .allocFlags.usage = CU_MEM_CREATE_USAGE_TILE_POOL};
    CUmemGenericAllocationHandle handle;
    fill_the_limit();
    EXPECT(CU(cuMemCreate)(&handle, TAKEN, &tiles, 0), CUDA_ERROR_OUT_OF_MEMORY);
}

SCENARIO(nothing_is_spilled_for_good_during_a_capture, POOLED_ONLY)
{
    union memory memory;
    fill_the_limit();
    cudaStream_t stream = new_stream();
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    EXPECT(take(PLAIN, &memory), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(take(CREATED, &memory), CUDA_ERROR_OUT_OF_MEMORY);
    OK(end_capture(stream));
    OK(take(PLAIN, &memory));
}

/* The page tables for host memory are on the card. */
SCENARIO(a_card_that_is_really_full_can_spill, POOLED_ONLY | WHOLE_CARD)
{
    setenv("GPUPOOL_SPILL", "2G", 1);
    kernels = load_kernels();
    cudaStream_t stream = new_stream();
    allocate(free_on_card() - 32 * MIB);
    void *spilled[] = {allocate(GIB), spill_mapped()};
    for (unsigned i = 0; i < 2; i++) {
        fill_after(kernels, stream, spilled[i], i + 1, 0);
        OK(cudaStreamSynchronize(stream));
        expect_filled(spilled[i], i + 1);
    }
}

/* Pages. */

SCENARIO(spilled_pages_pass_for_the_cards_and_stop_at_their_size, POOLED_ONLY)
{
    union memory memory;
    cudaIpcMemHandle_t exported;
    set_the_limit();
    kernels = load_kernels();
    allocate(LIMIT - 2 * MIB);
    void *spilled = allocate(TAKEN);
    expect_description_of_device_memory(spilled);
    expect_copies_behind_kernels(spilled);
    EXPECT(cudaIpcGetMemHandle(&exported, spilled), cudaErrorNotSupported);
    OK(take(PITCHED, &memory));
    EXPECT(take(PLAIN, &memory), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(take(CREATED, &memory), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(statistics().held <= LIMIT, true);
}

static void use_often(cudaStream_t stream, void *block, unsigned word)
{
    for (int i = 0; i < 40; i++)
        fill_after(kernels, stream, block, word, 0);
    OK(cudaStreamSynchronize(stream));
}

/* The kernels write only a block's first words, so its last ones have to survive the moves. */
static char *allocate_and_mark(size_t size, int byte)
{
    char *block = allocate(size);
    OK(cudaMemset(block, byte, size));
    return block;
}

SCENARIO(a_block_in_use_changes_places_with_an_idle_one, POOLED_ONLY)
{
    set_the_limit();
    kernels = load_kernels();
    cudaStream_t stream = new_stream();
    char *idle = allocate_and_mark(LIMIT, 1);
    char *used = allocate_and_mark(TAKEN, 2);
    EXPECT(statistics().spilled, TAKEN);
    use_often(stream, used, 7);
    expect_filled(used, 7);
    expect_filled(used + TAKEN - BYTES, 0x02020202);
    for (size_t offset = 0; offset < LIMIT; offset += MIB)
        expect_filled(idle + offset, 0x01010101);
    expect_description_of_device_memory(used);
    EXPECT(statistics().spilled, TAKEN);
    OK(cudaFree(idle));
    EVENTUALLY(statistics().spilled == 0);
}

SCENARIO(a_block_that_is_spilled_in_a_capture_comes_back_once_there_is_room, POOLED_ONLY)
{
    set_the_limit();
    void *first = allocate(LIMIT);
    cudaStream_t stream = new_stream();
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    char *spilled = allocate(TAKEN);
    OK(end_capture(stream));
    OK(cudaMemset(spilled, 3, TAKEN));
    EXPECT(statistics().spilled, TAKEN);
    OK(cudaFree(first));
    EVENTUALLY(statistics().spilled == 0);
    expect_filled(spilled + TAKEN - BYTES, 0x03030303);
    OK(cudaDeviceReset());
    allocate(LIMIT);
    EXPECT(statistics().spilled, 0);
}
