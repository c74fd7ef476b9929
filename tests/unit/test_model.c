/* Random work, against a model that knows only which bytes are taken and scans for everything. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "../random.h"
#include "fixture.h"

enum {
    SEEDS = 40,
    STEPS = 1500,
    MOST_BLOCKS = 96
};

struct span {
    uint64_t address;
    size_t size;
    size_t requested; /* of a block */
    bool small;       /* of a segment, or of a block in one */
    bool pending;
};

/* Both in address order. */
struct model {
    struct span segments[STEPS];
    size_t segment_count;
    struct span blocks[MOST_BLOCKS];
    size_t block_count;
};

static struct model model;
static struct fixture f;

/* Criterion's assertions cost too much to pass millions of times. */
#define HOLDS(condition)                      \
    do {                                      \
        if (!(condition))                     \
            cr_assert_fail("%s", #condition); \
    } while (0)

static size_t whole_pages(size_t size)
{
    return (size + 2 * MIB - 1) / (2 * MIB) * (2 * MIB);
}

static bool contains(const struct span *segment, const struct span *block)
{
    return block->address >= segment->address &&
           block->address + block->size <= segment->address + segment->size;
}

static size_t smallest_block_in(const struct span *segment)
{
    size_t smallest = 0;
    for (size_t i = 0; i < model.block_count; i++)
        if (contains(segment, &model.blocks[i]) && (!smallest || model.blocks[i].size < smallest))
            smallest = model.blocks[i].size;
    return smallest;
}

/* What would be lost against the bare driver if each segment kept only its smallest block. */
static size_t worst_stranding(void)
{
    size_t total = 0;
    for (size_t i = 0; i < model.segment_count; i++) {
        size_t smallest = smallest_block_in(&model.segments[i]);
        if (smallest && !model.segments[i].small)
            total += whole_pages(model.segments[i].size) - whole_pages(smallest);
    }
    return total;
}

static size_t add_block(struct span block)
{
    size_t i = model.block_count++;
    for (; i > 0 && model.blocks[i - 1].address > block.address; i--)
        model.blocks[i] = model.blocks[i - 1];
    model.blocks[i] = block;
    return i;
}

static void remove_at(struct span *spans, size_t *count, size_t i)
{
    memmove(&spans[i], &spans[i + 1], (--*count - i) * sizeof *spans);
}

static struct span block_at(uint64_t address, size_t request, bool small)
{
    return (struct span){address, size_round_up(request, small ? 512 : 64 * KIB), request,
                         .small = small};
}

static bool fits_budget(struct span block)
{
    size_t i = add_block(block);
    bool fits = worst_stranding() <= f.usage.policy.max_stranded;
    remove_at(model.blocks, &model.block_count, i);
    return fits;
}

static int by_size(const void *left, const void *right)
{
    const struct span *a = left;
    const struct span *b = right;
    bool before = a->size != b->size ? a->size < b->size : a->address < b->address;
    return before ? -1 : 1;
}

/* A gap is all the space between two blocks, so the model is fully merged by construction. */
static size_t find_gaps(struct span *gaps, size_t request, bool small)
{
    size_t count = 0;
    for (size_t i = 0; i < model.segment_count; i++) {
        const struct span *segment = &model.segments[i];
        uint64_t start = segment->address;
        for (size_t j = 0; segment->small == small && j <= model.block_count; j++) {
            struct span next = {.address = segment->address + segment->size};
            if (j < model.block_count && !contains(segment, &model.blocks[j]))
                continue;
            if (j < model.block_count)
                next = model.blocks[j];
            if (next.address - start >= request)
                gaps[count++] = (struct span){start, .size = next.address - start};
            start = next.address + next.size;
        }
    }
    qsort(gaps, count, sizeof *gaps, by_size);
    return count;
}

/* In small segments, any of the tightest gaps will do. No address means a new segment. */
static struct span expected_block(size_t request, uint64_t chosen)
{
    static struct span gaps[STEPS + MOST_BLOCKS];
    size_t count = find_gaps(gaps, request, true);
    for (size_t i = count; i-- > 0;)
        if (i == 0 || (gaps[i].size == gaps[0].size && gaps[i].address == chosen))
            return block_at(gaps[i].address, request, true);
    count = request > MIB ? find_gaps(gaps, request, false) : 0;
    for (size_t i = 0; i < count && i < 16; i++)
        if (fits_budget(block_at(gaps[i].address, request, false)))
            return block_at(gaps[i].address, request, false);
    return (struct span){0};
}

static void allocate(size_t request)
{
    uint64_t fresh = f.next_address;
    uint64_t address = fixture_allocate(&f, request);
    struct span block = expected_block(request, address);
    if (!block.address) {
        size_t size = f.next_address - fresh;
        block = block_at(fresh, request, size == 2 * MIB);
        model.segments[model.segment_count++] = (struct span){fresh, size, .small = block.small};
    }
    HOLDS(address == block.address);
    add_block(block);
}

static void advance_free(size_t i, bool succeeds)
{
    struct block *block = pool_block_at(&f.pool, model.blocks[i].address);
    model.blocks[i].pending = !model.blocks[i].pending;
    if (model.blocks[i].pending) {
        pool_begin_free(&f.pool, block);
    } else if (succeeds) {
        pool_finish_free(&f.pool, block);
        remove_at(model.blocks, &model.block_count, i);
    } else {
        pool_cancel_free(&f.pool, block);
    }
}

static void release(struct segment *segments)
{
    for (const struct segment *segment = segments; segment; segment = segment->next) {
        size_t i = 0;
        while (model.segments[i].address != segment->address)
            i++;
        HOLDS(smallest_block_in(&model.segments[i]) == 0);
        remove_at(model.segments, &model.segment_count, i);
    }
    fixture_release(&f, segments);
}

static void compare_with_model(void)
{
    struct usage expected = {0};
    size_t stranded = 0;
    for (size_t i = 0; i < model.segment_count; i++) {
        expected.held += model.segments[i].size;
        *(smallest_block_in(&model.segments[i]) ? &stranded : &expected.cached) +=
            model.segments[i].size;
    }
    for (size_t i = 0; i < model.block_count; i++) {
        const struct span *block = &model.blocks[i];
        HOLDS(i == 0 || block[-1].address + block[-1].size <= block->address);
        uint64_t last_byte = block->address + block->requested - 1;
        HOLDS(pool_block_around(pool_segment_around(&f.pool, last_byte), last_byte)->address ==
              block->address);
        stranded -= block->size;
        expected.pending += block->pending ? block->size : 0;
        expected.live += block->pending ? 0 : block->requested;
        expected.rounding += block->pending ? 0 : block->size - block->requested;
    }
    fixture_check(&f);
    HOLDS(f.usage.held == expected.held && f.usage.cached == expected.cached);
    HOLDS(f.usage.live == expected.live && f.usage.rounding == expected.rounding);
    HOLDS(f.usage.pending == expected.pending && usage_stranded(&f.usage) == stranded);
    HOLDS(worst_stranding() <= f.usage.policy.max_stranded);
}

static void step(uint64_t *state)
{
    uint64_t choice = random_below(state, 100);
    if (choice < 36 && model.block_count < MOST_BLOCKS)
        allocate(random_size(state, 20) << random_below(state, 2) * 7);
    else if (choice < 94 && model.block_count > 0)
        advance_free(random_below(state, model.block_count), choice < 90);
    else
        release(choice < 99 ? cache_evict_surplus(&f.pool) : pool_evict_all(&f.pool));
    compare_with_model();
}

static void expect_every_segment_whole_again(void)
{
    while (model.block_count > 0)
        advance_free(0, true);
    for (size_t i = 0; i < model.segment_count; i++)
        cr_assert_not_null(pool_take_anywhere(&f.pool, model.segments[i].size));
    cr_assert_eq(f.usage.live, f.usage.held);
}

Test(model, the_pool_does_what_the_model_does)
{
    const size_t budgets[] = {SIZE_UNLIMITED, 0, 16 * MIB, 200 * MIB};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        cr_log_info("seed %d", (int)seed);
        struct policy policy = fixture_policy();
        policy.max_stranded = budgets[seed % 4];
        policy.grow = seed % 3 * 16 * MIB;
        fixture_init(&f, policy);
        model.segment_count = model.block_count = 0;
        uint64_t state = seed;
        for (int i = 0; i < STEPS; i++)
            step(&state);
        expect_every_segment_whole_again();
        pool_destroy(&f.pool);
    }
}
