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

/* For one whose mapping is gone, or is the least likely to be wanted. */
static void take_first(struct handle *handle)
{
    if (!handle->is_cached)
        return;
    DL_DELETE(handle->class->cached, handle);
    DL_PREPEND(handle->class->cached, handle);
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
    take_first(handle);
}

static void catch_up(struct mapping *mapping)
{
    if (mapping->state == MAPPING_KEPT) {
        unmap_kept(mapping);
    } else if (mapping->state == MAPPING_REUSED) {
        /* A new mapping has no access yet. */
        DRIVER(cuMemUnmap, mapping->address, mapping->size);
        DRIVER(cuMemMap, mapping->address, mapping->size, 0, mapping->handle->real, 0);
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

/* Nothing that the program has written is in it, and nobody knows which of the card's it is. */
static bool is_interchangeable(const struct handle *handle)
{
    return handle->class->key.has_aliases && handle->can_be_kept &&
           (handle->is_cached || !handle->has_been_mapped) &&
           (!handle->page || handle->page->place == PAGE_ON_CARD);
}

static void exchange_memory(struct handle *taken, struct handle *other)
{
    struct handle before = *taken;
    taken->real = other->real;
    taken->page = other->page;
    taken->mappings = other->mappings;
    taken->mappings->handle = taken;
    other->real = before.real;
    other->page = before.page;
    other->mappings = before.mappings;
    if (other->mappings)
        other->mappings->handle = other;
    take_first(other);
}

bool addresses_reuse(CUdeviceptr address, size_t size, struct handle *handle)
{
    struct mapping *mapping = mapping_at(address);
    if (!mapping || mapping->state != MAPPING_KEPT || mapping->size != size ||
        mapping->reservation->is_kept)
        return false;
    struct handle *other = mapping->handle;
    if (other != handle && other->class == handle->class && is_interchangeable(handle) &&
        is_interchangeable(other))
        exchange_memory(handle, other);
    if (mapping->handle == handle)
        mapping->state = MAPPING_REUSED;
    return mapping->handle == handle;
}

struct mapping *addresses_add(CUdeviceptr address, size_t size, struct handle *handle)
{
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return NULL;
    *mapping = (struct mapping){.address = address,
                                .size = size,
                                .handle = handle,
                                .reservation = reservation_around(address)};
    tree_insert(&mappings, MAPPINGS_BY_ADDRESS, &mapping->node);
    LL_PREPEND(handle->mappings, mapping);
    return mapping;
}

static bool can_be_kept(const struct mapping *mapping)
{
    const struct reservation *reservation = mapping->reservation;
    return (mapping->state == MAPPING_ACCESSIBLE || mapping->state == MAPPING_REUSED) &&
           mapping->handle->can_be_kept && reservation &&
           mapping->address + mapping->size <= reservation->address + reservation->size;
}

/* Whether such mappings fill the range exactly, within one reservation. */
static bool is_filled_by(CUdeviceptr address, size_t size, bool (*suits)(const struct mapping *))
{
    const struct reservation *reservation = reservation_around(address);
    CUdeviceptr end = address;
    FOR_EACH_MAPPING_IN (mapping, address, size) {
        if (mapping->address != end || mapping->reservation != reservation || !suits(mapping))
            return false;
        end += mapping->size;
    }
    return size > 0 && end == address + size;
}

static bool is_reused(const struct mapping *mapping)
{
    return mapping->state == MAPPING_REUSED;
}

bool addresses_are_reused(CUdeviceptr address, size_t size)
{
    return is_filled_by(address, size, is_reused);
}

bool addresses_keep(CUdeviceptr address, size_t size)
{
    if (!is_filled_by(address, size, can_be_kept))
        return false;
    FOR_EACH_MAPPING_IN (mapping, address, size) {
        mapping->state = MAPPING_KEPT;
        mapping->reservation->has_had_unmap = true;
    }
    return true;
}

void addresses_remove(struct mapping *mapping)
{
    if (mapping->reservation)
        mapping->reservation->has_had_unmap = true;
    forget_mapping(mapping);
}
