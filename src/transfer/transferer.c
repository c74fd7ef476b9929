#include "transfer/transferer.h"

#include "allocator/calls/request.h"
#include "allocator/device/pause.h"
#include "allocator/reuse/deferred.h"
#include "driver/driver.h"
#include "transfer/staging.h"

static CUresult make_wait(CUstream stream, CUevent event)
{
    return THROUGH_LAUNCH_GATE(DRIVER(cuStreamWaitEvent, stream, event, 0));
}

/* Lifetime. */

static CUresult open_lane(struct transferer *transferer, enum lane_name name)
{
    struct lane *lane = &transferer->lanes[name];
    const struct streams *streams = transferer->streams;
    *lane = (struct lane){name, .stream = name == LANE_TO_HOST ? streams->fetch : streams->assign};
    CUresult result = request_create_event(&lane->next_start, CU_EVENT_DEFAULT);
    if (result == CUDA_SUCCESS)
        result = request_create_event(&lane->start, CU_EVENT_DEFAULT);
    return result == CUDA_SUCCESS ? request_create_event(&lane->end, CU_EVENT_BLOCKING_SYNC)
                                  : result;
}

CUresult transferer_open(struct transferer *transferer, bool own_streams)
{
    *transferer = (struct transferer){0};
    DRIVER(cuCtxGetCurrent, &transferer->context);
    CUresult result = DRIVER(cuCtxGetId, NULL, &transferer->context_id);
    if (result == CUDA_SUCCESS)
        result = streams_take(&transferer->streams, own_streams ? 0 : transferer->context_id);
    if (result != CUDA_SUCCESS)
        return result;
    result = request_create_event(&transferer->sync_point, CU_EVENT_DISABLE_TIMING);
    for (enum lane_name name = 0; name < LANES && result == CUDA_SUCCESS; name++)
        result = open_lane(transferer, name);
    if (result != CUDA_SUCCESS)
        transferer_close(transferer);
    return result;
}

bool transferer_context_lives(const struct transferer *transferer)
{
    return driver_context_lives(transferer->context, transferer->context_id);
}

static void destroy_event(CUevent event)
{
    if (event)
        DRIVER(cuEventDestroy_v2, event);
}

static void destroy_events(const struct transferer *transferer)
{
    destroy_event(transferer->sync_point);
    for (const struct lane *lane = transferer->lanes; lane < transferer->lanes + LANES; lane++) {
        destroy_event(lane->next_start);
        destroy_event(lane->start);
        destroy_event(lane->end);
    }
}

void transferer_close(struct transferer *transferer)
{
    bool pushed = false;
    bool context_lives = transferer_context_lives(transferer) &&
                         driver_enter_context(transferer->context, &pushed) == CUDA_SUCCESS;
    streams_drop(transferer->streams, context_lives);
    if (context_lives)
        destroy_events(transferer);
    driver_leave_context(pushed);
}

/* Copies. */

static CUresult ensure_start(struct lane *lane)
{
    CUresult result =
        lane->has_next_start ? CUDA_SUCCESS : deferred_record_event(lane->next_start, lane->stream);
    lane->has_next_start = result == CUDA_SUCCESS;
    return result;
}

CUresult lane_copy(struct lane *lane, void *to, const void *from, size_t size)
{
    ACCESS_TO_MEMORY();
    CUdeviceptr target = (CUdeviceptr)to;
    CUdeviceptr source = (CUdeviceptr)from;
    CUresult result = ensure_start(lane);
    if (result != CUDA_SUCCESS || size == 0)
        return result;
    if (lane->name == LANE_ON_DEVICE)
        return THROUGH_COPY_GATE(size,
                                 DRIVER(cuMemcpyDtoDAsync_v2, target, source, size, lane->stream));
    bool to_host = lane->name == LANE_TO_HOST;
    struct staging_call call = {to_host ? STAGING_TO_HOST : STAGING_TO_DEVICE,
                                target,
                                source,
                                size,
                                lane->stream,
                                .is_async = true};
    if (size >= STAGING_LEAST_SIZE && staging_copy(&call))
        return CUDA_SUCCESS;
    result = THROUGH_COPY_GATE(
        size, to_host ? DRIVER(cuMemcpyDtoHAsync_v2, to, source, size, lane->stream)
                      : DRIVER(cuMemcpyHtoDAsync_v2, target, from, size, lane->stream));
    return staging_note_driver(&call, result);
}

CUresult lane_record(struct lane *lane)
{
    CUresult result = ensure_start(lane);
    if (result != CUDA_SUCCESS ||
        (result = deferred_record_event(lane->end, lane->stream)) != CUDA_SUCCESS)
        return result;
    CUevent spare = lane->start;
    lane->start = lane->next_start;
    lane->next_start = spare;
    lane->has_next_start = false;
    lane->has_record = true;
    return CUDA_SUCCESS;
}

CUresult lane_query(const struct lane *lane)
{
    return DRIVER(cuEventQuery, lane->end);
}

CUresult lane_wait(const struct lane *lane, bool spin)
{
    CUresult result = spin ? lane_query(lane) : DRIVER(cuEventSynchronize, lane->end);
    while (result == CUDA_ERROR_NOT_READY)
        result = lane_query(lane);
    return result;
}

CUresult lane_elapsed(const struct lane *lane, double *seconds)
{
    float milliseconds = 0;
    CUresult result = DRIVER(cuEventElapsedTime, &milliseconds, lane->start, lane->end);
    *seconds = result == CUDA_SUCCESS ? milliseconds / 1000.0 : 0;
    return result;
}

/* Order between streams. A captured event would draw a shared stream into the capture. */

static CUresult check_not_capturing(CUstream compute)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = DRIVER(cuStreamIsCapturing, compute, &status);
    if (result == CUDA_SUCCESS && status != CU_STREAM_CAPTURE_STATUS_NONE)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return result;
}

CUresult lane_hold(const struct lane *lane, CUstream compute)
{
    CUresult result = check_not_capturing(compute);
    return result == CUDA_SUCCESS ? make_wait(compute, lane->end) : result;
}

CUresult transferer_mark(const struct transferer *transferer, CUstream compute)
{
    CUresult result = check_not_capturing(compute);
    return result == CUDA_SUCCESS ? deferred_record_event(transferer->sync_point, compute) : result;
}

CUresult transferer_follow(const struct transferer *transferer, const struct lane *lane)
{
    return make_wait(lane->stream, transferer->sync_point);
}
