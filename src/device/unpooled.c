#include "device/unpooled.h"

#include <stdlib.h>
#include <utlist.h>

#include "device/capture.h"
#include "device/process.h"
#include "device/release.h"
#include "device/report.h"
#include "driver/driver.h"

struct charge {
    struct device *device;
    const struct context *context; /* NULL where it outlives contexts */
    size_t size;
    atomic_uint claims;
};

struct claim {
    struct tree_node node;
    uint64_t key; /* a handle that was retained has several claims */
    enum claim_kind kind;
    struct charge *charge;
    size_t span;
    struct claim *next;
};

static struct tree_key key_of(const struct tree_node *node)
{
    return (struct tree_key){((const struct claim *)node)->key, (uintptr_t)node};
}

#define BY_KEY ((struct tree_order){.key = key_of})

/* May be taken with a device's lock held, but not the other way round. */
static pthread_mutex_t claims_lock = PTHREAD_MUTEX_INITIALIZER;
static struct tree claims_by_key[CLAIM_KINDS];

static void note_lost_count(void)
{
    MESSAGE_ONCE("out of host memory; some allocations do not count against the limit");
}

/* Charges. */

static bool reserve(struct device *device, size_t size, struct attempt *attempt)
{
    struct ledger *ledger = &device->ledger;
    device_lock(device);
    if (!ledger_within_limit(ledger, size) && size <= ledger->policy.limit) {
        release_finish_frees(device);
        attempt->released = release_cache(device, ledger);
        attempt->reclaimed = true;
    }
    bool fits = ledger_within_limit(ledger, size);
    ledger->unpooled += fits ? size : 0;
    device_unlock(device);
    return fits;
}

static CUresult admit(struct charge **charge, struct device *device, const struct context *context,
                      size_t size)
{
    if (!device || device->ledger.policy.limit == SIZE_UNLIMITED || size == 0)
        return CUDA_SUCCESS;
    struct charge *made = malloc(sizeof *made);
    if (!made) {
        note_lost_count();
        return CUDA_SUCCESS;
    }
    struct attempt attempt = {.growth = growth_exact(size), .limit_refused = true};
    if (!reserve(device, size, &attempt)) {
        free(made);
        report_out_of_memory(device, &attempt);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *made = (struct charge){device, context, size, .claims = 1};
    *charge = made;
    return CUDA_SUCCESS;
}

CUresult unpooled_admit_in_context(struct charge **charge, size_t size)
{
    struct context *context = context_current();
    return admit(charge, context ? context->device : NULL, context, size);
}

CUresult unpooled_admit_on_stream(struct charge **charge, CUstream stream, size_t size)
{
    /* A captured allocation is the graph's, which takes and frees it out of our sight. */
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (capture_any_open())
        DRIVER(cuStreamIsCapturing, stream, &status);
    struct context *context =
        status == CU_STREAM_CAPTURE_STATUS_NONE ? context_of_stream(stream) : NULL;
    return admit(charge, context ? context->device : NULL, NULL, size);
}

CUresult unpooled_admit_on_device(struct charge **charge, CUdevice ordinal, size_t size)
{
    return admit(charge, device_open(ordinal), NULL, size);
}

static void drop(struct charge *charge)
{
    if (--charge->claims > 0)
        return;
    device_lock(charge->device);
    charge->device->ledger.unpooled -= charge->size;
    device_unlock(charge->device);
    free(charge);
}

/* Claims. */

static void list(struct claim *claim)
{
    pthread_mutex_lock(&claims_lock);
    tree_insert(&claims_by_key[claim->kind], BY_KEY, &claim->node);
    pthread_mutex_unlock(&claims_lock);
}

/* The caller has already counted it in `claims`. */
static void add_claim(struct charge *charge, enum claim_kind kind, uint64_t key, size_t span)
{
    struct claim *claim = malloc(sizeof *claim);
    if (!claim) {
        note_lost_count();
        drop(charge);
        return;
    }
    *claim = (struct claim){.key = key, .kind = kind, .charge = charge, .span = span};
    list(claim);
}

void unpooled_record(struct charge *charge, enum claim_kind kind, uint64_t key)
{
    if (key)
        add_claim(charge, kind, key, 1);
    else
        drop(charge);
}

/* The charge behind the claim that covers a key, with one more claim counted. */
static struct charge *share(enum claim_kind kind, uint64_t key)
{
    if (!process_has_limit())
        return NULL;
    pthread_mutex_lock(&claims_lock);
    const struct claim *below = (struct claim *)tree_floor(&claims_by_key[kind], BY_KEY,
                                                           (struct tree_key){key, UINT64_MAX});
    struct charge *charge = below && key - below->key < below->span ? below->charge : NULL;
    if (charge)
        charge->claims++;
    pthread_mutex_unlock(&claims_lock);
    return charge;
}

void unpooled_note_mapping(uint64_t handle, uint64_t address, size_t size)
{
    struct charge *charge = share(CLAIM_HANDLE, handle);
    if (charge)
        add_claim(charge, CLAIM_MAPPING, address, size);
}

void unpooled_note_retain(uint64_t handle, uint64_t address)
{
    struct charge *charge = share(CLAIM_MAPPING, address);
    if (charge)
        add_claim(charge, CLAIM_HANDLE, handle, 1);
}

struct claim *unpooled_take(enum claim_kind kind, uint64_t key, size_t span)
{
    struct claim *taken = NULL;
    if (!process_has_limit())
        return NULL;
    pthread_mutex_lock(&claims_lock);
    struct tree *tree = &claims_by_key[kind];
    struct tree_node *node = tree_ceiling(tree, BY_KEY, (struct tree_key){key, 0});
    while (node && key_of(node).major - key < span) {
        struct claim *claim = (struct claim *)node;
        tree_remove(tree, BY_KEY, node);
        LL_PREPEND(taken, claim);
        node = tree_ceiling(tree, BY_KEY, (struct tree_key){claim->key + 1, 0});
    }
    pthread_mutex_unlock(&claims_lock);
    return taken;
}

CUresult unpooled_settle(struct claim *claims, CUresult result)
{
    struct claim *claim;
    struct claim *next;
    LL_FOREACH_SAFE (claims, claim, next) {
        if (result == CUDA_SUCCESS) {
            drop(claim->charge);
            free(claim);
        } else {
            list(claim);
        }
    }
    return result;
}

/* What ends with a context has only ever one claim. */
void unpooled_forget(const struct context *context)
{
    pthread_mutex_lock(&claims_lock);
    for (struct tree *tree = claims_by_key; tree < claims_by_key + CLAIM_KINDS; tree++) {
        struct tree_key from = {0, 0};
        for (struct claim *claim; (claim = (struct claim *)tree_ceiling(tree, BY_KEY, from));) {
            from = (struct tree_key){claim->key, (uintptr_t)claim + 1};
            if (claim->charge->context != context)
                continue;
            tree_remove(tree, BY_KEY, &claim->node);
            context->device->ledger.unpooled -= claim->charge->size;
            free(claim->charge);
            free(claim);
        }
    }
    pthread_mutex_unlock(&claims_lock);
}
