#include "allocator/paging/pages.h"

#include <stdlib.h>

#include "allocator/device/capture.h"
#include "allocator/device/pause.h"
#include "allocator/device/process.h"
#include "driver/driver.h"
#include "driver/vmm.h"

#define LEAST_FOR_PAGE_TABLES (32 * MIB)

enum {
    /* An entry of 8 bytes for each 4 KiB of host memory, in each of its two mappings. */
    BYTES_FOR_A_BYTE_OF_TABLES = 256
};

static struct lock lock = LOCK_INITIALIZER(LOCK_PAGES);
static THREAD_LOCAL bool has_lock;
static struct residency residencies[SETTINGS_MAX_DEVICES];
static _Atomic uint64_t lowest_address = UINT64_MAX;
static _Atomic uint64_t highest_address;
static atomic_bool has_had_rdma_page;
static atomic_bool holds_rdma_pages;

struct residency *pages_lock(const struct device *device)
{
    struct residency *residency = &residencies[device->ordinal];
    if (has_lock)
        return NULL;
    lock_take(&lock);
    has_lock = true;
    residency->now = pause_launch_count();
    return residency;
}

void pages_unlock(void)
{
    has_lock = false;
    lock_release(&lock);
}

static void unlock_if_taken(struct residency *const *locked)
{
    if (*locked)
        pages_unlock();
}

/* Declares `residency`, until the end of the block. */
#define LOCK_PAGES_OF(device)                                                     \
    __attribute__((cleanup(unlock_if_taken))) struct residency *const was_taken = \
        pages_lock(device);                                                       \
    __attribute__((unused)) struct residency *residency = &residencies[(device)->ordinal]

bool pages_may_be_in(uint64_t address, size_t size)
{
    return address < highest_address && address + size > lowest_address;
}

/* Moving. */

static uint64_t users_of(const struct page *page)
{
    return (uint64_t)1 << page->device->ordinal;
}

/* Needs the device's lock. */
static void set_place(struct page *page, enum page_place place)
{
    struct ledger *ledger = &page->device->ledger;
    ledger->paged_out -= page->place == PAGE_ON_HOST ? page->kind.size : 0;
    ledger->paged_out += place == PAGE_ON_HOST ? page->kind.size : 0;
    ledger_update_peaks(ledger);
    page->place = place;
}

static void lock_and_set_place(struct page *page, enum page_place place)
{
    device_lock(page->device);
    set_place(page, place);
    device_unlock(page->device);
}

static bool queue_copy(struct page_frame *to, struct page_frame *from)
{
    return frames_window(to) && frames_window(from) &&
           DRIVER(cuMemcpyDtoDAsync_v2, to->window, from->window, to->kind.size, NULL) ==
               CUDA_SUCCESS;
}

/* `frame` is NULL to leave its addresses without memory. */
static bool remap(const struct page *page, const struct page_frame *frame)
{
    bool was_mapped = page->place != PAGE_DROPPED;
    if (was_mapped && DRIVER(cuMemUnmap, page->address, page->kind.size) != CUDA_SUCCESS)
        return false;
    if (!frame ||
        vmm_map(page->address, page->kind.size, frame->handle, users_of(page)) == CUDA_SUCCESS)
        return true;
    if (was_mapped)
        vmm_map_again(page->address, page->kind.size, page->frame->handle, users_of(page));
    return false;
}

bool pages_move(struct page *page, struct page_frame *frame, bool copies)
{
    struct page_frame *old = page->frame;
    struct device *device = old->device;
    bool drops = frame->is_on_host && !copies;
    if ((copies && !queue_copy(frame, old)) || !remap(page, drops ? NULL : frame)) {
        frames_put_spare(frame);
        return false;
    }
    enum page_place on_host = drops ? PAGE_DROPPED : PAGE_ON_HOST;
    device_lock(device);
    frames_count_use(old, false);
    frames_count_use(frame, true);
    set_place(page, frame->is_on_host ? on_host : PAGE_ON_CARD);
    device->ledger.history.moved_bytes += copies ? page->kind.size : 0;
    device_unlock(device);
    page->frame = frame;
    frames_put_spare(old);
    return true;
}

void pages_drop(struct page *page)
{
    if (remap(page, NULL))
        lock_and_set_place(page, PAGE_DROPPED);
}

/* Page tables are on the card, and spare frames make room for them. */
static void map_own_frame(struct page *page)
{
    const struct page_frame *frame = page->frame;
    if (page->place != PAGE_DROPPED)
        return;
    if (!remap(page, frame)) {
        frames_release_spare(frame->device, false, SIZE_MAX);
        vmm_map_again(page->address, page->kind.size, frame->handle, users_of(page));
    }
    lock_and_set_place(page, PAGE_ON_HOST);
}

void pages_map_dropped(const struct residency *residency, uint64_t start, uint64_t end)
{
    FOR_EACH_PAGE_IN (page, residency, start, end)
        map_own_frame(page);
}

void pages_map_if_dropped(CUdeviceptr address)
{
    if (!pages_may_be_in(address, 1))
        return;
    FOR_EACH_DEVICE (device) {
        LOCK_PAGES_OF(device);
        pages_map_dropped(residency, address, address + 1);
    }
}

/* A page's life. */

struct page *pages_adopt(struct device *device, CUmemGenericAllocationHandle handle,
                         struct page_kind kind)
{
    struct page *page = pages_are_used(device) ? malloc(sizeof *page) : NULL;
    struct page_frame *frame = page ? malloc(sizeof *frame) : NULL;
    if (!frame) {
        free(page);
        return NULL;
    }
    *frame = (struct page_frame){handle, device, .kind = kind};
    *page = (struct page){.kind = kind, .device = device, .frame = frame};
    return page;
}

