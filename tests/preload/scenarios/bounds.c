#include "bounds.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "driver/forwarded.h"
#include "scenario.h"

SCENARIO(a_copy_or_memset_past_its_block_is_refused_and_writes_nothing, BARE_AND_POOLED)
{
    static char zeros[8 * MIB];
    for (size_t size = 4 * KIB; size <= 4 * MIB; size *= 1024) {
        free_block(allocate(4 * size));
        char *block = allocate(size);
        char *next = allocate(size);
        OK(cudaMemset(block, 1, size));
        OK(cudaMemset(next, 1, size));
        EXPECT(cudaMemcpy(block, zeros, 2 * size, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
        EXPECT(cudaMemcpy(zeros, block + 1, size, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
        EXPECT(cudaMemset(block, 0, size + 1), cudaErrorInvalidValue);
        expect_filled(block, 0x01010101);
        expect_filled(next, 0x01010101);
        free_block(block);
        EXPECT(cudaMemcpy(block, zeros, size, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
        EXPECT(cudaMemset(block, 0, 1), cudaErrorInvalidValue);

        char *pinned = allocate_pinned(size / 2, 0);
        EXPECT(cudaMemcpy(pinned, next, size / 2 + 1, cudaMemcpyDeviceToHost),
               cudaErrorInvalidValue);
        OK(cudaMemcpy(pinned + 1, next, size / 2 - 1, cudaMemcpyDeviceToHost));
    }
}

static void expect_fills(char *block, size_t size, cudaError_t result)
{
    for (size_t offset = 0; offset < size; offset += size / 4)
        EXPECT(cudaMemset(block + offset, 0, 16), result);
}

SCENARIO(an_earlier_copy_to_an_address_vouches_for_no_later_one, BARE_AND_POOLED)
{
    keep_the_cache();
    OK(cudaFree(NULL));
    for (size_t size = 4 * KIB; size <= 16 * MIB; size *= 64) {
        /* The segment may come to lie where this has been. */
        CUdeviceptr managed;
        OK(CU(cuMemAllocManaged)(&managed, size_max(size, 2 * MIB), CU_MEM_ATTACH_GLOBAL));
        expect_fills((char *)managed, size, cudaSuccess);
        free_block((void *)managed);

        char *block = allocate(size);
        expect_fills(block, size, cudaSuccess);
        EXPECT(cudaMemset(block + size - 16, 0, 17), cudaErrorInvalidValue);
        free_block(block);
        expect_fills(block, size, cudaErrorInvalidValue);
    }
}

enum {
    ROW = 512,
    SIZE = 4 * ROW + 16
};

#define ARGUMENTS(...) ((const uintptr_t[6]){__VA_ARGS__})
#define WORD(value) ((uintptr_t)(value))

static uintptr_t ample, context, stream, array, graph;
static CUresult expected;

static void expect_of(const char *symbol, const char *suffix, const uintptr_t *words)
{
    char name[64];
    snprintf(name, sizeof name, "%s%s", symbol, suffix);
    forwarded_function *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    /* A real driver may be older than the newest of these. */
    if (function || (!strstr(name, "Batch") && !strstr(name, "Attributes")))
        expect_equal(((forwarded_function *)driver_symbol(name))(
                         words[0], words[1], words[2], words[3], words[4], words[5], 0, 0, 0, 0, 0),
                     expected, name, __FILE__, __LINE__);
}

/* The words end with a stream, which the first two variants ignore. */
static void expect_of_each(const char *name, const char *version, bool has_async,
                           const uintptr_t *words)
{
    char symbol[64];
    snprintf(symbol, sizeof symbol, "%s%s", name, version);
    expect_of(symbol, "", words);
    expect_of(symbol, "_ptds", words);
    if (!has_async)
        return;
    snprintf(symbol, sizeof symbol, "%sAsync%s", name, strstr(name, "set") ? "" : version);
    expect_of(symbol, "", words);
    expect_of(symbol, "_ptsz", words);
}

static void try_plain_calls(uintptr_t at, size_t size)
{
    static char host[2 * SIZE];
    size_t rows = size / ROW + 1;
    size_t last = size % ROW;
    expect_of_each("cuMemcpyHtoD", "_v2", true, ARGUMENTS(at, WORD(host), size, stream));
    expect_of_each("cuMemcpyDtoH", "_v2", true, ARGUMENTS(WORD(host), at, size, stream));
    expect_of_each("cuMemcpyDtoD", "_v2", true, ARGUMENTS(at, ample, size, stream));
    expect_of_each("cuMemcpyDtoD", "_v2", true, ARGUMENTS(ample, at, size, stream));
    expect_of_each("cuMemcpyPeer", "", true, ARGUMENTS(at, context, ample, context, size, stream));
    expect_of_each("cuMemcpyPeer", "", true, ARGUMENTS(ample, context, at, context, size, stream));
    expect_of_each("cuMemcpyDtoA", "_v2", false, ARGUMENTS(array, 0, at, size));
    expect_of_each("cuMemcpyAtoD", "_v2", false, ARGUMENTS(at, array, 0, size));
    expect_of_each("cuMemsetD8", "_v2", true, ARGUMENTS(at, 1, size, stream));
    expect_of_each("cuMemsetD16", "_v2", true, ARGUMENTS(at, 1, size / 2, stream));
    expect_of_each("cuMemsetD32", "_v2", true, ARGUMENTS(at, 1, size / 4, stream));
    expect_of_each("cuMemsetD2D8", "_v2", true, ARGUMENTS(at, ROW, 1, last, rows, stream));
    expect_of_each("cuMemsetD2D16", "_v2", true, ARGUMENTS(at, ROW, 1, last / 2, rows, stream));
    expect_of_each("cuMemsetD2D32", "_v2", true, ARGUMENTS(at, ROW, 1, last / 4, rows, stream));
    expect_of("cuStreamWriteValue32_v2", "", ARGUMENTS(stream, at + size - 4));
    expect_of("cuStreamWriteValue64_v2", "_ptsz", ARGUMENTS(stream, at + size - 8));
}

/* Each ends on the block's byte `size`: two layers of two rows, from the second row on. */
static void try_described_calls(uintptr_t at, size_t size)
{
    const CUmemorytype device = CU_MEMORYTYPE_DEVICE;
    const size_t width = size % ROW - 8;
    CUgraphNode node;
    CUDA_MEMCPY2D flat = {.srcMemoryType = device,
                          .srcDevice = at,
                          .srcPitch = ROW,
                          .srcXInBytes = 8,
                          .srcY = 1,
                          .dstMemoryType = device,
                          .dstDevice = ample,
                          .dstPitch = ROW,
                          .WidthInBytes = width,
                          .Height = 4};
    CUDA_MEMCPY3D solid = {.srcMemoryType = device,
                           .srcDevice = ample,
                           .srcPitch = ROW,
                           .srcHeight = 2,
                           .dstMemoryType = device,
                           .dstDevice = at,
                           .dstPitch = ROW,
                           .dstHeight = 4,
                           .dstXInBytes = 8,
                           .WidthInBytes = width,
                           .Height = 1,
                           .Depth = 2};
    CUDA_MEMCPY3D_PEER peer;
    memcpy(&peer, &solid, sizeof peer);
    peer.srcContext = peer.dstContext = (CUcontext)context;
    CUDA_MEMSET_NODE_PARAMS set = {at, ROW, 1, 4, size % ROW / 4, 5};
    expect_of_each("cuMemcpy2D", "_v2", true, ARGUMENTS(WORD(&flat), stream));
    expect_of_each("cuMemcpy2DUnaligned", "_v2", false, ARGUMENTS(WORD(&flat)));
    expect_of_each("cuMemcpy3D", "_v2", true, ARGUMENTS(WORD(&solid), stream));
    expect_of_each("cuMemcpy3DPeer", "", true, ARGUMENTS(WORD(&peer), stream));
    expect_of("cuGraphAddMemcpyNode", "",
              ARGUMENTS(WORD(&node), graph, 0, 0, WORD(&solid), context));
    expect_of("cuGraphAddMemsetNode", "", ARGUMENTS(WORD(&node), graph, 0, 0, WORD(&set), context));
#if CUDA_VERSION >= 12030
    CUgraphNodeParams copying = {CU_GRAPH_NODE_TYPE_MEMCPY,
                                 .memcpy = {.copyCtx = (CUcontext)context, .copyParams = solid}};
    CUgraphNodeParams setting = {CU_GRAPH_NODE_TYPE_MEMSET,
                                 .memset = {at, 0, 1, 1, size, 1, (CUcontext)context}};
    expect_of("cuGraphAddNode", "", ARGUMENTS(WORD(&node), graph, 0, 0, WORD(&copying)));
    expect_of("cuGraphAddNode", "_v2", ARGUMENTS(WORD(&node), graph, 0, 0, 0, WORD(&setting)));
#endif
}

/* These take a freed address for pageable memory, so they are tried on live blocks only. */
static void try_unified_calls(uintptr_t at, size_t size)
{
    expect_of_each("cuMemcpy", "", true, ARGUMENTS(at, ample, size, stream));
    expect_of_each("cuMemcpy", "", true, ARGUMENTS(ample, at, size, stream));
#if CUDA_VERSION >= 13000
    const CUmemcpySrcAccessOrder order = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    CUdeviceptr to[] = {ample + 2 * (size_t)SIZE, at};
    CUdeviceptr from[] = {ample, ample};
    EXPECT(CU(cuMemcpyBatchAsync_v2)(to, from, (size_t[]){1, size}, 2,
                                     &(CUmemcpyAttributes){.srcAccessOrder = order}, &(size_t){0},
                                     1, (CUstream)stream),
           expected);
    CUDA_MEMCPY3D_BATCH_OP copy = {
        {CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr.ptr = ample},
        {CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr = {at, ROW, .layerHeight = 5}},
        {size % ROW, 5, 1},
        .srcAccessOrder = order};
    expect_of("cuMemcpy3DBatchAsync_v2", "", ARGUMENTS(1, WORD(&copy), 0, stream));
    copy.src = (CUmemcpy3DOperand){CU_MEMCPY_OPERAND_TYPE_ARRAY, .op.array.array = (CUarray)array};
    copy.dst = (CUmemcpy3DOperand){CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr.ptr = at};
    copy.extent = (CUextent3D){size / 16, 1, 1};
    expect_of("cuMemcpy3DBatchAsync_v2", "_ptsz", ARGUMENTS(1, WORD(&copy), 0, stream));
#endif
}

void expect_every_variant_to_keep_its_bounds(void)
{
    const CUDA_ARRAY_DESCRIPTOR shape = {SIZE, 0, CU_AD_FORMAT_FLOAT, 4};
    ample = WORD(allocate(64 * KIB));
    context = WORD(current_context());
    stream = WORD(new_stream());
    OK(CU(cuArrayCreate_v2)((CUarray *)&array, &shape));
    OK(CU(cuGraphCreate)((CUgraph *)&graph, 0));
    char *block = allocate(SIZE);
    char *pinned = allocate_pinned(SIZE, 0);
    allocate(SIZE);
    for (size_t size = SIZE; size <= SIZE + 16; size += 16) {
        expected = size == SIZE ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
        try_plain_calls(WORD(block), size);
        try_described_calls(WORD(block), size);
        try_unified_calls(WORD(block), size);
        try_unified_calls(WORD(pinned), size);
        expect_of_each("cuMemcpyHtoA", "_v2", true,
                       ARGUMENTS(array, 0, WORD(pinned), size, stream));
        expect_of_each("cuMemcpyAtoH", "_v2", true,
                       ARGUMENTS(WORD(pinned), array, 0, size, stream));
    }
    free_block(block);
    try_plain_calls(WORD(block), SIZE);
    try_described_calls(WORD(block), SIZE);
}

/* The simulated driver checks only the plain copies itself. On a GPU it runs bare too. */
SCENARIO(every_variant_of_copy_and_memset_keeps_its_bounds, POOLED_ONLY)
{
    expect_every_variant_to_keep_its_bounds();
}
