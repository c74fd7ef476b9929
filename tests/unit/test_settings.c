#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/settings.h"
#include "base/size.h"
#include "pool/policy.h"

#define EACH(item, ...) \
    for (const char *const *item = (const char *const[]){__VA_ARGS__, NULL}; *(item); (item)++)

static struct settings settings;
static int complaints;
static char complaint[sizeof(struct message)];

static void note(struct message *line)
{
    complaints++;
    snprintf(complaint, sizeof complaint, "%s", line->text);
}

static void read_one(const char *name, const char *value)
{
    char variable[4096];
    snprintf(variable, sizeof variable, "GPUPOOL_%s=%s", name, value);
    complaints = 0;
    settings_read(&settings, (char *[]){"PATH=/bin", variable, "GPUPOOL_", NULL}, note);
}

static size_t limit_of(int device)
{
    return settings_bytes(settings.limit.of[device], 80 * GIB, SIZE_UNLIMITED);
}

Test(settings, defaults)
{
    settings_read(&settings, NULL, note);
    cr_assert_eq(settings.mode, MODE_POOL);
    cr_assert_eq(limit_of(63), SIZE_UNLIMITED);
    cr_assert_eq(settings_bytes(settings.initial.of[0], GIB, 1), 0);
    cr_assert_eq(settings_bytes(settings.grow.of[0], GIB, 1), 2 * MIB);
    cr_assert_eq(settings.max_cached.of[0].form, AMOUNT_WORD);
    cr_assert_eq(policy_for_device(&settings, 0, 100 * GIB).max_stranded, GIB);
    cr_assert_eq(settings.retry_rate, 0.99);
    cr_assert_eq(settings.retry_count, 10);
    cr_assert_eq(settings.oom_wait, 0);
    cr_assert(settings.stats == STATS_AUTO && settings.tensors);
}

Test(settings, a_size_in_every_spelling)
{
    EACH (text, "1610612736", "1610612736B", "1572864k", "1536M", "1536mb", "1536 MiB", "1536Mi",
          "1.5G", " 1.5 gib\r\n", "1.875%", "1.875 %", "0:1.5G", ".00146484375T") {
        read_one("LIMIT", *text);
        cr_expect(complaints == 0 && limit_of(0) == 1536 * MIB, "%s", *text);
    }
}

Test(settings, sizes_by_device)
{
    read_one("LIMIT", " 0 : 20G , 2:50%,3:NONE");
    cr_assert_eq(complaints, 0);
    cr_assert_eq(limit_of(0), 20 * GIB);
    cr_assert_eq(limit_of(1), SIZE_UNLIMITED);
    cr_assert_eq(limit_of(2), 40 * GIB);
    cr_assert_eq(limit_of(3), SIZE_UNLIMITED);
}

Test(settings, a_bad_size_keeps_the_whole_default)
{
    EACH (text, "G", "-1G", "+1G", "1,5G", "1.2.3G", "1e9", "0x10", "1GG", "1i", "0.5", "101%",
          "nan", "inf", "auto", "99999999999T", "99999999999999999999999", "0:1G,", "0:1G,0:2G",
          "0:1G,1:x", "64:1G", "-1:1G", "0.5:1G", "0:", ":1G", "1G,1:2G", "1 2G") {
        read_one("LIMIT", *text);
        cr_expect(complaints == 1 && limit_of(0) == SIZE_UNLIMITED, "%s", *text);
    }
}

Test(settings, an_empty_value_is_the_default)
{
    EACH (text, "", " \t") {
        read_one("RETRY_COUNT", *text);
        cr_expect(complaints == 0 && settings.retry_count == 10);
    }
}

Test(settings, switches_modes_times_and_numbers)
{
    EACH (text, "on", "1", "TRUE", " Yes ") {
        read_one("STATS", *text);
        cr_expect(complaints == 0 && settings.stats == STATS_ON, "%s", *text);
    }
    EACH (text, "OFF", "0", "false", "no") {
        read_one("STATS", *text);
        cr_expect(complaints == 0 && settings.stats == STATS_OFF, "%s", *text);
    }
    EACH (text, "1500ms", "1.5s", "1.5 S") {
        read_one("OOM_WAIT", *text);
        cr_expect(complaints == 0 && settings.oom_wait == 1500 * MILLISECOND, "%s", *text);
    }
    read_one("IDLE_RELEASE", " Never");
    cr_expect(complaints == 0 && settings.idle_release == SETTINGS_NEVER);
    read_one("PINNED_MAX_CACHED", "256M");
    cr_expect(complaints == 0 && settings.pinned_max_cached.bytes == 256 * MIB);
    read_one("MODE", "Observe");
    cr_expect_eq(settings.mode, MODE_OBSERVE);
    read_one("RETRY_RATE", ".5");
    cr_expect_eq(settings.retry_rate, 0.5);
    read_one("RETRY_COUNT", "0");
    cr_expect_eq(settings.retry_count, 0);
}

