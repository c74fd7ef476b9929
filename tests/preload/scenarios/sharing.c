/* Blocks that another process opens through IPC. */
#include <stdlib.h>

#include "../../random.h"
#include "partner.h"

#define FILLED_BYTES (FILLED_WORDS * sizeof(unsigned))

struct marked {
    char *start;
    char *end; /* its last words */
    unsigned word;
};

static struct marked allocate_marked(size_t size)
{
    static unsigned count;
    int byte = (int)(1 + count++ % 255);
    char *start = allocate(size);
    char *end = start + size - FILLED_BYTES;
    OK(cudaMemset(start, byte, FILLED_BYTES));
    OK(cudaMemset(end, byte, FILLED_BYTES));
    return (struct marked){start, end, 0x01010101U * (unsigned)byte};
}

static void expect_shared(struct partner importer, struct marked block, enum stale_mappings stale)
{
    partner_expect_filled(importer, block.start, block.word, stale);
    partner_expect_filled(importer, block.end, block.word, stale);
}

static void share_neighbouring_blocks(enum preload importers_preload)
{
    const size_t sizes[] = {100,     4 * KIB,     4 * KIB, MIB,      MIB + 1,
                            4 * MIB, 3 * MIB + 7, 4 * MIB, 100 * MIB};
    struct partner importer = partner_start(importers_preload);
    struct marked blocks[sizeof sizes / sizeof *sizes];
    free_block(allocate(20 * MIB));
    OK(partner_allocate(importer, 4 * MIB));
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        blocks[i] = allocate_marked(sizes[i]);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        expect_shared(importer, blocks[i], CLOSE_STALE);
    EXPECT(partner_openings(importer), sizeof sizes / sizeof *sizes);
    partner_finish(importer);
}

SCENARIO(an_importer_without_gpupool_reads_each_block, BARE_AND_POOLED | ORDINARY_SEGMENTS)
{
    share_neighbouring_blocks(WITHOUT_GPUPOOL);
}

SCENARIO(an_importer_with_gpupool_reads_each_block, BARE_AND_POOLED | ORDINARY_SEGMENTS)
{
    share_neighbouring_blocks(LIKE_THE_SCENARIO);
}

static void free_reuse_and_export_again(size_t least, unsigned bits, enum stale_mappings stale)
{
    enum {
        ROUNDS = 120,
        SLOTS = 6
    };
    /* Or no block would share a segment after the first export. */
    setenv("GPUPOOL_MAX_STRANDED", "unlimited", 1);
    struct partner importer = partner_start(WITHOUT_GPUPOOL);
    struct marked slots[SLOTS] = {0};
    uint64_t state = 1;
    for (int round = 0; round < ROUNDS; round++) {
        /* Leaves a segment for the next few blocks to share. */
        if (round % 10 == 0)
            free_block(allocate(32 * MIB));
        struct marked *slot = &slots[random_below(&state, SLOTS)];
        free_block(slot->start);
        *slot = allocate_marked(least + (round % 3 ? random_size(&state, bits) : 0));
        for (size_t i = 0; i < SLOTS; i++)
            if (slots[i].start)
                expect_shared(importer, slots[i], stale);
    }
    EXPECT(partner_openings(importer), ROUNDS);
    partner_finish(importer);
}

SCENARIO(an_importer_that_caches_by_buffer_id_never_reads_old_bytes,
         BARE_AND_POOLED | ORDINARY_SEGMENTS)
{
    free_reuse_and_export_again(FILLED_BYTES, 23, CLOSE_STALE);
}

/* Large blocks only: within a shared page the driver itself refuses to open over a stale range. */
SCENARIO(a_stale_mapping_does_not_keep_the_next_block_from_opening,
         BARE_AND_POOLED | ORDINARY_SEGMENTS)
{
    free_reuse_and_export_again(2 * MIB + 1, 22, KEEP_STALE);
}

SCENARIO(blocks_cut_from_a_segment_over_4_gib_can_all_be_shared,
         BARE_AND_POOLED | WHOLE_CARD | ORDINARY_SEGMENTS)
{
    setenv("SIM_CAPACITY_MIB", "24576", 1);
    setenv("GPUPOOL_MAX_STRANDED", "unlimited", 1);
    keep_the_cache();
    struct partner importer = partner_start(WITHOUT_GPUPOOL);
    size_t first_size = size_min(free_on_card() / 2, 7 * GIB);
    const size_t sizes[][3] = {{4 * GIB - 4 * MIB, 8 * MIB, 8 * MIB}, {8 * MIB, 5 * GIB, 8 * MIB}};
    for (size_t round = 0; round < 2; round++) {
        free_block(allocate(first_size));
        for (size_t i = 0; i < 3; i++)
            expect_shared(importer, allocate_marked(sizes[round][i]), CLOSE_STALE);
    }
    partner_finish(importer);
}

SCENARIO(an_export_neither_waits_nor_disturbs_a_capture, BARE_AND_POOLED)
{
    cudaIpcMemHandle_t handle;
    struct kernels kernels = load_kernels();
    cudaStream_t busy = new_stream();
    cudaStream_t captured = new_stream();
    allocate(100);
    void *block = allocate(100);
    fill_behind_gate(kernels, busy, NULL, 0);
    OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
    OK(cudaIpcGetMemHandle(&handle, block));
    OK(end_capture(captured));
    EXPECT(cudaStreamQuery(busy), cudaErrorNotReady);
    open_gate(kernels);
}

static size_t segment_size_of(void *block)
{
    size_t size = 0;
    OK(CU(cuPointerGetAttribute)(&size, CU_POINTER_ATTRIBUTE_MAPPING_SIZE, (CUdeviceptr)block));
    return size;
}

/* An importer maps all of the segment, whatever the handle says. */
SCENARIO(a_multiple_of_2_mib_shares_its_segment_with_nothing, BARE_AND_POOLED | ORDINARY_SEGMENTS)
{
    unsetenv("GPUPOOL_INITIAL");
    keep_the_cache();
    setenv("SIM_CAPACITY_MIB", "81920", 1);
    free_block(allocate(128 * MIB));
    allocate(32 * MIB + 1);
    for (size_t size = 2 * MIB; size <= 32 * MIB; size *= 4)
        EXPECT(segment_size_of(allocate(size)), size);
}

SCENARIO(one_that_had_to_share_after_all_is_not_exported, POOLED_ONLY)
{
    cudaIpcMemHandle_t handle;
    setenv("GPUPOOL_LIMIT", "1G", 1);
    keep_the_cache();
    free_block(allocate(GIB));
    allocate(GIB - 8 * MIB - 1);
    EXPECT(cudaIpcGetMemHandle(&handle, allocate(8 * MIB)), cudaErrorNotSupported);
}
