#include "allocator/unpooled/charges.h"

#include <stdlib.h>
#include <utlist.h>

#include "allocator/device/capture.h"
#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "base/lock.h"

struct claim {
    struct tree_node node;
    uint64_t key; /* a handle that was retained has several claims */
    enum claim_kind kind;
    struct charge *charge;
    size_t span;
    struct claim *next;
    struct pending_free *last_free; /* while the driver ends a charge's only claim, under a log */
};

static struct tree_key key_of(const struct tree_node *node)
{
    return (struct tree_key){((const struct claim *)node)->key, (uintptr_t)node};
}

#define BY_KEY ((struct tree_order){.key = key_of})

static struct lock claims_lock = LOCK_INITIALIZER(LOCK_CLAIMS);
static struct tree claims_by_key[CLAIM_KINDS];

static void note_lost_count(void)
{
    MESSAGE_ONCE("out of host memory; some allocations are missing from the limit and the log");
}

/* Charges. */

static struct event event_of(const struct charge *charge, enum event_type type)
{
    return (struct event){.type = type,
                          .device = charge->ordinal,
                          .ptr = charge->key,
                          .size = charge->size,
                          .actual = charge->size,
                          .kind = charge->kind,
                          .source = charge->source,
                          .reused = charge->is_hit,
                          .in_capture = capture_any_open()};
}

static void log_event(const struct charge *charge, enum event_type type)
{
    if (watch_is_on())
        call_log(event_of(charge, type));
}

static void uncount(struct device *device, enum event_kind kind, size_t size, bool was_open)
{
    device_lock(device);
    if (was_open)
        ledger_count_unpooled(&device->ledger, size, false);
    (kind == KIND_ASYNC ? usage_remove_stream_ordered : usage_remove_unpooled)(&device->ledger.card,
                                                                               size);
    device_unlock(device);
}

struct charge *charges_create(struct device *device, const struct context *context,
                              enum event_kind kind, size_t size)
{
    struct charge *charge = malloc(sizeof *charge);
    if (!charge) {
        uncount(device, kind, size, false);
        note_lost_count();
        return NULL;
    }
    *charge = (struct charge){.device = device,
                              .context = context,
                              .ordinal = (uint32_t)device->ordinal,
                              .kind = kind,
                              .source = SOURCE_DRIVER,
                              .size = size,
                              .claims = 1};
    return charge;
}

void charges_discard(struct charge *charge)
{
    if (charge->device)
        uncount(charge->device, charge->kind, charge->size, charge->key);
    free(charge);
}

static void drop(struct charge *charge, bool logged)
{
    if (--charge->claims > 0)
        return;
    if (!logged)
        log_event(charge, EVENT_FREE);
    charges_discard(charge);
}

/* Claims. */

static void list(struct claim *claim)
{
    lock_take(&claims_lock);
    tree_insert(&claims_by_key[claim->kind], BY_KEY, &claim->node);
    lock_release(&claims_lock);
}

/* The caller has already counted it in `claims`. */
static void add_claim(struct charge *charge, enum claim_kind kind, uint64_t key, size_t span)
{
    struct claim *claim = malloc(sizeof *claim);
    if (!claim) {
        note_lost_count();
        drop(charge, false);
        return;
    }
    *claim = (struct claim){.key = key, .kind = kind, .charge = charge, .span = span};
    list(claim);
}

void charges_open(struct charge *charge, uint64_t key)
{
    static const enum claim_kind claim_for[KINDS] = {
        [KIND_ARRAY] = CLAIM_ARRAY, [KIND_MAPPED] = CLAIM_HANDLE};
    charge->key = key;
    if (charge->device) {
        device_lock(charge->device);
        ledger_count_unpooled(&charge->device->ledger, charge->size, true);
        charge->device->ledger.retained.allocations += charge->source == SOURCE_STREAM_POOL;
        charge->device->ledger.retained.hits += charge->is_hit;
        device_unlock(charge->device);
    }
    log_event(charge, EVENT_ALLOC);
    add_claim(charge, claim_for[charge->kind], key, 1);
}

void charges_note(struct event allocation, const struct context *context)
{
    if (!queue_is_open())
        return;
    struct charge *charge = malloc(sizeof *charge);
    if (!charge) {
        note_lost_count();
        return;
    }
    bool outlives_context = allocation.kind == KIND_ASYNC || allocation.kind == KIND_MAPPED;
    *charge = (struct charge){.context = outlives_context ? NULL : context,
                              .ordinal = allocation.device,
                              .kind = allocation.kind,
                              .source = allocation.source,
                              .size = allocation.size,
                              .claims = 1};
    charges_open(charge, allocation.ptr);
} // NOLINT(clang-analyzer-unix.Malloc): it does not follow the atomic count of claims

