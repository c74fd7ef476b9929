/* A device's figures, the last verdict, and the trimming of a cache. None makes a context. */
#include <stdlib.h>
#include <string.h>

#include "allocator/device/process.h"
#include "allocator/failure/announce.h"
#include "allocator/memory/cut.h"
#include "allocator/memory/release.h"
#include "api/devices.h"
#include "profile/live/live.h"
#include "profile/live/snapshots.h"
#include "profile/verdict/wording.h"

/* NULL where the pool has not met it. */
static struct device *device_if_open(int ordinal)
{
    return process_active() ? device_at(ordinal) : NULL;
}

static gpupool_statistics statistics_of(struct device *device)
{
    const struct usage *usage = &device->ledger.card;
    device_lock(device);
    gpupool_statistics statistics = {.live = size_left(usage->live, usage->off_card),
                                     .held = size_left(usage->held, usage->off_card),
                                     .pending = usage->pending,
                                     .cached = usage->cached,
                                     .stranded = usage_stranded(usage),
                                     .peak_live = size_min(usage->peak_live, device_whole(device)),
                                     .peak_held = size_min(usage->peak_held, device_whole(device)),
                                     .allocations = usage->counters.allocations,
                                     .hits = usage->counters.hits,
                                     .frees = ledger_device_balance(&device->ledger).pooled.frees,
                                     .retries = usage->counters.retries,
                                     .failures = usage->counters.failures,
                                     .pinned_live = device->ledger.pinned.live,
                                     .pinned_held = device->ledger.pinned.held,
                                     .pinned_cached = device->ledger.pinned.cached,
                                     .staged_copies = device->ledger.history.staged_copies,
                                     .staged_bytes = device->ledger.history.staged_bytes,
                                     .unpooled = device->ledger.unpooled.live,
                                     .tensor_failures = device->ledger.history.tensor_failures,
                                     .spilled = ledger_spilled(&device->ledger),
                                     .peak_spilled = device->ledger.peak_spilled};
    device_unlock(device);
    struct event tensors;
    if (live_totals((uint32_t)device->ordinal, TOTALS_OF_RUN, &tensors)) {
        statistics.tensors = tensors.allocated;
        statistics.peak_tensors = tensors.most;
        statistics.framework_cached = size_left(tensors.reserved, tensors.allocated);
    }
    return statistics;
}

gpupool_status gpupool_stats(int device, gpupool_statistics *statistics, size_t size)
{
    REQUIRE(statistics, "statistics is null");
    memset(statistics, 0, size);
    TRY(devices_check(device));
    struct device *open = device_if_open(device);
    gpupool_statistics known = open ? statistics_of(open) : (gpupool_statistics){0};
    memcpy(statistics, &known, size_min(size, sizeof known));
    return GPUPOOL_OK;
}

gpupool_status gpupool_holders(int device, gpupool_holder *holders, size_t *count)
{
    enum {
        MOST_ROWS = 1 << 16
    };
    REQUIRE(count, "count is null");
    size_t room = size_min(*count, MOST_ROWS);
    *count = 0;
    REQUIRE(holders || room == 0, "holders is null");
    TRY(devices_check(device));
    if (room == 0 || !device_if_open(device))
        return GPUPOOL_OK;
    struct rank *rows = malloc(room * sizeof *rows);
    if (!rows)
        return status_fail(GPUPOOL_OUT_OF_MEMORY, "cannot list the holders: out of host memory");
    *count = live_list_sites((uint32_t)device, false, rows, room);
    for (size_t i = 0; i < *count; i++) {
        const struct holder_row *row = &rows[i].holder;
        holders[i] = (gpupool_holder){
            row->name,   rows[i].qualifier,           row->bytes,
            row->growth, row->basis == BASIS_SAMPLED, row->basis >= BASIS_RESERVED};
    }
    free(rows);
    return GPUPOOL_OK;
}

struct verdict_texts {
    struct verdict verdict;
    char whole[VERDICT_LONGEST_TEXT];
};

static pthread_key_t texts_key;

static void make_texts_key(void)
{
    pthread_key_create(&texts_key, free);
}

/* On the heap, since few threads ever ask, and a preloaded library has little thread-local room. */
static struct verdict_texts *texts_of_thread(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_texts_key);
    struct verdict_texts *texts = pthread_getspecific(texts_key);
    if (!texts && (texts = malloc(sizeof *texts)) && pthread_setspecific(texts_key, texts) != 0) {
        free(texts);
        return NULL;
    }
    return texts;
}

gpupool_status gpupool_verdict(gpupool_explanation *explanation, size_t size)
{
    REQUIRE(explanation, "explanation is null");
    memset(explanation, 0, size);
    struct failure_record failure;
    if (!process_was_active() || !announce_last_failure(&failure))
        return GPUPOOL_OK;
    struct verdict_texts *texts = texts_of_thread();
    if (!texts)
        return status_fail(GPUPOOL_OUT_OF_MEMORY, "cannot give the verdict: out of host memory");
    struct text whole = TEXT_IN(texts->whole);
    const struct inspection *found = &failure.shortage.inspection;
    verdict_judge(&failure.shortage, &texts->verdict);
    wording_add_verdict(&whole, "", &failure.shortage);
    gpupool_explanation known = {verdict_cause_words[texts->verdict.cause],
                                 texts->verdict.why,
                                 texts->verdict.remedy,
                                 text_end(&whole),
                                 found->roles[PURPOSE_WEIGHTS],
                                 found->roles[PURPOSE_GRADIENTS],
                                 found->roles[PURPOSE_OPTIMIZER],
                                 found->roles[PURPOSE_ACTIVATIONS],
                                 found->roles[PURPOSE_KV_CACHE],
                                 found->roles[PURPOSE_OTHER],
                                 found->needed,
                                 texts->verdict.fitting_batch};
    memcpy(explanation, &known, size_min(size, sizeof known));
    return GPUPOOL_OK;
}

static size_t trim(struct device *device)
{
    device_lock(device);
    release_finish_frees_relock(device);
    size_t released = release_cache_relock(device, &device->ledger.card);
    released += release_cache_relock(device, &device->ledger.pinned);
    released += release_cache_relock(device, &device->ledger.spilled);
    device_unlock(device);
    return released + cut_handles(device, SIZE_MAX, CUT_TIMEOUT_BEFORE_FAILURE);
}

gpupool_status gpupool_trim(int device, size_t *released_bytes)
{
    gpupool_status status = devices_check(device);
    struct device *open = status == GPUPOOL_OK ? device_if_open(device) : NULL;
    size_t released = open ? trim(open) : 0;
    if (released_bytes)
        *released_bytes = released;
    return status;
}
