/* The calls that record an event on a stream. */
#include "allocator/reuse/deferred.h"
#include "preload/hooks/hook.h"

#define RECORD(meant_stream, ...) \
    driver_load();                \
    return deferred_after_record(event, meant_stream, DRIVER(__VA_ARGS__))

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    RECORD(stream, cuEventRecord, event, stream);
}

CUresult cuEventRecord_ptsz(CUevent event, CUstream stream)
{
    RECORD(per_thread(stream), cuEventRecord_ptsz, event, stream);
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags)
{
    RECORD(stream, cuEventRecordWithFlags, event, stream, flags);
}

CUresult cuEventRecordWithFlags_ptsz(CUevent event, CUstream stream, unsigned flags)
{
    RECORD(per_thread(stream), cuEventRecordWithFlags_ptsz, event, stream, flags);
}
