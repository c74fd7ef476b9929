#include "allocator/paging/move.h"

#include <stdlib.h>

#include "allocator/device/capture.h"
#include "allocator/device/pause.h"
#include "allocator/unpooled/stream_pools.h"
#include "driver/driver.h"
#include "driver/errors.h"

#define LONGEST_PAUSE (3 * SECOND)
#define LONGEST_WAIT (48 * SECOND)

enum {
    /* Each pause costs about as much as moving 50 MiB. But a batch may be more than is needed. */
    BATCHES_IN_A_CARD = 80,
    BATCHES_OF_UNUSED_PAGES = 4,
    BATCHES_IN_A_LARGE_MOVE = 4,
    REST_FOR_EACH_WAIT = 5,
    MOST_TRIES_TO_WAIT = 1000
};

struct move {
    const struct move_request *request;
    struct device *device;
    struct residency *residency;
    struct move_plan plan;
    size_t next_to_leave; /* in the plan */
    size_t room;          /* on the card, for new frames */
    bool has_copies;      /* under way */
    struct move_outcome outcome;
};

static size_t spare_on_card(struct device *device)
{
    device_lock(device);
    size_t bytes = device->ledger.card.spare;
    device_unlock(device);
    return bytes;
}

/* The program must not go on before they end. After a kernel's fault they never will. */
static void await_copies(struct move *move)
{
    for (int tried = 0; move->has_copies && tried < MOST_TRIES_TO_WAIT; tried++) {
        CUresult result = WAIT_WITHOUT_TRIMMING(cuStream, NULL);
        if (result == CUDA_SUCCESS || error_is_sticky(result))
            break;
        clock_sleep(MILLISECOND);
    }
    move->has_copies = false;
}

/* Frames. */

static size_t release_spare(struct move *move, bool is_on_host, size_t wanted)
{
    await_copies(move);
    size_t bytes = frames_release_spare(move->device, is_on_host, wanted);
    move->room += is_on_host ? 0 : bytes;
    return bytes;
}

static struct page_frame *create_frame(struct move *move, struct page_kind kind, bool is_on_host)
{
    if (is_on_host)
        return frames_create(move->device, kind, true);
    if (move->room < kind.size)
        return NULL;
    struct page_frame *frame = frames_create(move->device, kind, false);
    move->room = frame ? move->room - kind.size : 0;
    return frame;
}

/* Spare frames of other kinds make room for it. */
static struct page_frame *take_frame(struct move *move, struct page_kind kind, bool is_on_host)
{
    struct page_frame *frame = frames_take_spare(move->device, kind, is_on_host);
    while (!frame && !(frame = create_frame(move, kind, is_on_host)) &&
           (is_on_host || spare_on_card(move->device) > 0) &&
           release_spare(move, is_on_host, kind.size) > 0)
        continue;
    return frame;
}

/* Pages. */

static struct page *planned_page(const struct move *move, size_t index)
{
    uint64_t address = move->plan.pages[index].address;
    return residency_page_in(move->residency, address, address + 1);
}

static bool move_to(struct move *move, struct page *page, struct page_frame *frame)
{
    bool copies = residency_has_contents(move->residency, page);
    bool leaves = frame->is_on_host;
    move->has_copies |= copies;
    if (!pages_move(page, frame, copies))
        return false;
    move->outcome.brought += leaves ? 0 : page->kind.size;
    move->outcome.displaced += leaves && copies ? page->kind.size : 0;
    return true;
}

/* The next page of the plan, if it is of that class or an earlier one. */
static bool evict_next(struct move *move, enum page_class last)
{
    for (; move->next_to_leave < move->plan.count; move->next_to_leave++) {
        const struct planned_page *planned = &move->plan.pages[move->next_to_leave];
        if (planned->role != PLAN_TO_LEAVE)
            continue;
        if (planned->class > last)
            return false;
        struct page *page = planned_page(move, move->next_to_leave);
        if (!page || !residency_may_leave(move->residency, page, &move->request->wish))
            continue;
        struct page_frame *frame = take_frame(move, page->kind, true);
        return frame && move_to(move, page, frame);
    }
    return false;
}

static bool bring(struct move *move, struct page *page, enum page_class last_to_leave)
{
    struct page_frame *frame;
    while (!(frame = take_frame(move, page->kind, false)))
        if (!evict_next(move, last_to_leave))
            return false;
    return move_to(move, page, frame);
}

static void bring_planned(struct move *move, enum planned_role role, enum page_class last_to_leave,
                          size_t most)
{
    for (size_t i = 0; i < move->plan.count && move->outcome.brought < most; i++) {
        struct page *page = move->plan.pages[i].role == role ? planned_page(move, i) : NULL;
        if (page && page->place != PAGE_ON_CARD && !bring(move, page, last_to_leave))
            return;
    }
}

static void drop_planned(const struct move *move)
{
    for (size_t i = 0; i < move->plan.count; i++) {
        struct page *page = move->plan.pages[i].role == PLAN_TO_DROP ? planned_page(move, i) : NULL;
        if (page && page->place == PAGE_ON_HOST && residency_is_unused(move->residency, page))
            pages_drop(page);
    }
}

