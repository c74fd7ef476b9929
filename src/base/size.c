#include "base/size.h"

#include <stdio.h>
#include <unistd.h>

size_t size_of_host_memory(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

struct size_text size_format(size_t size)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    double scaled = (double)size;
    while (scaled >= 1024) {
        scaled /= 1024;
        unit++;
    }

    struct size_text out;
    unsigned hundredths = (unsigned)(scaled * 200 + 1) / 2;
    if (size % ((size_t)1 << (10 * unit)) == 0)
        snprintf(out.text, sizeof out.text, "%u %s", hundredths / 100, units[unit]);
    else
        snprintf(out.text, sizeof out.text, "%u.%02u %s", hundredths / 100, hundredths % 100,
                 units[unit]);
    return out;
}
