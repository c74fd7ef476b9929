/* Arrays whose items each begin with a range of addresses. */
#pragma once

#include <stdlib.h>

#include "base/size.h"

struct extent {
    uint64_t start;
    uint64_t size;
};

static inline int extents_by_start(const void *first, const void *second)
{
    return size_compare(((const struct extent *)first)->start,
                        ((const struct extent *)second)->start);
}

static inline int extents_against(const void *key, const void *item)
{
    uint64_t address = *(const uint64_t *)key;
    const struct extent *extent = item;
    return address - extent->start < extent->size ? 0 : size_compare(address, extent->start);
}

static inline void extents_sort(void *items, size_t count, size_t item_size)
{
    if (items)
        qsort(items, count, item_size, extents_by_start);
}

/* The item that has the address, or NULL. */
static inline void *extents_find(void *items, size_t count, size_t item_size, uint64_t address)
{
    return items ? bsearch(&address, items, count, item_size, extents_against) : NULL;
}
