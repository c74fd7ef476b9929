#include "profile/cupti/copies.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "base/hash.h"
#include "base/lock.h"
#include "base/size.h"
#include "profile/log/queue.h"
#include "profile/log/writer.h"

enum {
    /* CUPTI holds a buffer back while any copy in it is unfinished, so they are small. */
    BUFFER_SIZE = 32 << 10,
    /* CUPTI 12.8 put a batch's count at the end of the record. Our headers may be older. */
    FIRST_VERSION_WITH_COUNT = 26,
    COUNT_OFFSET = 88
};

/* The fields up to the stream have kept their places in every version. */
#if CUPTI_API_VERSION >= 26
typedef CUpti_ActivityMemcpy6 copy_record;
_Static_assert(offsetof(copy_record, copyCount) == COUNT_OFFSET, "the count is where it is read");
#else
typedef CUpti_ActivityMemcpy5 copy_record;
#endif

_Static_assert(offsetof(copy_record, streamId) == offsetof(CUpti_ActivityMemcpyPtoP4, streamId),
               "a peer copy starts as any other does");

static atomic_bool records_have_count;

/* Staged copies. */

/* Pieces whose records have not come yet. CUPTI gives one id to all those of one runtime call. */
struct awaited_pieces {
    uint64_t correlation_id;
    UT_hash_handle hh;
    size_t count;
    struct staged_piece last;
};

static struct lock pieces_lock = LOCK_INITIALIZER(LOCK_STAGED_PIECES);
static struct awaited_pieces *awaited;
static THREAD_LOCAL const struct staged_piece *piece_being_queued;

const CUpti_CallbackId copies_calls[] = {CUPTI_DRIVER_TRACE_CBID_cuMemcpyHtoDAsync_v2,
                                         CUPTI_DRIVER_TRACE_CBID_cuMemcpyDtoHAsync_v2, 0};

void copies_set_piece(const struct staged_piece *piece)
{
    piece_being_queued = piece;
}

static void await_piece(uint64_t id, struct staged_piece piece)
{
    struct awaited_pieces *pieces;
    HASH_FIND(hh, awaited, &id, sizeof id, pieces);
    if (!pieces && (pieces = calloc(1, sizeof *pieces))) {
        pieces->correlation_id = id;
        HASH_ADD(hh, awaited, correlation_id, sizeof id, pieces);
    }
    if (!pieces || !HASH_WAS_ADDED(pieces)) {
        free(pieces);
        return;
    }
    pieces->count++;
    pieces->last = piece;
}

bool copies_hear(CUpti_CallbackId call, const CUpti_CallbackData *data)
{
    if (call != copies_calls[0] && call != copies_calls[1])
        return false;
    if (piece_being_queued && data->callbackSite == CUPTI_API_ENTER) {
        lock_take(&pieces_lock);
        await_piece(data->correlationId, *piece_being_queued);
        lock_release(&pieces_lock);
    }
    return true;
}

/* False where the record is not a piece's. */
static bool take_piece(uint64_t id, struct staged_piece *piece)
{
    struct awaited_pieces *pieces;
    lock_take(&pieces_lock);
    HASH_FIND(hh, awaited, &id, sizeof id, pieces);
    bool is_piece = pieces != NULL;
    if (pieces && --pieces->count == 0) {
        *piece = pieces->last;
        HASH_DELETE(hh, awaited, pieces);
        free(pieces);
    }
    lock_release(&pieces_lock);
    return is_piece;
}

/* Records. */

/* 0 for a single copy. A peer copy's record has other fields there. */
static uint64_t batch_count_of(const copy_record *record)
{
    uint64_t count = 0;
    if (records_have_count && record->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
        memcpy(&count, (const char *)record + COUNT_OFFSET, sizeof count);
    return count > 1 ? count : 0;
}

static enum event_direction direction_of(const copy_record *record)
{
    switch (record->copyKind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOA:
        return DIRECTION_TO_DEVICE;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOH:
        return DIRECTION_TO_HOST;
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOH:
        return DIRECTION_ON_HOST;
    case CUPTI_ACTIVITY_MEMCPY_KIND_PTOP:
        return DIRECTION_TO_PEER;
    case CUPTI_ACTIVITY_MEMCPY_KIND_UNKNOWN:
        return DIRECTION_NONE;
    default:
        return DIRECTION_ON_DEVICE;
    }
}

static bool either_is(const copy_record *record, CUpti_ActivityMemoryKind kind)
{
    return record->srcKind == kind || record->dstKind == kind;
}

static enum event_host_memory host_memory_of(const copy_record *record)
{
    if (either_is(record, CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE))
        return HOST_PAGEABLE;
    if (either_is(record, CUPTI_ACTIVITY_MEMORY_KIND_PINNED))
        return HOST_PINNED;
    return either_is(record, CUPTI_ACTIVITY_MEMORY_KIND_MANAGED) ? HOST_MANAGED : HOST_NONE;
}

static void log_copy(const copy_record *record, uint64_t cuptis_lead)
{
    struct staged_piece piece = {0};
    enum event_host_memory host_memory = host_memory_of(record);
    bool staged = host_memory == HOST_PINNED && take_piece(record->correlationId, &piece);
    if (staged && piece.whole_size == 0)
        return;
    bool timed = record->start > 0 && record->end >= record->start;
    uint64_t start = record->start - cuptis_lead;
    start = staged ? size_min(start, piece.began) : start;
    queue_add(&(struct event){.type = EVENT_COPY,
                              .t = timed ? queue_time_of(start) : 0,
                              .device = record->deviceId,
                              .size = staged ? piece.whole_size : record->bytes,
                              .direction = direction_of(record),
                              .host_memory = staged ? HOST_PAGEABLE : host_memory,
                              .staged = staged,
                              .count = batch_count_of(record),
                              .stream = record->streamId,
                              .duration = timed ? record->end - cuptis_lead - start : 0},
              0);
}

static void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records)
{
    *buffer = malloc(BUFFER_SIZE);
    *size = *buffer ? BUFFER_SIZE : 0;
    *most_records = 0;
}

/* CUPTI's clock is left as it is, for the profiler that may come after us. */
static void read_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                        size_t filled)
{
    uint64_t cuptis_now = 0;
    size_t dropped = 0;
    cupti.cuptiGetTimestamp(&cuptis_now);
    uint64_t cuptis_lead = cuptis_now - clock_now();
    for (CUpti_Activity *record = NULL;
         cupti.cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS;)
        if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY ||
            record->kind == CUPTI_ACTIVITY_KIND_MEMCPY2)
            log_copy((const copy_record *)record, cuptis_lead);
    free(buffer);

    cupti.cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
    if (dropped > 0)
        queue_add(&(struct event){.type = EVENT_CUPTI, .dropped = (uint32_t)dropped}, 0);
    writer_keep_up();
}

CUptiResult copies_start(void)
{
    uint32_t version = 0;
    records_have_count =
        cupti.cuptiGetVersion(&version) == CUPTI_SUCCESS && version >= FIRST_VERSION_WITH_COUNT;
    CUptiResult result = cupti.cuptiActivityRegisterCallbacks(give_buffer, read_buffer);
    return result == CUPTI_SUCCESS ? cupti.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY) : result;
}

void copies_collect(void)
{
    cupti.cuptiActivityFlushAll(0);
}

void copies_stop(void)
{
    cupti.cuptiActivityDisable(CUPTI_ACTIVITY_KIND_MEMCPY);
    cupti.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}
