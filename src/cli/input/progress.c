#include "cli/input/progress.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/size.h"

#define INTERVAL (250 * MILLISECOND)
#define ERASE_LINE "\r\033[K"

enum {
    LONGEST_NAME = 48 /* a line that wraps cannot be erased */
};

bool progress_is_due(struct progress *progress)
{
    if (!progress->due_at)
        progress->due_at = isatty(STDERR_FILENO) ? clock_now() + INTERVAL : UINT64_MAX;
    return clock_now() >= progress->due_at;
}

void progress_show(struct progress *progress, const char *name, uint64_t done, uint64_t total)
{
    name += size_left(strlen(name), LONGEST_NAME);
    while ((*name & 0xc0) == 0x80)
        name++;
    if (done <= total && total > 0)
        fprintf(stderr, ERASE_LINE "reading %s: %.0f%%", name,
                100.0 * (double)done / (double)total);
    else
        fprintf(stderr, ERASE_LINE "reading %s", name);
    *progress = (struct progress){clock_now() + INTERVAL, true};
}

void progress_clear(struct progress *progress)
{
    if (progress->shown)
        fputs(ERASE_LINE, stderr);
    progress->shown = false;
}
