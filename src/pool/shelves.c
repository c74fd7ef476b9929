#include "pool/shelves.h"

#define BIT(index) ((uint64_t)1 << (index) % SHELF_BINS_PER_WORD)

unsigned shelf_of(const struct block *block)
{
    bool too_far = block->kind == SEGMENT_LARGE && block_offset(block) >= EXPORTABLE_SPAN;
    return too_far ? (unsigned)SHELF_UNEXPORTABLE : (unsigned)block->kind;
}

static size_t bin_for(size_t size)
{
    return size_left(size, 1) / BLOCK_ALIGNMENT;
}

/* Not utlist, whose head points to its tail: that is one more cache miss a call. */
static void add_to_bin(struct shelves *shelves, struct block *block)
{
    size_t bin = bin_for(block->size);
    block->prev = NULL;
    block->next = shelves->bins[bin];
    if (block->next)
        block->next->prev = block;
    shelves->bins[bin] = block;
    shelves->bins_in_use[bin / SHELF_BINS_PER_WORD] |= BIT(bin);
    shelves->words_in_use |= BIT(bin / SHELF_BINS_PER_WORD);
}

static void remove_from_bin(struct shelves *shelves, struct block *block)
{
    size_t bin = bin_for(block->size);
    size_t word = bin / SHELF_BINS_PER_WORD;
    *(block->prev ? &block->prev->next : &shelves->bins[bin]) = block->next;
    if (block->next)
        block->next->prev = block->prev;
    if (!shelves->bins[bin])
        shelves->bins_in_use[word] &= ~BIT(bin);
    if (!shelves->bins_in_use[word])
        shelves->words_in_use &= ~BIT(word);
}

static struct block *first_from_bin(const struct shelves *shelves, size_t bin)
{
    if (bin >= SHELF_BINS)
        return NULL;
    size_t word = bin / SHELF_BINS_PER_WORD;
    uint64_t bins = shelves->bins_in_use[word] & ~(BIT(bin) - 1);
    if (!bins) {
        uint64_t later_words = shelves->words_in_use & ~((BIT(word) << 1) - 1);
        if (!later_words)
            return NULL;
        word = (size_t)__builtin_ctzll(later_words);
        bins = shelves->bins_in_use[word];
    }
    return shelves->bins[word * SHELF_BINS_PER_WORD + (size_t)__builtin_ctzll(bins)];
}

void shelves_add(struct shelves *shelves, struct block *block)
{
    unsigned shelf = shelf_of(block);
    if (shelf == SEGMENT_SMALL)
        add_to_bin(shelves, block);
    else
        tree_insert(&shelves->trees[shelf], BLOCKS_BY_SIZE, &block->node);
}

void shelves_remove(struct shelves *shelves, struct block *block)
{
    unsigned shelf = shelf_of(block);
    if (shelf == SEGMENT_SMALL)
        remove_from_bin(shelves, block);
    else
        tree_remove(&shelves->trees[shelf], BLOCKS_BY_SIZE, &block->node);
}

struct block *shelves_best_fit(const struct shelves *shelves, unsigned shelf, size_t size)
{
    if (shelf == SEGMENT_SMALL)
        return first_from_bin(shelves, bin_for(size));
    return (struct block *)tree_ceiling(&shelves->trees[shelf], BLOCKS_BY_SIZE,
                                        (struct tree_key){size, 0});
}

struct block *shelves_next(const struct shelves *shelves, const struct block *block)
{
    unsigned shelf = shelf_of(block);
    if (shelf == SEGMENT_SMALL)
        return block->next ? block->next : first_from_bin(shelves, bin_for(block->size) + 1);
    return (struct block *)tree_next(&shelves->trees[shelf], BLOCKS_BY_SIZE, &block->node);
}

size_t shelves_largest(const struct shelves *shelves, unsigned shelf)
{
    const struct block *largest = (struct block *)tree_floor(&shelves->trees[shelf], BLOCKS_BY_SIZE,
                                                             (struct tree_key){SIZE_MAX, 0});
    return largest ? largest->size : 0;
}