Test(settings, as_people_type_them)
{
    static const char *const same[][3] = {
        {"LOG", "off", "none"},
        {"LOG", "0", "none"},
        {"LOG", "False", "none"},
        {"LIMIT", "20Gi", "20G"},
        {"LIMIT", "unlimited", "none"},
        {"LIMIT", "0:off,1:1G", "1:1G"},
        {"RETRY_RATE", "75%", "0.75"},
        {"OOM_WAIT", "5m", "300s"},
        {"OOM_WAIT", "1.5 h", "90min"},
        {"MODE", "0", "off"},
        {"MODE", "on", "pool"},
        {"MAX_CACHED", "unlimited", "100%"},
        {"IDLE_RELEASE", "unlimited", "never"},
        {"HEADROOM", "off", "0"},
    };
    static struct settings typed;
    for (size_t i = 0; i < sizeof same / sizeof *same; i++) {
        read_one(same[i][0], same[i][1]);
        cr_expect_eq(complaints, 0, "%s", complaint);
        typed = settings;
        read_one(same[i][0], same[i][2]);
        cr_expect_arr_eq(&typed, &settings, offsetof(struct settings, texts), "%s", same[i][1]);
    }
}

Test(settings, a_tiny_size_with_no_unit_is_taken_with_a_hint)
{
    EACH (text, "20", "1:1G, 0:20") {
        read_one("LIMIT", *text);
        cr_expect_eq(limit_of(0), 20);
        cr_expect_str_eq(
            complaint,
            "gpupool: GPUPOOL_LIMIT: 20 means 20 bytes; for more, add a unit, as in 20M or 20G");
    }
    read_one("LIMIT", "20B");
    cr_expect_eq(complaints, 0);
}

Test(settings, other_bad_values)
{
    static const char *const bad[][2] = {
        {"MODE", "pooled"},
        {"STATS", "2"},
        {"OOM_WAIT", "5"},
        {"OOM_WAIT", "1mins"},
        {"OOM_WAIT", "never"},
        {"IDLE_RELEASE", "1"},
        {"PINNED_MAX_CACHED", "0:1G"},
        {"RETRY_RATE", "1"},
        {"RETRY_RATE", "0"},
        {"RETRY_RATE", "100%"},
        {"RETRY_COUNT", "1001"},
        {"RETRY_COUNT", "1.5"},
        {"INITIAL", "none"},
        {"OOM_WAIT", "99999999999999s"},
    };
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        read_one(bad[i][0], bad[i][1]);
        cr_expect(complaints == 1 && strstr(complaint, bad[i][0]), "%s=%s", bad[i][0], bad[i][1]);
    }
}

Test(settings, fast_mode_changes_two_defaults_and_no_value_that_is_given)
{
    char *variables[] = {"GPUPOOL_FREE=sync", "GPUPOOL_MODE= Fast", "GPUPOOL_COPY_THREADS=2", NULL};
    settings_read(&settings, variables, note);
    cr_assert(settings.mode == MODE_POOL && settings.maps_segments);
    cr_assert(settings.free == FREE_SYNC && settings.copy_threads == 2);
    settings_read(&settings, (char *[]){variables[1], "GPUPOOL_FREE=", "GPUPOOL_SEGMENTS=x", NULL},
                  note);
    cr_assert(settings.maps_segments && settings.free == FREE_DEFERRED &&
              settings.copy_threads == SETTINGS_AUTO_THREADS);
    cr_assert_not_null(strstr(complaint, "using mapped"));
}

Test(settings, a_complaint_names_what_is_accepted)
{
    read_one("MODE", "quick");
    cr_assert_str_eq(complaint, "gpupool: ignoring GPUPOOL_MODE=\"quick\": expected pool, fast, "
                                "observe or off; using pool");
    read_one("LIMITS", "1G");
    cr_assert_not_null(strstr(complaint, "GPUPOOL_LIMITS: no such setting"));
    cr_assert_not_null(strstr(complaint, "MODE, SEGMENTS, LIMIT"));
}

Test(settings, the_users_text_stays_text_on_one_line)
{
    read_one("MODE", "%s%n\n\033[2J");
    cr_assert_not_null(strstr(complaint, "\"%s%n\\x0a\\x1b[2J\""));

    char very_long[3000] = {0};
    memset(very_long, 'x', sizeof very_long - 1);
    read_one("MODE", very_long);
    cr_assert_not_null(strstr(complaint, "xxx...\": expected pool"));
}

static void expect_text(size_t size, const char *expected)
{
    struct size_text actual = size_format(size);
    cr_expect_str_eq(actual.text, expected);
}

Test(size, is_readable)
{
    expect_text(0, "0 B");
    expect_text(1023, "1023 B");
    expect_text(4 * MIB, "4 MiB");
    expect_text(4 * MIB + 1, "4.00 MiB");
    expect_text(1100 * MIB, "1.07 GiB");
    expect_text(SIZE_MAX, "16.00 EiB");
}
