#include "pool/free_index.h"

#define BIT(index) ((uint64_t)1 << (index) % FREE_BINS_PER_WORD)

uint8_t size_class_of(const struct block *block)
{
    bool too_far = block->kind == SEGMENT_LARGE && block_offset(block) >= EXPORTABLE_SPAN;
    return too_far ? (uint8_t)CLASS_UNEXPORTABLE : (uint8_t)block->kind;
}

static size_t bin_for(size_t size)
{
    return size_left(size, 1) / BLOCK_ALIGNMENT;
}

/* Not utlist, whose head points to its tail: that is one more cache miss a call. */
static void add_to_bin(struct free_index *index, struct block *block)
{
    size_t bin = bin_for(block->size);
    block->prev = NULL;
    block->next = index->bins[bin];
    if (block->next)
        block->next->prev = block;
    index->bins[bin] = block;
    index->bins_in_use[bin / FREE_BINS_PER_WORD] |= BIT(bin);
    index->words_in_use |= BIT(bin / FREE_BINS_PER_WORD);
}

static void remove_from_bin(struct free_index *index, struct block *block)
{
    size_t bin = bin_for(block->size);
    size_t word = bin / FREE_BINS_PER_WORD;
    *(block->prev ? &block->prev->next : &index->bins[bin]) = block->next;
    if (block->next)
        block->next->prev = block->prev;
    if (!index->bins[bin])
        index->bins_in_use[word] &= ~BIT(bin);
    if (!index->bins_in_use[word])
        index->words_in_use &= ~BIT(word);
}

static struct block *first_from_bin(const struct free_index *index, size_t bin)
{
    if (bin >= FREE_BINS)
        return NULL;
    size_t word = bin / FREE_BINS_PER_WORD;
    uint64_t bins = index->bins_in_use[word] & ~(BIT(bin) - 1);
    if (!bins) {
        uint64_t later_words = index->words_in_use & ~((BIT(word) << 1) - 1);
        if (!later_words)
            return NULL;
        word = (size_t)__builtin_ctzll(later_words);
        bins = index->bins_in_use[word];
    }
    return index->bins[word * FREE_BINS_PER_WORD + (size_t)__builtin_ctzll(bins)];
}

void free_index_add(struct free_index *index, struct block *block)
{
    unsigned size_class = block->size_class;
    if (size_class == SEGMENT_SMALL)
        add_to_bin(index, block);
    else
        tree_insert(&index->trees[size_class], BLOCKS_BY_SIZE, &block->node);
}

void free_index_remove(struct free_index *index, struct block *block)
{
    unsigned size_class = block->size_class;
    if (size_class == SEGMENT_SMALL)
        remove_from_bin(index, block);
    else
        tree_remove(&index->trees[size_class], BLOCKS_BY_SIZE, &block->node);
}

struct block *free_index_best_fit(const struct free_index *index, unsigned size_class, size_t size)
{
    if (size_class == SEGMENT_SMALL)
        return first_from_bin(index, bin_for(size));
    return (struct block *)tree_ceiling(&index->trees[size_class], BLOCKS_BY_SIZE,
                                        (struct tree_key){size, 0});
}

struct block *free_index_next(const struct free_index *index, const struct block *block)
{
    unsigned size_class = block->size_class;
    if (size_class == SEGMENT_SMALL)
        return block->next ? block->next : first_from_bin(index, bin_for(block->size) + 1);
    return (struct block *)tree_next(&index->trees[size_class], BLOCKS_BY_SIZE, &block->node);
}

size_t free_index_largest(const struct free_index *index, unsigned size_class)
{
    const struct block *largest = (struct block *)tree_floor(
        &index->trees[size_class], BLOCKS_BY_SIZE, (struct tree_key){SIZE_MAX, 0});
    return largest ? largest->size : 0;
}
