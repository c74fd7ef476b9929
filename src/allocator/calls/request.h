/*
 * One call that wants memory, from its first ask of the driver to its success or its report. It
 * walks the remedies of pool/ladder.h in between. Hold no lock.
 */
#pragma once

#include "allocator/calls/remedies.h"

/* For the current context's device, a stream's, or any. The last has no size, and no kind. */
struct request request_in_context(enum event_kind kind, size_t size);
struct request request_on_stream(CUstream stream, enum event_kind kind, size_t size);
struct request request_on_device(CUdevice ordinal, enum event_kind kind, size_t size);
struct request request_anywhere(void);

/* Applies remedies until the driver is worth asking again, or the limit if that refused. */
bool request_again(struct request *request);

/* Before the first ask. False where the limit refuses, whatever is done. */
bool request_admit(struct request *request);

/* The result of `call`, made again after each remedy for as long as it runs out of memory. */
#define SUPPLY(request, call)                                             \
    ({                                                                    \
        CUresult supplied = CUDA_ERROR_OUT_OF_MEMORY;                     \
        for (bool goes_on = request_admit(request);                       \
             goes_on && (supplied = (call)) == CUDA_ERROR_OUT_OF_MEMORY;) \
            goes_on = request_again(request);                             \
        supplied;                                                         \
    })

/*
 * Afterwards, for one that needed admission. `key` is the address or handle by which the memory is
 * freed, or 0 after a failure. `context` is NULL where the memory outlives contexts.
 */
void request_settle(struct request *request, const struct context *context, uint64_t key);

/* Tells the log and the user where the result, which passes through, is an out-of-memory. */
CUresult request_report(struct request *request, CUresult result);

/* SUPPLY for a call that has no size. The request is made only once that has failed, or given
 * `also`. */
#define RETRY_ON_OOM_OR(also, make_request, call)                                         \
    ({                                                                                    \
        CUresult outcome = (call);                                                        \
        if (UNLIKELY(outcome == CUDA_ERROR_OUT_OF_MEMORY || outcome == (also))) {         \
            struct request refused = (make_request);                                      \
            while (request_again(&refused) &&                                             \
                   ((outcome = (call)) == CUDA_ERROR_OUT_OF_MEMORY || outcome == (also))) \
                continue;                                                                 \
        }                                                                                 \
        outcome;                                                                          \
    })

#define RETRY_ON_OOM(make_request, call) \
    RETRY_ON_OOM_OR(CUDA_ERROR_OUT_OF_MEMORY, make_request, call)

/* For an event of our own, in the current context. */
CUresult request_create_event(CUevent *event, unsigned flags);

/* Managed memory does not fail on a full card, but thrashes. So it gets the caches beforehand. */
void request_make_room(size_t size);
