#include "cli/plots/bands.h"

#include "base/hash.h"
#include "base/size.h"
#include "cli/common/host.h"

enum {
    LEAST_SLOTS = 8
};

struct band_amount {
    uint64_t in_use;
    uint64_t in_cache;
};

/* A slot's new high touches no band. Each notes what it had then when it next changes. */
struct band {
    const char *name;
    struct band_amount now;
    struct band_amount at_most;
    uint64_t last_change;
    UT_hash_handle hh;
};

static struct band_amount amount_at_most(const struct bands *bands, const struct band *band)
{
    return band->last_change <= bands->changes_at_most ? band->now : band->at_most;
}

static struct band_slot levels_now(const struct bands *bands)
{
    uint64_t of_pytorch = bands->in_tensors + (bands->sees_tensors ? 0 : bands->in_cache);
    return (struct band_slot){bands->in_other + of_pytorch,
                              bands->sees_tensors ? size_left(bands->in_cache, of_pytorch)
                                                  : bands->cached,
                              .spare = bands->spare};
}

static void close_slot(struct bands *bands)
{
    struct band_slot *slot = &bands->slots[bands->count - 1];
    memset(slot->largest, 0, sizeof slot->largest);
    for (const struct band *band = bands->by_name; band; band = band->hh.next) {
        struct band_amount amount = amount_at_most(bands, band);
        struct band_height height = {band->name,
                                     amount.in_use + (bands->sees_tensors ? 0 : amount.in_cache)};
        for (size_t i = 0; i < BANDS_IN_A_SLOT && height.bytes > 0; i++) {
            struct band_height kept = slot->largest[i];
            if (height.bytes > kept.bytes) {
                slot->largest[i] = height;
                height = kept;
            }
        }
    }
}

static void open_slot(struct bands *bands)
{
    bands->slots[bands->count++] = levels_now(bands);
    bands->changes_at_most = bands->changes;
}

static size_t most_slots(const struct bands *bands)
{
    return (size_t)BANDS_MOST_SLOTS >> bands->thinning_log2;
}

/* The slots must be closed. */
static void double_slots(struct bands *bands)
{
    struct band_slot *slots = bands->slots;
    for (size_t i = 0; i < bands->count; i++)
        if (i % 2 == 0 || slots[i].in_use > slots[i / 2].in_use)
            slots[i / 2] = slots[i];
    bands->count = (bands->count + 1) / 2;
    bands->slot_log2++;
}

void bands_advance(struct bands *bands, uint64_t t)
{
    if (!bands->slots) {
        bands->slots = host_must(calloc(most_slots(bands), sizeof *bands->slots));
        open_slot(bands);
    }
    if (t >> bands->slot_log2 < bands->count)
        return;
    close_slot(bands);
    /* Slots in which nothing happens are all alike. */
    struct band_slot closed = bands->slots[--bands->count];
    open_slot(bands);
    close_slot(bands);
    struct band_slot quiet = bands->slots[bands->count - 1];
    bands->slots[bands->count - 1] = closed;
    for (;;) {
        while (bands->count < size_min(t >> bands->slot_log2, most_slots(bands)))
            bands->slots[bands->count++] = quiet;
        if (bands->count < most_slots(bands))
            break;
        double_slots(bands);
    }
    open_slot(bands);
}

static void note_levels(struct bands *bands)
{
    struct band_slot *slot = &bands->slots[bands->count - 1];
    struct band_slot now = levels_now(bands);
    if (now.in_use < slot->in_use)
        return;
    *slot = now;
    bands->changes_at_most = bands->changes;
}

void bands_change(struct bands *bands, const char *name, enum band_kind kind, uint64_t rise)
{
    struct band *band;
    HASH_FIND(hh, bands->by_name, (const void *)&name, sizeof name, band);
    if (!band) {
        band = HOST_NEW(struct band);
        band->name = name;
        HOST_HASH_ADD(bands->by_name, name, band);
    }
    band->at_most = amount_at_most(bands, band);
    band->last_change = ++bands->changes;
    *(kind == BAND_TENSOR_CACHE ? &band->now.in_cache : &band->now.in_use) += rise;
    uint64_t *const totals[] = {&bands->in_tensors, &bands->in_cache, &bands->in_other};
    *totals[kind] += rise;
    /* Until now the whole cache counted as in use. */
    if (kind == BAND_TENSORS && !bands->sees_tensors) {
        bands->sees_tensors = true;
        bands->slots[bands->count - 1].in_use = 0;
    }
    note_levels(bands);
}

void bands_set_spare(struct bands *bands, uint64_t bytes)
{
    bands->spare = bytes;
}

void bands_set_cached(struct bands *bands, uint64_t bytes)
{
    bands->cached = bytes;
}

void bands_finish(struct bands *bands, uint64_t end_t)
{
    bands_advance(bands, end_t);
    close_slot(bands);
    struct band *band;
    HASH_DRAIN (bands->by_name, band)
        continue;
}

void bands_thin(struct bands *bands, size_t thinning)
{
    while ((size_t)1 << bands->thinning_log2 < thinning && most_slots(bands) > LEAST_SLOTS)
        bands->thinning_log2++;
    if (!bands->slots)
        return;
    if (bands->by_name)
        close_slot(bands);
    while (bands->count > most_slots(bands))
        double_slots(bands);
    bands->slots = host_must(reallocarray(bands->slots, most_slots(bands), sizeof *bands->slots));
}

void bands_clear(struct bands *bands)
{
    struct band *band;
    HASH_DRAIN (bands->by_name, band)
        continue;
    free(bands->slots);
}