static void evict_until_spare(struct move *move, size_t bytes, enum page_class last)
{
    while (spare_on_card(move->device) < bytes && evict_next(move, last))
        continue;
}

static bool carry_out(struct move *move, size_t lacking_for_tables)
{
    const struct move_request *request = move->request;
    size_t batch = device_whole(move->device) / BATCHES_IN_A_CARD;
    size_t to_release = request->room_wanted + lacking_for_tables;
    if (to_release > 0) {
        evict_until_spare(move, to_release, CLASS_IN_USE);
        await_copies(move);
        move->outcome.released = frames_release_spare(move->device, false, to_release);
    }
    bring_planned(move, PLAN_WANTED, CLASS_IN_USE, SIZE_MAX);
    if (request->looks_ahead)
        bring_planned(move, PLAN_WANTED_SOON, CLASS_UNUSED, move->outcome.brought + batch);
    if (request->keeps_spare)
        evict_until_spare(move, BATCHES_OF_UNUSED_PAGES * batch, CLASS_UNUSED);
    /* After a large move, another pause costs little beside it, and this may have been the peak. */
    size_t displaced = move->outcome.displaced;
    if (request->keeps_spare && displaced > 0 && displaced < BATCHES_IN_A_LARGE_MOVE * batch)
        evict_until_spare(move, batch, CLASS_COLD);
    if (request->wish.kind == WISH_EVERYTHING)
        drop_planned(move);
    await_copies(move);
    return true;
}

void move_in_spare_frames(const struct residency *residency, uint64_t start, uint64_t end)
{
    FOR_EACH_PAGE_IN (page, residency, start, end) {
        struct page_frame *frame =
            page->place == PAGE_DROPPED ? frames_take_spare(page->device, page->kind, false) : NULL;
        if (frame)
            pages_move(page, frame, false);
    }
}

/* The pause. */

/* A kernel may never end, so each wait that runs out puts the next one further off. */
static _Atomic uint64_t resting_until;
static _Atomic uint64_t wait_beyond_pause;

static bool pause_until_idle(struct pause *pause, bool can_wait_long)
{
    uint64_t wait = wait_beyond_pause;
    if (wait > 0 && can_wait_long)
        pause_let_work_end(wait, LONGEST_PAUSE);
    if (!pause_begin(pause, PAUSE_ACCESSES, LONGEST_PAUSE))
        return false;
    if (pause_await_idle(pause)) {
        wait_beyond_pause = 0;
        return true;
    }
    pause_end(pause);
    resting_until = clock_now() + REST_FOR_EACH_WAIT * (wait + LONGEST_PAUSE);
    wait_beyond_pause = size_min(2 * wait + LONGEST_PAUSE, LONGEST_WAIT);
    return false;
}

/* Any of the device's contexts can copy between its frames. May be NULL. */
static struct context *hold_a_context(struct device *device)
{
    device_lock(device);
    struct context *context = device->contexts;
    while (context && (context_is_closing(context) || !context_hold_relock(context)))
        context = context->next;
    device_unlock(device);
    return context;
}

static void carry_out_in_a_context(struct move *move, size_t lacking_for_tables)
{
    struct device *device = move->device;
    uint64_t began = clock_now();
    struct context *context = hold_a_context(device);
    bool pushed;
    if (!context)
        return;
    if (driver_enter_context(context->handle, &pushed) == CUDA_SUCCESS && pages_lock(device)) {
        IN_RELAXED_MODE(carry_out(move, lacking_for_tables));
        pages_unlock();
    }
    driver_leave_context(pushed);
    device_lock(device);
    context_drop(context);
    device->ledger.history.time_moving += clock_now() - began;
    device_unlock(device);
}

static bool could_change_anything(const struct move *move)
{
    bool has[PLAN_TO_DROP + 1] = {0};
    for (size_t i = 0; i < move->plan.count; i++)
        has[move->plan.pages[i].role] = true;
    bool has_room =
        move->room + spare_on_card(move->device) >= move->device->ledger.card.policy.largest_handle;
    if (move->request->wish.kind == WISH_EVERYTHING && has[PLAN_TO_DROP])
        return true;
    return move->request->room_wanted ? has[PLAN_TO_LEAVE]
                                      : has[PLAN_WANTED] && (has[PLAN_TO_LEAVE] || has_room);
}

/* The plan is made before the pause, while the device is still at work. */
struct move_outcome move_pages(const struct move_request *request)
{
    struct device *device = request->device;
    struct move move = {request, .device = device};
    struct pause pause;
    if (clock_now() < resting_until || capture_any_open())
        return move.outcome;
    size_t used = context_used_on_device(device);
    if (used == 0 || !(move.residency = pages_lock(device)))
        return move.outcome;
    move.plan = residency_plan(move.residency, &request->wish);
    pages_unlock();

    device_lock(device);
    move.room = size_min(pages_room(device, used), usage_left_under_limit(&device->ledger.card));
    device_unlock(device);
    if (could_change_anything(&move) &&
        pause_until_idle(&pause, request->wish.kind != WISH_EVERYTHING)) {
        carry_out_in_a_context(&move, pages_lacking_for_tables(device, used));
        pause_end(&pause);
    }
    free(move.plan.pages);
    return move.outcome;
}
