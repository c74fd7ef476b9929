#include "transfer/route.h"

#include "base/clock.h"
#include "base/size.h"

/* The driver takes about twice as long for this as it takes to pin a ring and start the threads. */
#define ENOUGH_BYTES (64 * MIB)
#define FORGOTTEN_EACH_SECOND (32 * MIB)

/* Staging uses more CPUs, so it has to win clearly. */
#define STAGING_HANDICAP 1.1

/* The share of the time in copies that may be lost on checking that the choice is still right. */
#define SHARE_FOR_TRIES 0.005
/* The first staged copy of a run finds the threads asleep, so one alone would tell little. */
#define TRIES_IN_A_RUN 3
/* What a try is expected to lose, in times of the quicker route. */
#define LEAST_LOSS 0.25
#define UNKNOWN_LOSS 4
/* While a route's speed is unknown, a copy up to this size is cheap enough to find it out. */
#define MOST_TRIED_AT_ONCE (4 * MIB)

bool route_note_demand(struct routes *routes, size_t size, uint64_t now)
{
    size_t forgotten =
        size_left(now, routes->last_copy_at) / MICROSECOND * (FORGOTTEN_EACH_SECOND / 1000000);
    routes->recent_bytes =
        size_min(size_left(routes->recent_bytes, forgotten) + size, 2 * ENOUGH_BYTES);
    routes->last_copy_at = now;
    return routes->recent_bytes >= ENOUGH_BYTES;
}

static struct route_class *class_of(struct routes *routes, size_t size, bool to_device)
{
    size_t index = 0;
    while (index < ROUTE_SIZE_CLASSES - 1 && size >= 2 * MIB << index)
        index++;
    return &routes->classes[to_device][index];
}

static enum route quicker_of(const struct route_class *class)
{
    double by_driver = class->cost[ROUTE_DRIVER];
    return by_driver > 0 && by_driver < STAGING_HANDICAP * class->cost[ROUTE_STAGED] ? ROUTE_DRIVER
                                                                                     : ROUTE_STAGED;
}

static enum route other_than(enum route route)
{
    return route == ROUTE_DRIVER ? ROUTE_STAGED : ROUTE_DRIVER;
}

static bool takes_try(struct route_class *class, size_t size, size_t bytes)
{
    enum route quicker = quicker_of(class);
    double best = class->cost[quicker];
    double other = class->cost[other_than(quicker)];
    if (best == 0)
        return false;
    if (size <= MOST_TRIED_AT_ONCE && class->first_staged < TRIES_IN_A_RUN)
        return quicker == ROUTE_DRIVER;
    if (size <= MOST_TRIED_AT_ONCE && other == 0)
        return true;
    double loss = other > 0 ? other / best - 1 : UNKNOWN_LOSS;
    double price = (loss > LEAST_LOSS ? loss : LEAST_LOSS) * best * (double)size;
    bool begins_run = quicker == ROUTE_DRIVER && !class->is_trying;
    class->is_trying = class->allowance >= (begins_run ? TRIES_IN_A_RUN : 1) * price;
    class->allowance += class->is_trying ? -price : SHARE_FOR_TRIES * best * (double)bytes;
    return class->is_trying;
}

struct routed_copy route_choose(struct routes *routes, size_t size, bool to_device, size_t bytes)
{
    struct route_class *class = class_of(routes, size, to_device);
    /* The driver's speed hardly depends on the size, so another class's is a fair first guess. */
    if (class->cost[ROUTE_DRIVER] == 0)
        class->cost[ROUTE_DRIVER] = routes->last_by_driver[to_device];
    enum route quicker = quicker_of(class);
    bool is_try = takes_try(class, size, bytes);
    return (struct routed_copy){size, to_device, is_try ? other_than(quicker) : quicker, is_try};
}

void route_enter_driver(struct routes *routes)
{
    routes->in_driver++;
}

void route_note_time(struct routes *routes, struct routed_copy copy, uint64_t time)
{
    /* The driver makes one copy at a time, and a staged copy's time leaves out that wait too. */
    if (copy.route == ROUTE_DRIVER && routes->in_driver > 0)
        time /= routes->in_driver--;
    if (time == 0)
        return;
    struct route_class *class = class_of(routes, copy.size, copy.to_device);
    double *cost = &class->cost[copy.route];
    double sample = (double)time / (double)copy.size;
    bool is_quicker = copy.route == quicker_of(class);
    /* One stall must not turn the choice. The slower route has few samples, so each weighs more. */
    if (*cost > 0 && sample > 4 * *cost)
        sample = 4 * *cost;
    /* The first staged copies may have had to start the threads, so the best of them counts. */
    bool is_early = copy.route == ROUTE_STAGED && class->first_staged < TRIES_IN_A_RUN;
    class->first_staged += is_early;
    if (*cost == 0 || (is_early && sample < *cost))
        *cost = sample;
    else
        *cost += (sample - *cost) / (is_quicker ? 8 : 2);
    if (copy.route == ROUTE_DRIVER)
        routes->last_by_driver[copy.to_device] = *cost;
}
