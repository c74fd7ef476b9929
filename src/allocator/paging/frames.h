/*
 * Page frames: the driver's memory behind a page, on the card or the host. One that no page has is
 * spare. All of these need the lock of pages.h.
 */
#pragma once

#include "allocator/device/device.h"
#include "pool/residency.h"

struct page_frame {
    CUmemGenericAllocationHandle handle;
    struct device *device;
    struct page_kind kind;
    bool is_on_host;
    CUdeviceptr window; /* see frames_window; 0 until then */
    struct page_frame *next;
};

/* A spare one, or NULL. It counts as spare until frames_count_use. */
struct page_frame *frames_take_spare(struct device *device, struct page_kind kind, bool is_on_host);

/* The same for a new one. NULL where the limit, GPUPOOL_SPILL, the host or the driver refuses. */
struct page_frame *frames_create(struct device *device, struct page_kind kind, bool is_on_host);

void frames_put_spare(struct page_frame *frame);

/* For when a page takes it, or gives it up. This one needs the device's lock too. */
void frames_count_use(const struct page_frame *frame, bool is_used);

/* Releases spare ones until that makes so many bytes, and gives the bytes. No copy may use them. */
size_t frames_release_spare(struct device *device, bool is_on_host, size_t wanted);

/* One that is not counted as spare. */
void frames_release(struct page_frame *frame);

/*
 * Addresses of our own at which it stays mapped, or 0. Copies go through these, so that the
 * program's addresses can be mapped anew while a copy runs. That takes about as long.
 */
CUdeviceptr frames_window(struct page_frame *frame);
