#include "allocator/calls/bounds.h"

#include "allocator/device/process.h"
#include "allocator/handles/handles.h"
#include "allocator/lookup/bounds_cache.h"
#include "allocator/lookup/owner.h"
#include "driver/array_size.h"
#include "driver/driver.h"

static bool is_ours(CUdeviceptr address)
{
    struct owner owner;
    bool found = owner_lock(address, &owner);
    if (found)
        owner_unlock(&owner);
    return found;
}

static SLOW_PATH bool look_up(CUdeviceptr address, size_t size)
{
    struct owner owner;
    if (!process_active() || size == 0)
        return true;
    if (!owner_lock(address, &owner)) {
        handles_catch_up(address, size);
        /* A segment that blocks share is too large to lie between the ends of a page. */
        CUdeviceptr page = size_round_down(address, DRIVER_PAGE);
        if (!is_ours(page) && !is_ours(page + DRIVER_PAGE - 1))
            bounds_cache_add_page(page);
        return true;
    }
    struct block *block = owner.block ? owner.block : pool_block_around(owner.segment, address);
    bool holds = block && block->state == BLOCK_LIVE &&
                 size <= block->address + block_requested(block) - address;
    if (holds)
        bounds_cache_add_block(block, address);
    owner_unlock(&owner);
    return holds;
}

bool bounds_hold(CUdeviceptr address, size_t size)
{
    return bounds_cache_holds(address, size) || look_up(address, size);
}

bool bounds_hold_copy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    return bounds_hold(to, size) && bounds_hold(from, size);
}

/* a * b + c, or more than any block has. */
static size_t scale_and_add(size_t a, size_t b, size_t c)
{
    size_t result;
    bool overflows =
        __builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result);
    return overflows ? SIZE_MAX : result;
}

struct copy_extent {
    size_t width; /* in bytes */
    size_t height;
    size_t depth;
};

/* One end of a copy. A pitch or a height of 0 stands for the extent's. */
struct copy_end {
    CUdeviceptr base;
    size_t pitch;
    size_t height;
    struct copy_extent offset;
};

static bool hold_end(struct copy_end end, struct copy_extent extent)
{
    if (!extent.width || !extent.height || !extent.depth)
        return true;
    size_t last_layer = scale_and_add(1, end.offset.depth, extent.depth - 1);
    size_t last_row = scale_and_add(last_layer, end.height ? end.height : extent.height,
                                    scale_and_add(1, end.offset.height, extent.height - 1));
    return bounds_hold(end.base, scale_and_add(last_row, end.pitch ? end.pitch : extent.width,
                                               scale_and_add(1, end.offset.width, extent.width)));
}

bool bounds_hold_rows(CUdeviceptr address, size_t element, size_t width, size_t pitch, size_t rows)
{
    return hold_end((struct copy_end){address, .pitch = pitch},
                    (struct copy_extent){scale_and_add(width, element, 0), rows, 1});
}

bool bounds_hold_memset(const CUDA_MEMSET_NODE_PARAMS *memset)
{
    return !memset || bounds_hold_rows(memset->dst, memset->elementSize, memset->width,
                                       memset->pitch, memset->height);
}

static CUdeviceptr base_of(CUmemorytype type, const void *on_host, CUdeviceptr on_device)
{
    if (type == CU_MEMORYTYPE_ARRAY)
        return 0;
    return type == CU_MEMORYTYPE_HOST ? (CUdeviceptr)on_host : on_device;
}

#define END_OF(copy, side, height, z)                                                \
    ((struct copy_end){                                                              \
        base_of((copy)->side##MemoryType, (copy)->side##Host, (copy)->side##Device), \
        (copy)->side##Pitch,                                                         \
        height,                                                                      \
        {(copy)->side##XInBytes, (copy)->side##Y, z}})

bool bounds_hold_2d(const CUDA_MEMCPY2D *copy)
{
    if (!copy)
        return true;
    struct copy_extent extent = {copy->WidthInBytes, copy->Height, 1};
    return hold_end(END_OF(copy, dst, 0, 0), extent) && hold_end(END_OF(copy, src, 0, 0), extent);
}

bool bounds_hold_3d(const CUDA_MEMCPY3D *copy)
{
    if (!copy)
        return true;
    struct copy_extent extent = {copy->WidthInBytes, copy->Height, copy->Depth};
    return hold_end(END_OF(copy, dst, copy->dstHeight, copy->dstZ), extent) &&
           hold_end(END_OF(copy, src, copy->srcHeight, copy->srcZ), extent);
}

bool bounds_hold_batch(const CUdeviceptr *to, const CUdeviceptr *from, const size_t *sizes,
                       size_t count)
{
    for (size_t i = 0; to && from && sizes && i < count; i++)
        if (!bounds_hold_copy(to[i], from[i], sizes[i]))
            return false;
    return true;
}

/* Extents count the elements of an array where there is one, and bytes otherwise. */
static size_t element_of(const struct abi_batch_end *end)
{
    CUDA_ARRAY3D_DESCRIPTOR shape;
    if (end->type == ABI_OPERAND_POINTER ||
        DRIVER(cuArray3DGetDescriptor_v2, &shape, (CUarray)end->pointer) != CUDA_SUCCESS)
        return 1;
    return array_size_of_element(&shape);
}

static bool hold_batch_end(const struct abi_batch_end *end, size_t element,
                           struct copy_extent extent)
{
    struct copy_end linear = {end->pointer, scale_and_add(end->row_length, element, 0),
                              .height = end->layer_height};
    return end->type != ABI_OPERAND_POINTER || hold_end(linear, extent);
}

bool bounds_hold_3d_batch(const struct abi_batch_copy *copies, size_t count)
{
    for (size_t i = 0; copies && i < count; i++) {
        const struct abi_batch_copy *copy = &copies[i];
        size_t element = size_max(element_of(&copy->from), element_of(&copy->to));
        struct copy_extent extent = {scale_and_add(copy->width, element, 0), copy->height,
                                     copy->depth};
        if (!hold_batch_end(&copy->to, element, extent) ||
            !hold_batch_end(&copy->from, element, extent))
            return false;
    }
    return true;
}
