/*
 * A thin CUPTI: one subscriber, callbacks for what tracing.h reports, and records of copies, which
 * it gives out only in a flush. SIM_CUPTI_ERROR is what cuptiSubscribe returns (0),
 * SIM_CUPTI_VERSION its version (26), and SIM_CUPTI_BATCH how many copies a record stands for (1).
 * With SIM_CUPTI_ONE_ID=1 repeats of a call share a correlation id, as those inside a runtime call
 * do.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "tracing.h"

enum {
    DOMAINS = 3,
    CALLS = 2048,
    MOST_RECORDS = 64,
    LEGACY_STREAM_ID = 7
};

static _Atomic CUpti_CallbackFunc subscriber;
static _Atomic bool enabled[DOMAINS][CALLS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUpti_BuffersCallbackRequestFunc request_buffer;
static CUpti_BuffersCallbackCompleteFunc complete_buffer;
static _Atomic bool recording;
static struct {
    CUpti_ActivityMemcpy5 copy;
    uint64_t count; /* from version 26 */
} records[MOST_RECORDS];
static size_t record_count;
static _Atomic size_t dropped;
static THREAD_LOCAL uint32_t correlation_id;

static uint32_t setting(const char *name, uint32_t otherwise)
{
    const char *text = getenv(name);
    return text ? (uint32_t)strtoul(text, NULL, 10) : otherwise;
}

CUptiResult cuptiGetVersion(uint32_t *version)
{
    *version = setting("SIM_CUPTI_VERSION", 26);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t *timestamp)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *timestamp = (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
    return CUPTI_SUCCESS;
}

static void trace_call(CUpti_CallbackDomain domain, CUpti_CallbackId call, const void *arguments,
                       const CUresult *result)
{
    static _Atomic uint32_t calls;
    static THREAD_LOCAL CUpti_CallbackId last_call;
    CUpti_CallbackFunc callback = subscriber;
    if (!result && !(call == last_call && setting("SIM_CUPTI_ONE_ID", 0)))
        correlation_id = ++calls;
    last_call = call;
    CUpti_CallbackData data = {.correlationId = correlation_id,
                               .callbackSite = result ? CUPTI_API_EXIT : CUPTI_API_ENTER,
                               .functionParams = arguments,
                               .functionReturnValue = (void *)result};
    if (callback && enabled[domain][call])
        callback(NULL, domain, call, &data);
}

static void trace_copy(size_t size, bool to_device, bool pinned)
{
    uint8_t host = pinned ? CUPTI_ACTIVITY_MEMORY_KIND_PINNED : CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
    uint64_t now;
    cuptiGetTimestamp(&now);
    pthread_mutex_lock(&lock);
    if (recording && record_count == MOST_RECORDS)
        dropped++;
    else if (recording) {
        records[record_count].count = setting("SIM_CUPTI_BATCH", 1);
        records[record_count++].copy =
            (CUpti_ActivityMemcpy5){.kind = CUPTI_ACTIVITY_KIND_MEMCPY,
                                    .copyKind = to_device ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOD
                                                          : CUPTI_ACTIVITY_MEMCPY_KIND_DTOH,
                                    .srcKind = to_device ? host : CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
                                    .dstKind = to_device ? CUPTI_ACTIVITY_MEMORY_KIND_DEVICE : host,
                                    .bytes = size,
                                    .start = now - 100,
                                    .end = now,
                                    .correlationId = correlation_id,
                                    .streamId = LEGACY_STREAM_ID};
    }
    pthread_mutex_unlock(&lock);
}

static bool is_for_one_subscriber;

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *data)
{
    static const struct tracer tracer = {trace_call, trace_copy};
    CUptiResult error = setting("SIM_CUPTI_ERROR", CUPTI_SUCCESS);
    CUpti_CallbackFunc none = NULL;
    if (error)
        return error;
    __typeof__(sim_tracer) *drivers = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "sim_tracer");
    /* The driver stays with the first copy that it has served. */
    if ((*drivers && *drivers != &tracer) ||
        !atomic_compare_exchange_strong(&subscriber, &none, callback))
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    *drivers = &tracer;
    is_for_one_subscriber = true;
    *handle = (CUpti_SubscriberHandle)&tracer;
    return CUPTI_SUCCESS;
}

/* As CUPTI 13.5 does when it is asked for several subscribers. Older headers lack its arguments. */
CUptiResult subscribe_shared(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback,
                             void *data) __asm__("cuptiSubscribe_v2");

CUptiResult subscribe_shared(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback,
                             void *data)
{
    if (getenv("SIM_CUPTI_CANNOT_SHARE")) /* as 13.0 answers the arguments of 13.5 */
        return CUPTI_ERROR_INVALID_PARAMETER;
    return is_for_one_subscriber ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
                                 : cuptiSubscribe(handle, callback, data);
}

CUptiResult cuptiFinalize(void)
{
    is_for_one_subscriber = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle)
{
    for (size_t call = 0; call < (size_t)DOMAINS * CALLS; call++)
        enabled[call / CALLS][call % CALLS] = false;
    subscriber = NULL;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId call)
{
    enabled[domain][call] = enable;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *device)
{
    *device = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete)
{
    request_buffer = request;
    complete_buffer = complete;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
    recording = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind)
{
    recording = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag)
{
    uint8_t *buffer = NULL;
    size_t size = 0;
    size_t most_records = 0;
    request_buffer(&buffer, &size, &most_records);
    pthread_mutex_lock(&lock);
    size_t filled = buffer ? record_count * sizeof *records : 0;
    if (buffer)
        memcpy(buffer, records, filled);
    else
        dropped += record_count;
    record_count = 0;
    pthread_mutex_unlock(&lock);
    if (buffer)
        complete_buffer(NULL, 0, buffer, size, filled);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t filled, CUpti_Activity **record)
{
    uint8_t *next = *record ? (uint8_t *)*record + sizeof *records : buffer;
    *record = (CUpti_Activity *)next;
    return next < buffer + filled ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count)
{
    *count = dropped;
    dropped -= *count;
    return CUPTI_SUCCESS;
}
