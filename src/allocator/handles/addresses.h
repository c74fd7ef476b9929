/*
 * The program's reserved addresses, and the mappings of pooled handles. A call that gives one back
 * is withheld from the driver where it is sure to succeed, and the call that takes it again then
 * has nothing to do. Before any other call the driver catches up, so that it gives its own answer.
 * All of these need the lock of handles.h.
 */
#pragma once

#include "allocator/handles/records.h"

/* Makes the withheld calls, for a range or for one handle. */
void addresses_catch_up(CUdeviceptr address, size_t size);
void addresses_catch_up_with(struct handle *handle);

/* The lowest mapping that the range touches, or NULL. */
struct mapping *addresses_mapping_in(CUdeviceptr address, size_t size);

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is being declared
#define FOR_EACH_MAPPING_IN(variable, start, length)                                 \
    for (struct mapping *variable = addresses_mapping_in(start, length); (variable); \
         (variable) = addresses_mapping_after(variable, (start) + (length)))
// NOLINTEND(bugprone-macro-parentheses)

struct mapping *addresses_mapping_after(const struct mapping *mapping, CUdeviceptr end);

/* The program's calls. `likely` is the handle that it will probably map there; it may be NULL. */
CUresult addresses_reserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                           unsigned long long flags, const struct handle *likely);
CUresult addresses_free(CUdeviceptr address, size_t size);

/* False where no such mapping is kept that the handle can have, and the driver has to be asked. */
bool addresses_reuse(CUdeviceptr address, size_t size, struct handle *handle);

/* After the driver's cuMemMap. NULL where the host has no memory. */
struct mapping *addresses_add(CUdeviceptr address, size_t size, struct handle *handle);

/* Whether the whole range has been mapped again, and still has the access that was kept with it. */
bool addresses_are_reused(CUdeviceptr address, size_t size);

/* False where the driver has to be asked. */
bool addresses_keep(CUdeviceptr address, size_t size);

/* After the driver's cuMemUnmap. */
void addresses_remove(struct mapping *mapping);
