#include "pool/policy.h"

#include "pool/segment.h"

/* Smaller pages take longer to map than to copy, and larger ones mix hot and cold tensors. */
#define LARGEST_MOVABLE_HANDLE (32 * MIB)

size_t policy_wanted_limit(const struct settings *settings, int ordinal, size_t capacity)
{
    return settings_bytes(settings->limit.of[ordinal], capacity, SIZE_UNLIMITED);
}

/* The driver's cost goes by the handle. But one is copied whole when it is cut, so under 1%. */
static size_t largest_handle(size_t whole, size_t spill)
{
    size_t most = spill > 0 ? LARGEST_MOVABLE_HANDLE : 512 * MIB;
    return size_max(size_round_down(size_min(whole / 128, most), DRIVER_PAGE), DRIVER_PAGE);
}

static size_t stranding_budget(struct amount wanted, size_t whole)
{
    bool is_unlimited = wanted.form == AMOUNT_PERCENT && wanted.percent >= 100;
    return is_unlimited ? SIZE_UNLIMITED : settings_bytes(wanted, whole, whole / 100);
}

struct policy policy_for_device(const struct settings *settings, int ordinal, size_t capacity)
{
    size_t wanted = policy_wanted_limit(settings, ordinal, capacity);
    size_t whole = size_min(wanted, capacity);
    size_t initial = settings_bytes(settings->initial.of[ordinal], whole, 0);
    size_t grow = settings_bytes(settings->grow.of[ordinal], whole, 0);
    size_t spill = settings_bytes(settings->spill.of[ordinal], whole, 0);
    struct amount max_stranded = settings->max_stranded.of[ordinal];
    /* Each of these, once changed, asks for hits rather than for free memory. */
    bool is_sparing = !settings->maps_segments &&
                      settings->max_cached.of[ordinal].form == AMOUNT_WORD &&
                      stranding_budget(max_stranded, whole) != SIZE_UNLIMITED &&
                      settings->idle_release != SETTINGS_NEVER;
    return (struct policy){
        .limit = wanted == SIZE_UNLIMITED ? wanted : whole,
        .initial = initial,
        .grow = grow,
        .max_cached = settings_bytes(settings->max_cached.of[ordinal], whole, POLICY_AUTO_CACHE),
        .max_stranded = stranding_budget(max_stranded, whole),
        .isolates_whole_pages =
            max_stranded.form == AMOUNT_WORD && initial == 0 && grow <= DRIVER_PAGE,
        .headroom = settings_bytes(settings->headroom.of[ordinal], capacity, 0),
        .spill = spill,
        .idle_release = settings->idle_release,
        .releases_one_offs = is_sparing,
        .retry_rate = settings->retry_rate,
        .retry_count = settings->retry_count,
        .largest_handle = settings->maps_segments && settings->mode == MODE_POOL
                              ? largest_handle(whole, spill)
                              : 0,
        .observe = settings->mode == MODE_OBSERVE,
    };
}

struct policy policy_for_pinned(const struct settings *settings, size_t host_memory)
{
    size_t cap = settings_bytes(settings->pinned_max_cached, host_memory, 0);
    return (struct policy){
        .limit = SIZE_UNLIMITED,
        .max_cached = settings->mode == MODE_POOL ? cap : 0,
        .max_stranded = cap / 4,
        .idle_release = settings->idle_release,
        .releases_one_offs = settings->idle_release != SETTINGS_NEVER,
    };
}

/* Pinning is slow, so all of it is kept for the next spike. */
struct policy policy_for_spilled(const struct policy *of_device)
{
    return (struct policy){
        .limit = of_device->spill,
        .max_cached = of_device->observe ? 0 : of_device->spill,
        .max_stranded = SIZE_UNLIMITED,
        .idle_release = SETTINGS_NEVER,
    };
}
