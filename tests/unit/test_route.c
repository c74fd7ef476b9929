#include <criterion/criterion.h>

#include "base/clock.h"
#include "base/size.h"
#include "transfer/route.h"

static struct routes routes;

Test(route, demand_begins_with_much_copying_and_ends_after_it)
{
    uint64_t now = SECOND;
    for (int i = 0; i < 1000; i++)
        cr_assert(!route_note_demand(&routes, 2 * MIB, now += 100 * MILLISECOND));
    cr_expect(!route_note_demand(&routes, 38 * MIB, now += 100 * MILLISECOND));
    cr_expect(route_note_demand(&routes, 38 * MIB, now += 100 * MILLISECOND));
    cr_expect(route_note_demand(&routes, 100 * GIB, now += SECOND));
    cr_expect(route_note_demand(&routes, MIB, now += SECOND));
    cr_expect(!route_note_demand(&routes, MIB, now + 2 * SECOND));
}

/* The time of so many copies, over what the quicker route alone would take. */
static double slowdown(size_t size, int copies, double by_driver, double staged)
{
    double total = 0;
    for (int i = 0; i < copies; i++) {
        struct routed_copy copy = route_choose(&routes, size, true, size);
        double cost = copy.route == ROUTE_STAGED ? staged : by_driver;
        route_note_time(&routes, copy, (uint64_t)(cost * (double)size));
        total += cost;
    }
    return total / copies / (staged < by_driver ? staged : by_driver);
}

Test(route, checking_the_slower_one_costs_under_a_hundredth)
{
    cr_expect_lt(slowdown(32 * MIB, 20000, 0.14, 0.02), 1.01);
}

Test(route, the_driver_takes_over_where_it_is_quicker_and_gives_way_again)
{
    route_note_time(&routes, (struct routed_copy){MIB, true, .route = ROUTE_DRIVER}, MIB / 7);
    cr_expect_lt(slowdown(32 * MIB, 1000, 0.14, 0.02), 1.01);
    cr_expect_lt(slowdown(32 * MIB, 1000, 0.14, 0.3), 1.02);
    slowdown(32 * MIB, 2000, 0.14, 0.02);
    cr_expect_lt(slowdown(32 * MIB, 1000, 0.14, 0.02), 1.05);
}

Test(route, a_slower_staging_is_found_out_from_the_start)
{
    cr_expect_lt(slowdown(MIB, 1000, 0.1, 0.15), 1.02);
}

Test(route, starting_the_threads_does_not_make_staging_look_slow)
{
    slowdown(MIB, 2, 0.12, 2);
    cr_expect_lt(slowdown(MIB, 100, 0.12, 0.08), 1.02);
}

Test(route, copies_that_skipped_the_choice_pay_for_tries_too)
{
    int tries = 0;
    slowdown(MIB, 10, 0.1, 0.12);
    for (int i = 0; i < 40; i++)
        tries += route_choose(&routes, MIB, true, 16 * MIB).is_try;
    cr_expect_geq(tries, 6);
    cr_expect_leq(tries, 13);
}

Test(route, each_size_has_its_own_choice)
{
    slowdown(MIB, 1000, 0.1, 0.15);
    cr_expect_lt(slowdown(8 * MIB, 10, 0.1, 0.02), 1.001);
}

Test(route, one_stall_does_not_turn_the_choice)
{
    slowdown(4 * MIB, 5000, 0.1, 0.04);
    slowdown(4 * MIB, 1, 0.1, 50);
    cr_expect_lt(slowdown(4 * MIB, 100, 0.1, 0.04), 1.1);
}

Test(route, threads_that_queue_in_the_driver_do_not_make_it_look_slow)
{
    const size_t size = 32 * MIB;
    for (int thread = 0; thread < 3; thread++)
        route_enter_driver(&routes);
    for (int copy = 0; copy < 20; copy++) {
        route_enter_driver(&routes);
        route_note_time(&routes, (struct routed_copy){size, true, .route = ROUTE_DRIVER},
                        4 * size / 10);
    }
    route_note_time(&routes, (struct routed_copy){size, true, .route = ROUTE_STAGED},
                    2 * size / 10);
    cr_expect_eq(route_choose(&routes, size, true, size).route, ROUTE_DRIVER);
}
