/* The transferer's calls: their checks, their context and their messages. */
#include <stdlib.h>

#include "api/devices.h"
#include "base/size.h"
#include "driver/driver.h"
#include "transfer/transferer.h"

_Static_assert(GPUPOOL_TO_DEVICE - LANE_TO_DEVICE == 0 && GPUPOOL_TO_HOST - LANE_TO_HOST == 0 &&
                   GPUPOOL_ON_DEVICE - LANE_ON_DEVICE == 0,
               "a direction is the index of its lane");

struct gpupool_transfer {
    struct transferer transferer;
    int device;
};

gpupool_status gpupool_transfer_create(gpupool_transfer **transfer, int device, unsigned flags)
{
    bool pushed;
    REQUIRE(transfer, "transfer is null");
    *transfer = NULL;
    REQUIRE(!(flags & ~(unsigned)GPUPOOL_OWN_STREAMS), "unknown flags");
    TRY(devices_enter(device, &pushed));
    gpupool_transfer *made = malloc(sizeof *made);
    CUresult result = made ? transferer_open(&made->transferer, flags & GPUPOOL_OWN_STREAMS)
                           : CUDA_ERROR_OUT_OF_MEMORY;
    driver_leave_context(pushed);
    if (!made || result != CUDA_SUCCESS) {
        free(made);
        return status_of(result, "make a transferer for device %d", device);
    }
    made->device = device;
    *transfer = made;
    return GPUPOOL_OK;
}

gpupool_status gpupool_transfer_destroy(gpupool_transfer *transfer)
{
    if (transfer)
        transferer_close(&transfer->transferer);
    free(transfer);
    return GPUPOOL_OK;
}

static gpupool_status enter(const gpupool_transfer *transfer, bool *pushed)
{
    if (!transferer_context_lives(&transfer->transferer))
        return status_fail(GPUPOOL_DEVICE_UNUSABLE,
                           "the transferer's context on device %d has ended", transfer->device);
    return status_of(driver_enter_context(transfer->transferer.context, pushed), "use device %d",
                     transfer->device);
}

/*
 * The status of `call`, made in the transferer's context. The rest say what it was to do. Our
 * streams are in no capture, so a wait for them must not break one.
 */
#define IN_CONTEXT(call, deed, ...)                                            \
    ({                                                                         \
        bool pushed = false;                                                   \
        TRY(enter(transfer, &pushed));                                         \
        CUresult result = IN_RELAXED_MODE(call);                               \
        driver_leave_context(pushed);                                          \
        status_of(result, deed " device %d", ##__VA_ARGS__, transfer->device); \
    })

#define CHECKED_LANE()                                             \
    ({                                                             \
        REQUIRE(transfer, "transfer is null");                     \
        REQUIRE((unsigned)direction < LANES, "no such direction"); \
        &transfer->transferer.lanes[direction];                    \
    })

static const char *const ways[] = {
    [LANE_TO_DEVICE] = "to", [LANE_TO_HOST] = "from", [LANE_ON_DEVICE] = "on"};

gpupool_status gpupool_transfer_copy(gpupool_transfer *transfer, gpupool_direction direction,
                                     void *to, const void *from, size_t size)
{
    struct lane *lane = CHECKED_LANE();
    REQUIRE((to && from) || size == 0, "to or from is null");
    return IN_CONTEXT(lane_copy(lane, to, from, size), "copy %s %s", SIZE_TEXT(size),
                      ways[direction]);
}

gpupool_status gpupool_transfer_record(gpupool_transfer *transfer, gpupool_direction direction)
{
    struct lane *lane = CHECKED_LANE();
    return IN_CONTEXT(lane_record(lane), "record the copies %s", ways[direction]);
}

gpupool_status gpupool_transfer_query(gpupool_transfer *transfer, gpupool_direction direction)
{
    const struct lane *lane = CHECKED_LANE();
    return IN_CONTEXT(lane_query(lane), "find the end of the copies %s", ways[direction]);
}

gpupool_status gpupool_transfer_wait(gpupool_transfer *transfer, gpupool_direction direction,
                                     gpupool_waiting how)
{
    const struct lane *lane = CHECKED_LANE();
    REQUIRE(how == GPUPOOL_SPIN || how == GPUPOOL_BLOCK, "no such way of waiting");
    return IN_CONTEXT(lane_wait(lane, how == GPUPOOL_SPIN), "wait for the copies %s",
                      ways[direction]);
}

gpupool_status gpupool_transfer_elapsed(gpupool_transfer *transfer, gpupool_direction direction,
                                        double *seconds)
{
    REQUIRE(seconds, "seconds is null");
    *seconds = 0;
    const struct lane *lane = CHECKED_LANE();
    REQUIRE(lane->has_record, "that direction has no record");
    return IN_CONTEXT(lane_elapsed(lane, seconds), "time the copies %s", ways[direction]);
}

gpupool_status gpupool_transfer_hold_compute(gpupool_transfer *transfer,
                                             gpupool_direction direction, gpupool_stream compute)
{
    const struct lane *lane = CHECKED_LANE();
    return IN_CONTEXT(lane_hold(lane, compute), "make a stream wait for the copies %s",
                      ways[direction]);
}

gpupool_status gpupool_transfer_mark_compute(gpupool_transfer *transfer, gpupool_stream compute)
{
    REQUIRE(transfer, "transfer is null");
    return IN_CONTEXT(transferer_mark(&transfer->transferer, compute), "set a sync point on");
}

gpupool_status gpupool_transfer_follow_compute(gpupool_transfer *transfer,
                                               gpupool_direction direction)
{
    const struct lane *lane = CHECKED_LANE();
    return IN_CONTEXT(transferer_follow(&transfer->transferer, lane), "hold back the copies %s",
                      ways[direction]);
}
