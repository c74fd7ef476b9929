#include <criterion/criterion.h>

#include "profile/log/schedule.h"

static uint64_t bytes_in_a_week(uint64_t sample)
{
    uint64_t bytes = 0;
    for (uint64_t age = 0; age < SECOND * 7 * 24 * 3600; age = schedule_next_sample(age, sample))
        bytes += sample;
    return bytes;
}

/* The rest of 50 MB is for the first hundred failures. */
Test(schedule, a_week_has_under_42_mb_of_samples_of_any_size)
{
    for (uint64_t sample = 200; sample < MIB; sample += sample / 2)
        cr_expect_lt(bytes_in_a_week(sample), 42000000, "samples of %zu", (size_t)sample);
}

Test(schedule, samples_begin_a_second_apart_and_stay_within_an_hour)
{
    uint64_t week = SECOND * 7 * 24 * 3600;
    cr_expect_eq(schedule_next_sample(60 * SECOND, 4 * KIB), 61 * SECOND);
    cr_expect_lt(schedule_next_sample(week, 4 * KIB) - week, 3600 * SECOND);
}
