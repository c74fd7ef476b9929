/* What gpupool knows of the program's mapped memory. */
#pragma once

#include "allocator/device/device.h"
#include "base/hash.h"
#include "pool/residency.h"

/* Handles that can stand in for each other. */
struct handle_class {
    struct handle_class_key {
        size_t size;
        struct pool *pool;
        CUmemAllocationProp properties;
        uint64_t has_aliases; /* as wide as the rest, so that the key has no padding */
    } key;
    UT_hash_handle hh;
    struct device *device;
    size_t members;
    struct handle *cached; /* the best to take first */
};

/* One from cuMemCreate. It is a segment of its class's pool, with one block. */
struct handle {
    CUmemGenericAllocationHandle value; /* the program's: the driver's, or an alias */
    CUmemGenericAllocationHandle real;
    UT_hash_handle hh;
    struct handle_class *class;
    struct segment *segment;
    struct page *page; /* where it can move; `real` then holds only while that is held */
    bool is_shared;
    struct mapping *mappings;
    unsigned references;      /* the program's */
    bool release_is_withheld; /* the driver has yet to hear that the last of those has gone */
    bool can_be_kept;
    bool is_cached;
    bool is_pytorchs;
    bool has_been_mapped;     /* since it was taken */
    bool is_at_old_addresses; /* in a reservation where the program had unmapped something */
    uint64_t taken_at;
    struct handle *prev; /* among the cached */
    struct handle *next;
};

struct mapping {
    struct tree_node node; /* by address */
    CUdeviceptr address;
    size_t size;
    enum {
        MAPPING_PLAIN,      /* the driver has it just as the program has */
        MAPPING_ACCESSIBLE, /* the same, and its own device may read and write it */
        MAPPING_KEPT,       /* the program has unmapped it, and the driver has not been told */
        MAPPING_REUSED      /* the program has mapped that again, and has yet to ask for access */
    } state;
    struct handle *handle;
    struct reservation *reservation; /* may be NULL */
    struct mapping *next;            /* of the same handle */
};

/* From cuMemAddressReserve. One that is kept has one mapping, which is kept too, and fills it. */
struct reservation {
    struct tree_node node; /* by address */
    CUdeviceptr address;
    size_t size;
    bool is_kept; /* the program has freed it, and the driver has not been told */
    bool has_had_unmap;
};
