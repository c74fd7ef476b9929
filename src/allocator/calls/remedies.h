/* What each remedy of pool/ladder.h does, for any allocator. */
#pragma once

#include "allocator/device/context.h"
#include "allocator/unpooled/retention.h"
#include "pool/ladder.h"
#include "profile/live/call_site.h"
#include "profile/log/event.h"

struct request {
    struct device *device; /* NULL where it is not known, or gpupool takes no part */
    enum event_kind kind; /* KIND_NONE for a call that takes memory on the side, as a launch does */
    size_t size;          /* 0 where it is not known */
    struct usage *usage;  /* of the pool that is asking, or NULL for any other allocator */
    bool maybe_elsewhere; /* it may lack pinned memory, or another device's */
    bool needs_admission; /* it is to be counted against the limit before the driver is asked */
    bool can_spill;
    bool can_be_paged;   /* so that it can come back from the host */
    bool is_precaution;  /* nothing has been refused, so only caches that cost nothing are taken */
    uint64_t wait_until; /* for a free, in place of failing */
    uint64_t state_before; /* usage_settled_state, before the first ask */

    /* The rest starts as zero. */
    struct attempt attempt;
    bool is_admitted;
    enum retention_outcome retention;
    bool knows_caller; /* it is looked up at the first refusal */
    struct call_site caller;
    enum {
        RETRY_NOT_JUDGED,
        RETRY_EXPECTED, /* the caller frees its own memory after a refusal, and asks again */
        RETRY_NOT_EXPECTED
    } own_retry;
    bool has_just_flushed;
    size_t cut;                /* bytes freed that way */
    size_t paged_out;          /* and to make room for it */
    size_t spilled_at_refusal; /* other threads may have freed it before that is explained */
    uint64_t first_refused_at;
    uint64_t deadline;
    uint64_t next_flush_at;
};

/* A remedy_function for a request. Needs the lock of its device, if it has one. Logs the retry. */
bool remedies_apply_relock(void *request, enum remedy remedy);

/* Where host memory has just been refused, and the device's lock has been held since. */
void remedies_note_unspilled(struct request *request);

/* The rest need no lock. */

const struct call_site *remedies_caller_of(struct request *request);

/* Who refused the request's last ask. */
enum event_cause remedies_cause_of(const struct request *request);

/* Says why a request that was allowed host memory got none, once for each reason. */
void remedies_explain_unspilled(const struct request *request);

/* A framework's request can span several calls. This is what the thread's last one came to. */
struct last_refusal {
    enum event_kind kind;
    enum event_cause cause; /* CAUSE_NONE where there has been no refusal */
    bool expected_retry;
    uint64_t allocations; /* of the thread's, before it */
    size_t in_pages;      /* that the thread has asked of cuMemCreate since */
};

void remedies_note_refusal(struct request *request);
void remedies_note_page(size_t size);

/* For when PyTorch has its tensor, or has given up. Gives the record, and starts a new one. */
struct last_refusal remedies_end_tensor(void);
