/* A pool over a driver that never refuses, with the invariants checked after every step. */
#pragma once

#include "pool/cache.h"
#include "pool/growth.h"

struct fixture {
    struct usage usage;
    struct pool pool;
    uint64_t next_address;
    unsigned growths;
};

struct policy fixture_policy(void);
void fixture_init(struct fixture *fixture, struct policy policy);
void fixture_check(const struct fixture *fixture);

/* Segments are adjacent, which tempts the pool to merge across them. */
enum growth_outcome fixture_grow(struct fixture *fixture, struct growth *growth);

uint64_t fixture_allocate(struct fixture *fixture, size_t request);
void fixture_free(struct fixture *fixture, uint64_t address);

/* Returns the bytes released. */
size_t fixture_release(struct fixture *fixture, struct segment *segments);
