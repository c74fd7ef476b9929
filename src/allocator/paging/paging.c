#include "allocator/paging/paging.h"

#include "allocator/device/capture.h"
#include "allocator/device/pause.h"
#include "allocator/paging/kernel_time.h"
#include "allocator/paging/move.h"
#include "base/text.h"
#include "base/thread.h"
#include "pool/range.h"
#include "profile/live/live.h"
#include "profile/stacks/call.h"
#include "profile/verdict/framework.h"

/* How long the card must have had room. It doubles whenever what came back has to leave again. */
#define LEAST_QUIET (400 * MILLISECOND)
#define MOST_QUIET (64 * SECOND)
#define WATCH_AFTER_LAST_USE SECOND

enum {
    MOST_WORDS = 256,
    LONGEST_REST = 256, /* in launches */
    QUIETS_FOR_A_GOOD_RETURN = 20
};

/* After an attempt that has brought nothing, so that a job with no room pays for few of them. */
struct rest {
    uint64_t length;
    uint64_t until;
};

/* The lock of pages.h guards these. */
static struct pager {
    struct rest rests[2]; /* for launches that may displace what is in use, and for the others */
    _Atomic uint64_t short_at; /* when data was last in host memory, or left for it */
    uint64_t moved_at;         /* on the program's behalf */
    uint64_t returned_at;      /* on our own; 0 once that has been judged */
    unsigned doublings;        /* of the quiet time */
    unsigned moves_under_way;
    uint64_t quiet_since;
    uint64_t frees_by_then;
} pagers[SETTINGS_MAX_DEVICES];

_Atomic uint64_t paging_watched_devices;

static uint64_t bit_of(const struct device *device)
{
    return (uint64_t)1 << device->ordinal;
}

static uint64_t quiet_time(const struct pager *pager)
{
    return LEAST_QUIET << pager->doublings;
}

static void watch_launches(const struct device *device, struct residency *residency)
{
    pagers[device->ordinal].short_at = clock_now();
    if (!(atomic_fetch_or(&paging_watched_devices, bit_of(device)) & bit_of(device)))
        residency->watched_since = residency->now;
}

bool paging_is_under_way(const struct device *device)
{
    return paging_watched_devices & bit_of(device) &&
           clock_now() - pagers[device->ordinal].short_at < 2 * SECOND;
}

/* Moves on the program's behalf. */

static void judge_last_return(struct pager *pager)
{
    uint64_t quiet = quiet_time(pager);
    if (pager->returned_at && clock_now() - pager->returned_at > QUIETS_FOR_A_GOOD_RETURN * quiet)
        pager->doublings = 0;
    else if (pager->returned_at && quiet < MOST_QUIET)
        pager->doublings++;
    pager->returned_at = 0;
}

static struct move_outcome move_relock(const struct move_request *request)
{
    KEEP_CALLER_STATE();
    struct pager *pager = &pagers[request->device->ordinal];
    pager->moves_under_way++;
    pages_unlock();
    struct move_outcome outcome = move_pages(request);
    struct residency *residency = pages_lock(request->device);
    pager->moves_under_way--;
    if (outcome.brought + outcome.released > 0)
        pager->moved_at = clock_now();
    if (outcome.displaced > 0) {
        watch_launches(request->device, residency);
        judge_last_return(pager);
    }
    return outcome;
}

static void note_if_captured(const struct residency *residency, uint64_t start, uint64_t end)
{
    if (capture_any_open())
        residency_mark_in_graph(residency, start, end);
}

static void add_buffer_relock(struct device *device, struct residency *residency, uint64_t address,
                              size_t size, enum buffer_kind kind)
{
    uint64_t end = address + size;
    struct wish wish = residency_add_buffer(residency, address, size, kind);
    note_if_captured(residency, address, end);
    if (!residency_is_on_card(residency, address, end)) {
        move_in_spare_frames(residency, address, end);
        pagers[device->ordinal].moved_at = clock_now();
        if (kind == BUFFER_TENSOR && !residency_is_on_card(residency, address, end))
            move_relock(&(struct move_request){device, wish, .keeps_spare = true});
        pages_map_dropped(residency, address, end);
        if (!residency_is_on_card(residency, address, end))
            watch_launches(device, residency);
    }
    residency_hand_over(residency, address);
}

static enum buffer_kind kind_of_block(const struct call_site *caller)
{
    if (!caller->is_pytorchs)
        return BUFFER_BLOCK;
    return live_is_tensor_block(KIND_DEVICE, caller) ? BUFFER_TENSOR : BUFFER_SEGMENT;
}

void paging_note_block(const struct heap *heap, uint64_t address, size_t size)
{
    struct device *device = heap->context->device;
    /* Any other block's addresses could pass to PyTorch's pages, with its buffer still there. */
    bool may_be_paged = pages_may_be_in(address, size) && heap->addresses &&
                        address - heap->addresses < range_size_for(device->capacity);
    struct residency *residency = may_be_paged ? pages_lock(device) : NULL;
    if (!residency)
        return;
    add_buffer_relock(device, residency, address, size, kind_of_block(call_noted_site()));
    pages_unlock();
}

void paging_note_tensor(struct device *device, uint64_t address, int64_t size)
{
    size_t length = size < 0 ? -(size_t)size : (size_t)size;
    struct residency *residency = pages_may_be_in(address, length) ? pages_lock(device) : NULL;
    if (!residency)
        return;
    if (size < 0) {
        note_if_captured(residency, address, address + length);
        residency_remove_tensor(residency, address);
    } else if (size > 0 && residency_follows_tensor(residency, address)) {
        add_buffer_relock(device, residency, address, length, BUFFER_TENSOR);
    }
    pages_unlock();
}