static struct page_frame *take_frame_on_host(struct device *device, struct page_kind kind)
{
    struct page_frame *frame = frames_take_spare(device, kind, true);
    if (!frame)
        frame = frames_create(device, kind, true);
    if (!frame && frames_release_spare(device, true, SIZE_MAX) > 0)
        frame = frames_create(device, kind, true);
    return frame;
}

struct page *pages_create_on_host(struct device *device, struct page_kind kind)
{
    LOCK_PAGES_OF(device);
    uint64_t began = clock_now();
    struct page *page = malloc(sizeof *page);
    struct page_frame *frame = page ? take_frame_on_host(device, kind) : NULL;
    if (!frame) {
        free(page);
        return NULL;
    }
    *page = (struct page){.kind = kind, .device = device, .frame = frame};
    device_lock(device);
    frames_count_use(frame, true);
    device->ledger.card.unpooled += kind.size;
    device->ledger.card.off_card += kind.size;
    device->ledger.history.time_moving += clock_now() - began;
    set_place(page, PAGE_ON_HOST);
    device_unlock(device);
    return page;
}

void pages_let_move(struct page *page, CUdeviceptr address, bool is_pytorchs)
{
    LOCK_PAGES_OF(page->device);
    if (page->address || (page->kind.is_for_rdma && holds_rdma_pages))
        return;
    if (page->kind.is_for_rdma)
        has_had_rdma_page = true;
    page->address = address;
    page->is_in_graph |= capture_any_open();
    page->freed_at = residency->frees; /* a tensor may have left it while it could not move */
    lowest_address = size_min(lowest_address, address);
    highest_address = size_max(highest_address, address + page->kind.size);
    residency_add_page(residency, page);
    if (is_pytorchs)
        residency_add_segment(residency, page);
}

static void stop_moving(struct residency *residency, struct page *page)
{
    residency_remove_page(residency, page);
    page->address = 0;
}

static void hold(struct residency *residency, struct page *page)
{
    map_own_frame(page);
    stop_moving(residency, page);
}

bool pages_hold_for_release(struct page *page)
{
    LOCK_PAGES_OF(page->device);
    if (page->address)
        stop_moving(residency, page);
    return page->place != PAGE_DROPPED;
}

CUmemGenericAllocationHandle pages_hold(struct page *page)
{
    LOCK_PAGES_OF(page->device);
    if (page->address)
        hold(residency, page);
    return page->frame->handle;
}

bool pages_may_be_for_rdma(void)
{
    return has_had_rdma_page && !holds_rdma_pages;
}

/* A page that is held keeps its link to the next. */
void pages_hold_those_for_rdma(void)
{
    holds_rdma_pages = true;
    FOR_EACH_DEVICE (device) {
        LOCK_PAGES_OF(device);
        FOR_EACH_PAGE_IN (page, residency, 0, UINT64_MAX)
            if (page->kind.is_for_rdma)
                hold(residency, page);
    }
}

/* What ends mapped segments, such as peer access, would end its moves too. */
bool pages_allow(struct device *device, struct page_kind kind)
{
    if (!pages_are_used(device) || (kind.is_for_rdma && holds_rdma_pages))
        return false;
    device_lock(device);
    bool allows = usage_maps(&device->ledger.card);
    device_unlock(device);
    return allows;
}

void pages_hold_range(CUdeviceptr address, size_t size)
{
    if (!pages_may_be_in(address, size) || !process_was_active())
        return;
    FOR_EACH_DEVICE (device) {
        LOCK_PAGES_OF(device);
        for (struct page *page; (page = residency_page_in(residency, address, address + size));)
            hold(residency, page);
    }
}

/* Pinning is slow, so host memory is kept for the next page. */
size_t pages_destroy(struct page *page, bool is_shared)
{
    struct page_frame *frame = page->frame;
    struct device *device = frame->device;
    size_t off_card = frame->is_on_host ? page->kind.size : 0;
    bool is_kept = off_card && !is_shared;
    LOCK_PAGES_OF(device);
    device_lock(device);
    set_place(page, PAGE_DROPPED);
    if (is_kept)
        frames_count_use(frame, false);
    else
        usage_remove_unpooled(&device->ledger.spilled, off_card);
    device_unlock(device);
    (is_kept ? frames_put_spare : frames_release)(frame);
    free(page);
    return off_card;
}

size_t pages_release_spare(struct device *device, bool is_on_host)
{
    LOCK_PAGES_OF(device);
    return was_taken ? frames_release_spare(device, is_on_host, SIZE_MAX) : 0;
}

/* Room for page tables. */

static size_t kept_for_tables(const struct device *device)
{
    size_t tables = device->ledger.card.policy.spill / BYTES_FOR_A_BYTE_OF_TABLES;
    return size_min(LEAST_FOR_PAGE_TABLES + tables, device->capacity / 128);
}

size_t pages_room(const struct device *device, size_t used_on_card)
{
    return size_left(device->capacity, used_on_card + kept_for_tables(device));
}

size_t pages_lacking_for_tables(const struct device *device, size_t used_on_card)
{
    return size_left(used_on_card + kept_for_tables(device) / 2, device->capacity);
}

bool pages_need_the_room(struct device *device, size_t size, size_t used_on_card)
{
    const struct usage *spilled = &device->ledger.spilled;
    if (used_on_card == 0 || size <= pages_room(device, used_on_card))
        return false;
    device_lock(device);
    bool can_spill = usage_within_limit(spilled, size_left(size, spilled->spare + spilled->cached));
    device_unlock(device);
    return can_spill;
}
