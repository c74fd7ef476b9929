/*
 * The pools of the program's handles from cuMemCreate, on the card or spilled to the host. A handle
 * is live while the program has a reference to it or a mapping of it, and may then be cached.
 * Hold no lock, except as stated.
 */
#pragma once

#include "allocator/paging/pages.h"

/* What the program asked for, and from which of the device's two pools. */
struct handle_request {
    struct device *device;
    struct pool *pool;
    size_t size;
    CUmemAllocationProp properties;
    /* It gets a value of ours, so that its memory can be chosen when it is mapped. */
    bool takes_alias;
};

/* A cached one, or 0. */
CUmemGenericAllocationHandle handles_take(const struct handle_request *request);

/*
 * For a new one from the driver, whose size the pool's usage counts as `unpooled` until now. Gives
 * the program's value; or 0, with nothing changed, where the host has no memory. `began` is from
 * events_clock. `page` is NULL, but for one that was made in host memory.
 */
CUmemGenericAllocationHandle handles_add(const struct handle_request *request,
                                         CUmemGenericAllocationHandle real, struct page *page,
                                         uint64_t began);

/* The kind of page that such a handle would be. Its size is 0 where it could not move. */
struct page_kind handles_page_kind(const struct handle_request *request);

/* The program's other calls. They serve any handle, and pass on to the driver what they must. */
CUresult handles_reserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                         unsigned long long flags);
CUresult handles_map(CUdeviceptr address, size_t size, size_t offset,
                     CUmemGenericAllocationHandle value, unsigned long long flags);
CUresult handles_set_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                            size_t count);
CUresult handles_retain(CUmemGenericAllocationHandle *value, void *address);
CUresult handles_unmap(CUdeviceptr address, size_t size);
CUresult handles_release(CUmemGenericAllocationHandle value);
CUresult handles_free_addresses(CUdeviceptr address, size_t size);

/* Before the driver is asked anything else about a range. It must not see what is only kept. */
void handles_catch_up(CUdeviceptr address, size_t size);

/*
 * Before anyone else can reach a handle, or tell it from another. It is then never cached. The
 * first gives the value to pass to the driver.
 */
CUmemGenericAllocationHandle handles_share(CUmemGenericAllocationHandle value);
void handles_share_range(CUdeviceptr address, size_t size);

bool handles_is_spilled(CUmemGenericAllocationHandle value);

struct spilled_mapping {
    uint64_t start;
    uint32_t ordinal;
};

/* How many bytes of a range are mapped to handles that are spilled for good. */
size_t handles_spilled_in(CUdeviceptr address, size_t size);

/* Whether the address is mapped to one that is in host memory, or may come to be. */
bool handles_may_be_on_host(CUdeviceptr address, struct spilled_mapping *found);

/* Gives back what a pool has cached, or only its surplus. This never waits for a kernel. */
size_t handles_give_back(struct device *device, struct pool *pool, bool only_surplus);
