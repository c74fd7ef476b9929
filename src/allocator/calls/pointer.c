#include "allocator/calls/pointer.h"

#include <string.h>

#include "allocator/device/pause.h"
#include "allocator/device/process.h"
#include "allocator/handles/handles.h"
#include "allocator/lookup/owner.h"
#include "allocator/memory/mapping.h"
#include "allocator/reuse/deferred.h"
#include "base/lock.h"
#include "driver/driver.h"

/* The driver counts up from 0, so the two can never meet. */
static _Atomic uint64_t last_buffer_id = (uint64_t)1 << 62;

/* The driver has one SYNC_MEMOPS flag for a segment; this keeps it in step with the blocks'. */
static struct lock sync_memops_lock = LOCK_INITIALIZER(LOCK_SYNC_MEMOPS);

struct view {
    CUdeviceptr ask;     /* the address to ask the driver about */
    bool may_be_on_host; /* though the program takes it for the card's */
    CUcontext context;   /* of a mapped block, for which the driver has none */
    uint32_t ordinal;    /* of the device that it stands in for */
    CUdeviceptr start;   /* also of a spilled handle, for which the driver gives 0 */
    bool carved;         /* the rest is valid, and overrules the driver */
    size_t size;
    unsigned long long buffer_id;
    unsigned sync_memops;
};

static struct view view_of(CUdeviceptr address)
{
    struct owner owner;
    struct view view = {.ask = address};
    if (!process_active())
        return view;
    pages_map_if_dropped(address);
    if (!owner_lock(address, &owner)) {
        struct spilled_mapping mapping = {0};
        handles_catch_up(address, 1);
        view.may_be_on_host = handles_may_be_on_host(address, &mapping);
        view.start = mapping.start;
        view.ordinal = mapping.ordinal;
        return view;
    }
    struct block *block = pool_block_around(owner.segment, address);
    if (!block || block->state != BLOCK_LIVE) {
        view.ask = POINTER_NOWHERE;
    } else if (owner.segment->kind != SEGMENT_DEDICATED) {
        if (!block->buffer_id)
            block->buffer_id = ++last_buffer_id;
        view = (struct view){.ask = address,
                             .carved = true,
                             .start = block->address,
                             .size = block_requested(block),
                             .buffer_id = block->buffer_id,
                             .sync_memops = block->sync_memops};
    }
    bool is_mapped = view.ask == address && owner.segment->kind == SEGMENT_MAPPED;
    view.may_be_on_host = is_mapped || (view.ask == address && heap_is_spilled(owner.heap));
    view.context = is_mapped ? owner.heap->context->handle : NULL;
    view.ordinal = (uint32_t)owner.heap->context->device->ordinal;
    owner_unlock(&owner);
    return view;
}

/* Sets the block's flag, leaves its old value in `on`, and returns what the segment's must be. */
static unsigned exchange_sync_memops(CUdeviceptr address, bool *on)
{
    struct owner owner;
    if (!owner_lock(address, &owner))
        return *on;
    struct block *block = pool_block_around(owner.segment, address);
    if (block && block->sync_memops != *on) {
        owner.segment->sync_memops_blocks += *on ? 1 : (size_t)-1;
        block->sync_memops = *on;
        *on = !*on;
    }
    bool any = owner.segment->sync_memops_blocks > 0;
    owner_unlock(&owner);
    return any;
}

/*
 * The flag announces that another device, such as a network card, is about to reach the block.
 * Gives the context of a block that is mapped, or else NULL.
 */
static CUcontext prepare_for_flag(CUdeviceptr address, bool on)
{
    struct owner owner;
    if (!owner_lock(address, &owner))
        return NULL;
    struct context *context = owner.heap->context;
    CUcontext of_mapped = owner.segment->kind == SEGMENT_MAPPED ? context->handle : NULL;
    if (on)
        deferred_await_reuse_relock(context);
    if (on && of_mapped)
        mapping_end_relock(context->device, "the program has set SYNC_MEMOPS, as for GPUDirect");
    owner_unlock(&owner);
    return of_mapped;
}

/* Mapped memory has no such flag, but its context has one that covers it. That is never cleared. */
static CUresult set_flag_of_context(CUcontext context, bool on)
{
    bool pushed;
    unsigned flags = 0;
    CUresult result = driver_enter_context(context, &pushed);
    if (on && result == CUDA_SUCCESS && (result = DRIVER(cuCtxGetFlags, &flags)) == CUDA_SUCCESS)
        result = DRIVER(cuCtxSetFlags, flags | ABI_CTX_SYNC_MEMOPS);
    driver_leave_context(pushed);
    return result;
}

