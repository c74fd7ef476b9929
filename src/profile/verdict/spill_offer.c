#include "profile/verdict/spill_offer.h"

#include "base/size.h"

enum {
    LEAST_STEPS = 8,
    /* What each GiB that is lacking added to a step, in "Spilling" of docs/benchmarks.md. */
    LEAST_MILLISECONDS_FOR_A_GIB = 30,
    MOST_MILLISECONDS_FOR_A_GIB = 100
};

/* Rounded down to a multiple of ten. */
static size_t milliseconds_for(uint64_t shortfall, size_t for_a_gib)
{
    return (size_t)(shortfall / MIB * for_a_gib / 1024 / 10 * 10);
}

/* Where the tensors have come and gone many times and fitted, this step is a rare large one. */
static bool is_a_small_spike(const struct shortage *shortage, uint64_t shortfall)
{
    return shortage->snapshot.tensors.swings >= LEAST_STEPS &&
           shortfall <= shortage_whole(shortage) / 4;
}

/* Otherwise the inspector knows only what was in use, which says little of the whole step. */
static bool is_training_of_known_need(const struct shortage *shortage, uint64_t shortfall)
{
    const struct inspection *found = &shortage->inspection;
    bool has_stepped = found->roles[PURPOSE_GRADIENTS] + found->roles[PURPOSE_OPTIMIZER] > 0;
    return found->needed > shortage_room(shortage) && (found->fitting_batch || has_stepped) &&
           shortfall <= shortage_whole(shortage);
}

/* A key-value cache is all read for each token, and a graph's memory cannot be told apart. */
static bool has_cold_tensors(const struct shortage *shortage)
{
    return shortage_asker(shortage) == FRAMEWORK_PYTORCH && shortage->oom.kind != KIND_ASYNC &&
           shortage->inspection.roles[PURPOSE_KV_CACHE] == 0 &&
           shortage->snapshot.tensors.in_graphs == 0 &&
           shortage->oom.size <= shortage_whole(shortage);
}

/* The shortfall is a lower bound, and PyTorch's cache needs host memory too. */
void spill_offer_add(struct text *remedy, const struct shortage *shortage, uint64_t shortfall)
{
    uint64_t whole = shortage_whole(shortage);
    uint64_t size = size_min(2 * shortfall + whole / 2, shortage->oom.spillable);
    size_t unit = size >= 8 * GIB ? GIB : MIB;
    bool is_spike = is_a_small_spike(shortage, shortfall);
    if (!has_cold_tensors(shortage) || size < 2 * shortfall + whole / 8 ||
        !(is_spike || is_training_of_known_need(shortage, shortfall)))
        return;
    text_format(remedy,
                " %s GPUPOOL_SPILL=%zu%c, which moves what does not fit to host memory and back. "
                "On PCIe 5 that adds about %zu to %zu ms to %s, more on a slower bus, "
                "and at first 0.3 to 0.7 s for each GiB it pins.",
                is_spike ? "Earlier steps fitted, so a rare large one would finish with"
                         : "Or run it unchanged with",
                (size_t)(size / unit), unit == GIB ? 'G' : 'M',
                milliseconds_for(shortfall, LEAST_MILLISECONDS_FOR_A_GIB),
                milliseconds_for(shortfall, MOST_MILLISECONDS_FOR_A_GIB) + 10,
                is_spike ? "that step" : "each step");
}
