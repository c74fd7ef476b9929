/*
 * GPUPOOL_COPY_THREADS=auto: whether a device's pageable copies are many enough to stage, and
 * whether staging or the driver is quicker for each. No CUDA, locks or clocks.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum route {
    ROUTE_DRIVER,
    ROUTE_STAGED,
    ROUTES
};

enum {
    /* By powers of two from 1 MiB. The last takes all that are larger. */
    ROUTE_SIZE_CLASSES = 6
};

struct routed_copy {
    size_t size;
    bool to_device;
    enum route route;
    bool is_try; /* of the route that seems slower */
};

/* Starts as zeros. */
struct routes {
    uint64_t last_copy_at;
    size_t recent_bytes;
    unsigned in_driver;       /* copies that have been given to it, and have no time yet */
    double last_by_driver[2]; /* the cost, to the host and to the device */
    struct route_class {
        double cost[ROUTES];   /* nanoseconds for a byte, or 0 before the first copy */
        double allowance;      /* nanoseconds that may be lost on trying the slower route */
        unsigned first_staged; /* how many of the first few staged copies have been timed */
        bool is_trying;
    } classes[2][ROUTE_SIZE_CLASSES];
};

/* For each copy that could be staged. True while there are enough of them to pay for a ring. */
bool route_note_demand(struct routes *routes, size_t size, uint64_t now);

/* `bytes` has the copy's size, and those of the copies before it that skipped this choice. */
struct routed_copy route_choose(struct routes *routes, size_t size, bool to_device, size_t bytes);

/* Before a copy that goes to the driver and is timed. */
void route_enter_driver(struct routes *routes);

/* The time leaves out the wait for the stream's earlier work. It is 0 for a copy that failed. */
void route_note_time(struct routes *routes, struct routed_copy copy, uint64_t time);