static CUresult set_sync_memops(CUdeviceptr address, bool on)
{
    CUcontext of_mapped = prepare_for_flag(address, on);
    lock_take(&sync_memops_lock);
    unsigned for_segment = exchange_sync_memops(address, &on);
    CUresult result = of_mapped ? set_flag_of_context(of_mapped, for_segment)
                                : DRIVER(cuPointerSetAttribute, &for_segment,
                                         CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
    if (result != CUDA_SUCCESS)
        exchange_sync_memops(address, &on);
    lock_release(&sync_memops_lock);
    return result;
}

static void set_sync_memops_unasked(CUdeviceptr address, bool on)
{
    IN_RELAXED_MODE(set_sync_memops(address, on));
}

SLOW_PATH void pointer_clear_sync_memops(CUdeviceptr address)
{
    set_sync_memops_unasked(address, false);
}

CUresult pointer_set_attribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr address)
{
    ACCESS_TO_MEMORY();
    struct view view = view_of(address);
    if (!view.carved || !value || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return DRIVER(cuPointerSetAttribute, value, attribute, view.ask);
    return set_sync_memops(address, *(const unsigned *)value);
}

static void describe_block(const struct view *view, CUpointer_attribute attribute, void *value)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        if (view->context)
            memcpy(value, (const void *)&view->context, sizeof(CUcontext));
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        memcpy(value, &view->start, sizeof view->start);
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        memcpy(value, &view->size, sizeof view->size);
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        memcpy(value, &view->buffer_id, sizeof view->buffer_id);
        break;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        memcpy(value, &view->sync_memops, sizeof view->sync_memops);
        break;
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS: /* asking for them sets the flag */
        set_sync_memops_unasked(view->start, true);
        break;
    default:
        break;
    }
}

/* A library that took it for host memory would read it without waiting for the device. */
static void describe_as_on_card(const struct view *view, CUpointer_attribute attribute, void *value)
{
    if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        memcpy(value, &(unsigned){CU_MEMORYTYPE_DEVICE}, sizeof(unsigned));
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        memcpy(value, &view->ordinal, sizeof view->ordinal);
    else if (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER)
        memset(value, 0, sizeof(void *));
}

/* These never repeat with the driver, and would if a handle were reused. */
static void note_if_identifying(CUpointer_attribute attribute, CUdeviceptr address)
{
    if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID ||
        attribute == CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID ||
        attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS)
        handles_share_range(address, 1);
}

CUresult pointer_get_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    ACCESS_TO_MEMORY();
    note_if_identifying(attribute, address);
    struct view view = view_of(address);
    CUresult result = DRIVER(cuPointerGetAttribute, value, attribute, view.ask);
    if (result == CUDA_SUCCESS && view.carved)
        describe_block(&view, attribute, value);
    if (result != CUDA_SUCCESS || !view.may_be_on_host)
        return result;
    describe_as_on_card(&view, attribute, value);
    return attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER ? CUDA_ERROR_INVALID_VALUE : result;
}

/* The driver takes an address that it does not know for ordinary host memory, and echoes it. */
static void restore_echo(CUpointer_attribute attribute, void *value, CUdeviceptr address)
{
    const CUdeviceptr nowhere = POINTER_NOWHERE;
    bool is_pointer = attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER ||
                      attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
    if (is_pointer && memcmp(value, &nowhere, sizeof nowhere) == 0)
        memcpy(value, &address, sizeof address);
}

CUresult pointer_get_attributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    ACCESS_TO_MEMORY();
    struct view view = view_of(address);
    CUresult result = DRIVER(cuPointerGetAttributes, count, attributes, values, view.ask);
    for (unsigned i = 0; result == CUDA_SUCCESS && i < count; i++) {
        note_if_identifying(attributes[i], address);
        if (values[i] && view.carved)
            describe_block(&view, attributes[i], values[i]);
        else if (values[i] && view.ask != address)
            restore_echo(attributes[i], values[i], address);
        if (values[i] && view.may_be_on_host)
            describe_as_on_card(&view, attributes[i], values[i]);
    }
    return result;
}

CUresult pointer_get_range(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    ACCESS_TO_MEMORY();
    struct view view = view_of(address);
    CUresult result = DRIVER(cuMemGetAddressRange_v2, base, size, view.ask);
    if (result == CUDA_SUCCESS && view.start && base)
        *base = view.start;
    if (result == CUDA_SUCCESS && view.carved && size)
        *size = view.size;
    return result;
}

static void *on_host(void *address)
{
    struct view view = view_of((CUdeviceptr)address);
    return (void *)(view.may_be_on_host ? POINTER_NOWHERE : view.ask);
}

CUresult pointer_get_host_flags(unsigned *flags, void *address)
{
    return DRIVER(cuMemHostGetFlags, flags, on_host(address));
}

CUresult pointer_get_device_pointer(CUdeviceptr *on_device, void *address, unsigned flags)
{
    return DRIVER(cuMemHostGetDevicePointer_v2, on_device, on_host(address), flags);
}
