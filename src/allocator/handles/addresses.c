#include "allocator/handles/addresses.h"

#include <stdlib.h>
#include <utlist.h>

#include "driver/driver.h"

static struct tree mappings;
static struct tree reservations;

static struct tree_key key_of_mapping(const struct tree_node *node)
{
    return (struct tree_key){((const struct mapping *)node)->address, 0};
}

static struct tree_key key_of_reservation(const struct tree_node *node)
{
    return (struct tree_key){((const struct reservation *)node)->address, 0};
}

#define MAPPINGS_BY_ADDRESS ((struct tree_order){.key = key_of_mapping})
#define RESERVATIONS_BY_ADDRESS ((struct tree_order){.key = key_of_reservation})

/* Looking up. */

static struct reservation *reservation_around(CUdeviceptr address)
{
    struct reservation *below = (struct reservation *)tree_floor(
        &reservations, RESERVATIONS_BY_ADDRESS, (struct tree_key){address, 0});
    return below && address - below->address < below->size ? below : NULL;
}

struct mapping *addresses_mapping_in(CUdeviceptr address, size_t size)
{
    struct tree_key key = {address, 0};
    struct mapping *found = (struct mapping *)tree_floor(&mappings, MAPPINGS_BY_ADDRESS, key);
    if (found && address - found->address < found->size)
        return found;
    found = (struct mapping *)tree_ceiling(&mappings, MAPPINGS_BY_ADDRESS, key);
    return found && found->address - address < size ? found : NULL;
}

struct mapping *addresses_mapping_after(const struct mapping *mapping, CUdeviceptr end)
{
    CUdeviceptr from = mapping->address + mapping->size;
    return from < end ? addresses_mapping_in(from, end - from) : NULL;
}

static struct mapping *mapping_at(CUdeviceptr address)
{
    struct mapping *found = addresses_mapping_in(address, 1);
    return found && found->address == address ? found : NULL;
}

/* Catching up. */

static void forget_reservation(struct reservation *reservation)
{
    FOR_EACH_MAPPING_IN (mapping, reservation->address, reservation->size)
        mapping->reservation = NULL;
    tree_remove(&reservations, RESERVATIONS_BY_ADDRESS, &reservation->node);
    free(reservation);
}

static void forget_mapping(struct mapping *mapping)
{
    tree_remove(&mappings, MAPPINGS_BY_ADDRESS, &mapping->node);
    LL_DELETE(mapping->handle->mappings, mapping);
    free(mapping);
}

static void unmap_kept(struct mapping *mapping)
{
    struct reservation *reservation = mapping->reservation;
    struct handle *handle = mapping->handle;
    DRIVER(cuMemUnmap, mapping->address, mapping->size);
    forget_mapping(mapping);
    if (reservation->is_kept) {
        DRIVER(cuMemAddressFree, reservation->address, reservation->size);
        forget_reservation(reservation);
    }
    /* It has no mapping to lose now, so it is the best to take where none is expected. */
    if (handle->is_cached) {
        DL_DELETE(handle->class->cached, handle);
        DL_PREPEND(handle->class->cached, handle);
    }
}

static void catch_up(struct mapping *mapping)
{
    if (mapping->state == MAPPING_KEPT) {
        unmap_kept(mapping);
    } else if (mapping->state == MAPPING_REUSED) {
        /* A new mapping has no access yet. */
        DRIVER(cuMemUnmap, mapping->address, mapping->size);
        DRIVER(cuMemMap, mapping->address, mapping->size, 0, mapping->handle->value, 0);
        mapping->state = MAPPING_PLAIN;
    }
}

void addresses_catch_up(CUdeviceptr address, size_t size)
{
    CUdeviceptr end = address + size_min(size, -address - 1);
    for (struct mapping *mapping = addresses_mapping_in(address, size), *next; mapping;
         mapping = next) {
        next = addresses_mapping_after(mapping, end);
        catch_up(mapping);
    }
}

void addresses_catch_up_with(struct handle *handle)
{
    struct mapping *mapping;
    struct mapping *next;
    LL_FOREACH_SAFE (handle->mappings, mapping, next)
        catch_up(mapping);
}

/*
 * Predicting. A program asks for its handles before it says where they go, but a loop maps the same
 * addresses in the same order each time.
 */

struct handle *addresses_predict(struct handle_class *class)
{
    const struct mapping *mapping = class->expected ? mapping_at(class->expected) : NULL;
    class->expected = mapping ? mapping->successor : class->expected + class->key.size;
    bool is_there = mapping && mapping->handle->is_cached && mapping->handle->class == class &&
                    !mapping->reservation->is_kept;
    return is_there ? mapping->handle : NULL;
}

