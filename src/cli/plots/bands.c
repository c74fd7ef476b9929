#include "cli/plots/bands.h"

#include "base/size.h"
#include "cli/common/host.h"

enum {
    LEAST_SLOTS = 8
};

struct band {
    struct holder holder;
    const char *name;
    uint64_t in_cache; /* of its bytes, until there are tensors */
};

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
    for (struct holder *holder = bands->by_name.listed; holder; holder = holder->next_listed) {
        struct band_height height = {((const struct band *)holder)->name,
                                     holder_at_peak(&bands->by_name, holder).bytes};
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
    holder_table_mark_peak(&bands->by_name);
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
    holder_table_mark_peak(&bands->by_name);
}

/* Until the first tensor, the whole cache counts as in use. */
static void forget_cache(struct bands *bands)
{
    for (struct holder *holder = bands->by_name.by_key; holder; holder = holder->hh.next)
        holder_table_change(&bands->by_name, holder)->bytes -= ((struct band *)holder)->in_cache;
    bands->sees_tensors = true;
    bands->slots[bands->count - 1].in_use = 0;
}

void bands_change(struct bands *bands, const char *name, enum band_kind kind, uint64_t rise)
{
    const void *key = (const void *)&name;
    struct band *band = holder_table_find(&bands->by_name, key, sizeof name);
    if (!band)
        band = host_must(holder_table_add(&bands->by_name, key, sizeof name, sizeof *band));
    band->name = name;
    if (kind == BAND_TENSORS && !bands->sees_tensors)
        forget_cache(bands);
    if (kind != BAND_TENSOR_CACHE || !bands->sees_tensors)
        holder_table_change(&bands->by_name, &band->holder)->bytes += rise;
    band->in_cache += kind == BAND_TENSOR_CACHE ? rise : 0;
    uint64_t *const totals[] = {&bands->in_tensors, &bands->in_cache, &bands->in_other};
    *totals[kind] += rise;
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
    holder_table_clear(&bands->by_name);
}

void bands_thin(struct bands *bands, size_t thinning)
{
    while ((size_t)1 << bands->thinning_log2 < thinning && most_slots(bands) > LEAST_SLOTS)
        bands->thinning_log2++;
    if (!bands->slots)
        return;
    if (bands->by_name.by_key)
        close_slot(bands);
    while (bands->count > most_slots(bands))
        double_slots(bands);
    bands->slots = host_must(reallocarray(bands->slots, most_slots(bands), sizeof *bands->slots));
}

void bands_clear(struct bands *bands)
{
    holder_table_clear(&bands->by_name);
    free(bands->slots);
}