size_t paging_make_room(struct device *device, size_t wanted, enum page_class last_to_leave,
                        bool spares_blocks)
{
    struct wish wish = {WISH_ROOM, UINT64_MAX, last_to_leave, .settled_frees = UINT64_MAX,
                        spares_blocks};
    if (!pages_lock(device))
        return 0;
    size_t bytes =
        move_relock(&(struct move_request){device, wish, .room_wanted = wanted}).released;
    pages_unlock();
    return bytes;
}

/* Launches. */

struct words {
    uint64_t of[MOST_WORDS];
    size_t count;
};

static void keep_if_in_pages(uint64_t word, void *data)
{
    struct words *words = data;
    if (words->count < MOST_WORDS && pages_may_be_in(word, 1))
        words->of[words->count++] = word;
}

static enum kernel_kind kind_of(const struct launch *launch)
{
    const struct framework_traits *pytorch = &framework_table[FRAMEWORK_PYTORCH];
    const char *name = launch_kernel_name(launch);
    if (text_holds_any(name, pytorch->optimizer_kernels))
        return KERNEL_OPTIMIZER;
    return text_holds_any(name, pytorch->streaming_kernels) ? KERNEL_STREAMING : KERNEL_OTHER;
}

static bool try_wish_relock(struct device *device, const struct residency *residency,
                            struct wish wish)
{
    bool is_urgent = wish.kind == WISH_BUFFERS && wish.last_to_leave > CLASS_UNUSED;
    struct rest *rest = &pagers[device->ordinal].rests[is_urgent];
    if (residency->now < rest->until && !wish.idle_since)
        return false;
    struct move_request request = {device, wish, .looks_ahead = true, .keeps_spare = is_urgent};
    bool has_brought = move_relock(&request).brought > 0;
    rest->length = has_brought ? 0 : size_min(2 * rest->length + 1, LONGEST_REST);
    rest->until = residency->now + rest->length;
    return has_brought;
}

static bool has_graph_on_host(const struct residency *residency)
{
    FOR_EACH_PAGE_IN (page, residency, 0, UINT64_MAX)
        if (page->is_in_graph && page->place == PAGE_ON_HOST)
            return true;
    return false;
}

/* `use` is NULL for a graph, which may use any page that a capture has. */
static bool note_use(struct device *device, const struct kernel_use *use)
{
    struct wish wish = {WISH_GRAPHS, UINT64_MAX, CLASS_COLD, .settled_frees = UINT64_MAX};
    struct residency *residency = pages_lock(device);
    if (!residency)
        return false;
    bool uses_host =
        use ? residency_note_launch(residency, use, &wish) : has_graph_on_host(residency);
    if (uses_host && !(use && use->kind == KERNEL_OPTIMIZER) &&
        try_wish_relock(device, residency, wish))
        uses_host = use ? residency_names_host(residency, use) : has_graph_on_host(residency);
    pages_unlock();
    return uses_host;
}

struct device *paging_note_launch(const struct launch *launch)
{
    struct words words;
    struct device *slowed = NULL;
    words.count = 0;
    if (launch)
        launch_visit_words(launch, keep_if_in_pages, &words);
    if (launch && words.count == 0)
        return NULL;
    struct kernel_use use = {launch ? kind_of(launch) : KERNEL_OTHER, words.of, words.count,
                             capture_any_open()};
    FOR_EACH_DEVICE (device)
        if (pages_are_used(device) &&
            (use.is_captured || paging_watched_devices & bit_of(device)) &&
            note_use(device, launch ? &use : NULL))
            slowed = device;
    return slowed;
}

/* Moves on our own account. */

static size_t paged_out(struct device *device)
{
    device_lock(device);
    size_t bytes = device->ledger.paged_out;
    device_unlock(device);
    return bytes;
}

static void note_free_blocks(struct device *device, struct residency *residency)
{
    device_lock(device);
    for (struct context *context = device->contexts; context; context = context->next)
        if (device->ledger.card.off_card > 0)
            residency_note_free_blocks(residency, &context->heap.pool);
    device_unlock(device);
}

/* A training step has room too, between its peaks. So only what has lain unused counts as room. */
static void return_pages_relock(struct device *device, struct residency *residency)
{
    struct pager *pager = &pagers[device->ordinal];
    struct wish wish = {WISH_EVERYTHING, UINT64_MAX, .settled_frees = pager->frees_by_then};
    residency->settled_frees = size_max(residency->settled_frees, pager->frees_by_then);
    if (paged_out(device) > 0) {
        pages_unlock();
        struct move_outcome outcome = move_pages(&(struct move_request){device, .wish = wish});
        pages_lock(device);
        pager->returned_at = outcome.brought > 0 ? clock_now() : pager->returned_at;
    }
    frames_release_spare(device, false, SIZE_MAX);
}

void paging_tend(struct device *device)
{
    struct pager *pager = &pagers[device->ordinal];
    kernel_time_collect(device);
    struct residency *residency = pages_lock(device);
    note_free_blocks(device, residency);
    if (paged_out(device) > 0)
        watch_launches(device, residency);
    else if (clock_now() - pager->short_at > WATCH_AFTER_LAST_USE)
        paging_watched_devices &= ~bit_of(device);
    bool was_disturbed = pager->moves_under_way > 0 || pager->moved_at >= pager->quiet_since;
    if (was_disturbed || clock_now() - pager->quiet_since >= quiet_time(pager)) {
        if (!was_disturbed)
            return_pages_relock(device, residency);
        pager->quiet_since = clock_now();
        pager->frees_by_then = residency->frees;
    }
    pages_unlock();
}