static void note_map(struct mapping *mapping)
{
    struct handle_class *class = mapping->handle->class;
    struct mapping *before = class->last ? mapping_at(class->last) : NULL;
    if (before)
        before->successor = mapping->address;
    if (!class->last)
        class->first = mapping->address;
    class->last = mapping->address;
    class->expected = mapping->successor;
}

static void note_unmap(const struct mapping *mapping)
{
    struct handle_class *class = mapping->handle->class;
    class->last = 0;
    class->expected = class->first;
    if (mapping->reservation)
        mapping->reservation->has_had_unmap = true;
}

/* Reservations. */

static struct reservation *kept_for(const struct handle *handle, size_t size, size_t alignment)
{
    struct reservation *kept = handle && handle->mappings ? handle->mappings->reservation : NULL;
    size_t below = alignment ? alignment - 1 : 0;
    bool suits = kept && kept->is_kept && kept->size == size && (alignment & below) == 0 &&
                 (kept->address & below) == 0;
    return suits ? kept : NULL;
}

CUresult addresses_reserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                           unsigned long long flags, const struct handle *likely)
{
    struct reservation *reservation =
        address && !hint && !flags ? kept_for(likely, size, alignment) : NULL;
    if (reservation) {
        reservation->is_kept = reservation->has_had_unmap = false;
        *address = reservation->address;
        return CUDA_SUCCESS;
    }
    if (hint)
        addresses_catch_up(hint, size);
    CUresult result = DRIVER(cuMemAddressReserve, address, size, alignment, hint, flags);
    if (result != CUDA_SUCCESS || !address || reservation_around(*address) ||
        !(reservation = malloc(sizeof *reservation)))
        return result;
    *reservation = (struct reservation){.address = *address, .size = size};
    tree_insert(&reservations, RESERVATIONS_BY_ADDRESS, &reservation->node);
    return CUDA_SUCCESS;
}

CUresult addresses_free(CUdeviceptr address, size_t size)
{
    const struct mapping *mapping = mapping_at(address);
    if (mapping && mapping->state == MAPPING_KEPT && mapping->size == size &&
        mapping->reservation->size == size && !mapping->reservation->is_kept) {
        mapping->reservation->is_kept = true;
        return CUDA_SUCCESS;
    }
    addresses_catch_up(address, size);
    CUresult result = DRIVER(cuMemAddressFree, address, size);
    struct reservation *freed = result == CUDA_SUCCESS ? reservation_around(address) : NULL;
    if (freed)
        forget_reservation(freed);
    return result;
}

/* Mappings. */

bool addresses_reuse(CUdeviceptr address, size_t size, struct handle *handle)
{
    struct mapping *mapping = handle->mappings;
    if (!mapping || mapping->state != MAPPING_KEPT || mapping->address != address ||
        mapping->size != size || mapping->reservation->is_kept)
        return false;
    mapping->state = MAPPING_REUSED;
    note_map(mapping);
    return true;
}

struct mapping *addresses_add(CUdeviceptr address, size_t size, struct handle *handle)
{
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return NULL;
    *mapping = (struct mapping){.address = address,
                                .size = size,
                                .handle = handle,
                                .reservation = reservation_around(address),
                                .successor = address + size};
    tree_insert(&mappings, MAPPINGS_BY_ADDRESS, &mapping->node);
    LL_PREPEND(handle->mappings, mapping);
    note_map(mapping);
    return mapping;
}

static bool can_be_kept(const struct mapping *mapping)
{
    const struct reservation *reservation = mapping->reservation;
    return (mapping->state == MAPPING_ACCESSIBLE || mapping->state == MAPPING_REUSED) &&
           mapping->handle->can_be_kept && reservation &&
           mapping->address + mapping->size <= reservation->address + reservation->size;
}

bool addresses_keep(CUdeviceptr address, size_t size)
{
    const struct reservation *reservation = reservation_around(address);
    CUdeviceptr end = address;
    FOR_EACH_MAPPING_IN (mapping, address, size) {
        if (mapping->address != end || mapping->reservation != reservation || !can_be_kept(mapping))
            return false;
        end += mapping->size;
    }
    if (size == 0 || end != address + size)
        return false;
    FOR_EACH_MAPPING_IN (mapping, address, size) {
        mapping->state = MAPPING_KEPT;
        note_unmap(mapping);
    }
    return true;
}

void addresses_remove(struct mapping *mapping)
{
    note_unmap(mapping);
    forget_mapping(mapping);
}