void charges_note_bypass(const struct context *context, enum event_kind kind, uint64_t address,
                         size_t size)
{
    if (address)
        charges_note((struct event){.device = (uint32_t)context->device->ordinal,
                                    .ptr = address,
                                    .size = size,
                                    .kind = kind,
                                    .source = SOURCE_DRIVER},
                     context);
}

/* The charge behind the claim that covers a key, with one more claim counted. */
static struct charge *share(enum claim_kind kind, uint64_t key)
{
    if (!process_active())
        return NULL;
    lock_take(&claims_lock);
    const struct claim *below = (struct claim *)tree_floor(&claims_by_key[kind], BY_KEY,
                                                           (struct tree_key){key, UINT64_MAX});
    struct charge *charge = below && key - below->key < below->span ? below->charge : NULL;
    if (charge)
        charge->claims++;
    lock_release(&claims_lock);
    return charge;
}

void charges_note_mapping(uint64_t handle, uint64_t address, size_t size)
{
    struct charge *charge = share(CLAIM_HANDLE, handle);
    if (!charge)
        return;
    struct event event = event_of(charge, EVENT_MAP);
    event.address = address;
    queue_add(&event, 0);
    add_claim(charge, CLAIM_MAPPING, address, size);
}

void charges_note_retain(uint64_t handle, uint64_t address)
{
    struct charge *charge = share(CLAIM_MAPPING, address);
    if (charge)
        add_claim(charge, CLAIM_HANDLE, handle, 1);
}

static void begin_logged_free(struct claim *claim)
{
    bool is_last = queue_is_open() && claim->charge->claims == 1;
    claim->last_free = is_last ? malloc(sizeof *claim->last_free) : NULL;
    if (claim->last_free)
        call_begin_free(claim->last_free, event_of(claim->charge, EVENT_FREE));
}

struct claim *charges_take(enum claim_kind kind, uint64_t key, size_t span)
{
    struct claim *taken = NULL;
    if (!process_active())
        return NULL;
    lock_take(&claims_lock);
    struct tree *tree = &claims_by_key[kind];
    struct tree_node *node = tree_ceiling(tree, BY_KEY, (struct tree_key){key, 0});
    while (node && key_of(node).major - key < span) {
        struct claim *claim = (struct claim *)node;
        tree_remove(tree, BY_KEY, node);
        LL_PREPEND(taken, claim);
        begin_logged_free(claim);
        node = tree_ceiling(tree, BY_KEY, (struct tree_key){claim->key + 1, 0});
    }
    lock_release(&claims_lock);
    return taken;
}

CUresult charges_settle(struct claim *claims, CUresult result)
{
    struct claim *claim;
    struct claim *next;
    LL_FOREACH_SAFE (claims, claim, next) {
        bool logged = claim->last_free;
        if (logged)
            call_end_free(claim->last_free, result == CUDA_SUCCESS);
        free(claim->last_free);
        if (result == CUDA_SUCCESS) {
            drop(claim->charge, logged);
            free(claim);
        } else {
            list(claim);
        }
    }
    return result;
}

/* What ends with a context has only ever one claim. */
void charges_forget(const struct context *context)
{
    ASSERT_LOCKED(&context->device->lock);
    lock_take(&claims_lock);
    for (struct tree *tree = claims_by_key; tree < claims_by_key + CLAIM_KINDS; tree++) {
        struct tree_key from = {0, 0};
        for (struct claim *claim; (claim = (struct claim *)tree_ceiling(tree, BY_KEY, from));) {
            from = (struct tree_key){claim->key, (uintptr_t)claim + 1};
            if (claim->charge->context != context)
                continue;
            tree_remove(tree, BY_KEY, &claim->node);
            claim->charge->source = SOURCE_TEARDOWN;
            log_event(claim->charge, EVENT_FREE);
            if (claim->charge->device) {
                usage_remove_unpooled(&context->device->ledger.card, claim->charge->size);
                ledger_count_unpooled(&context->device->ledger, claim->charge->size, false);
            }
            free(claim->charge);
            free(claim);
        }
    }
    lock_release(&claims_lock);
}
