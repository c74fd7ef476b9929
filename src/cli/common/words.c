#include "cli/common/words.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "base/clock.h"

struct size_text words_time(double nanoseconds)
{
    static const struct {
        double length;
        const char *name;
    } units[] = {{1, "ns"}, {1e3, "us"}, {1e6, "ms"}, {1e9, "s"}, {60e9, "min"}, {3600e9, "h"}};
    size_t unit = 0;
    while (unit + 1 < sizeof units / sizeof *units && nanoseconds >= units[unit + 1].length)
        unit++;
    double scaled = nanoseconds / units[unit].length;
    int decimals = unit == 0 ? 0 : (scaled < 9.995) + (scaled < 99.95);
    struct size_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", decimals, scaled, units[unit].name);
    return out;
}

struct size_text words_date(uint64_t wall_time)
{
    struct size_text out = {"an unknown time"};
    time_t seconds = (time_t)(wall_time / SECOND);
    struct tm utc;
    if (wall_time > 0)
        strftime(out.text, sizeof out.text, "%F %T UTC", gmtime_r(&seconds, &utc));
    return out;
}

struct size_text words_count(uint64_t count)
{
    char digits[24];
    struct size_text out = {0};
    char *end = out.text;
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *end++ = ',';
        *end++ = digits[i];
    }
    return out;
}

struct size_text words_share(uint64_t part, uint64_t whole)
{
    struct size_text out = {"-"};
    if (whole > 0) {
        uint64_t permille = (uint64_t)((unsigned __int128)part * 1000 / whole);
        snprintf(out.text, sizeof out.text, "%" PRIu64 ".%" PRIu64 "%%", permille / 10,
                 permille % 10);
    }
    return out;
}
