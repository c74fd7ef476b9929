/*
 * Pages: handles of the driver's whose memory can move between the card and the host, at the same
 * addresses. A page that is off the card always has a frame of host memory, so it can be given
 * memory at any moment. It stays in what its pool holds, and counts in `off_card` too.
 */
#pragma once

#include "allocator/paging/frames.h"

/* For the owner of a handle. Hold no lock, or only that of handles.h. */

static inline bool pages_are_used(const struct device *device)
{
    return device->ledger.card.policy.spill > 0 && device->ledger.card.policy.largest_handle > 0;
}

/* Takes over a handle of the card's memory. NULL where that is to stay as it is. */
struct page *pages_adopt(struct device *device, CUmemGenericAllocationHandle handle,
                         struct page_kind kind);

/* The card's usage counts it as `unpooled`, until a pool holds it. NULL where it is refused. */
struct page *pages_create_on_host(struct device *device, struct page_kind kind);

/* For one that is mapped there and nowhere else, for its own device alone. */
void pages_let_move(struct page *page, CUdeviceptr address, bool is_pytorchs);

/* Stops it from moving, and gives the handle that is mapped at its address, if it has one. */
CUmemGenericAllocationHandle pages_hold(struct page *page);
void pages_hold_range(CUdeviceptr address, size_t size);

/* For one that is to be destroyed: a dropped page gets no memory. Gives whether it is mapped. */
bool pages_hold_for_release(struct page *page);

/* Whether any that a network card could reach has been let move. The second ends that for good. */
bool pages_may_be_for_rdma(void);
void pages_hold_those_for_rdma(void);

/* Whether a new handle of that kind could move. */
bool pages_allow(struct device *device, struct page_kind kind);

/*
 * For one that is held, and no longer mapped. Gives its size if it was off the card; the caller
 * takes that from `off_card` when its pool stops counting it. `is_shared` is for memory that others
 * may still reach.
 */
size_t pages_destroy(struct page *page, bool is_shared);

/* Gives the bytes. */
size_t pages_release_spare(struct device *device, bool is_on_host);

/* The card's free bytes, less those that are kept for the page tables of host memory. */
size_t pages_room(const struct device *device, size_t used_on_card);

/* How much has to go back to the driver, where those have run low. */
size_t pages_lacking_for_tables(const struct device *device, size_t used_on_card);

/* Whether a new segment or handle would take from those, and had better be spilled. */
bool pages_need_the_room(struct device *device, size_t size, size_t used_on_card);

/* Before the driver is asked about an address, which it must not find without memory. */
void pages_map_if_dropped(CUdeviceptr address);

/* For the rest of this folder. */

/* False only for addresses that no page has ever touched. It needs no lock. */
bool pages_may_be_in(uint64_t address, size_t size);

/*
 * One lock guards all pages. It is held across the driver's calls, and never while waiting for the
 * program's work. NULL for a call from inside our own, by a tool or a signal's handler.
 */
struct residency *pages_lock(const struct device *device);
void pages_unlock(void);

/*
 * Gives it the other frame, and leaves the spare one among the spare frames. Unless it was dropped,
 * this needs a pause; a copy may then still be running on the current context's default stream.
 * False where nothing has changed.
 */
bool pages_move(struct page *page, struct page_frame *frame, bool copies);

/* For one in host memory that holds nothing. It needs a pause. */
void pages_drop(struct page *page);

/* Gives host memory to those that were dropped. */
void pages_map_dropped(const struct residency *residency, uint64_t start, uint64_t end);
