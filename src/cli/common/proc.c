#include "cli/common/proc.h"

#include <stdio.h>

#include "cli/common/host.h"

/* Counted from the state, which follows the name. The name may hold anything. */
static unsigned long long field_after_state(const char *state, int which)
{
    for (; state && which > 0; which--)
        state = strchr(state + 1, ' ');
    return state ? strtoull(state, NULL, 10) : 0;
}

struct proc_state proc_state_of(unsigned pid)
{
    enum {
        PARENT = 1,
        THREADS = 17,
        STARTED = 19
    };
    char text[1024] = "";
    OWNED char *path = host_format("/proc/%u/stat", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return (struct proc_state){0};
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    const char *name_end = strrchr(text, ')');
    if (!name_end || !name_end[1])
        return (struct proc_state){0};
    /* Its first thread is a zombie until the last has gone, and only then are its files closed. */
    const char *state = name_end + 2;
    bool has_ended = (*state == 'Z' || *state == 'X') && field_after_state(state, THREADS) <= 1;
    return (struct proc_state){!has_ended, *state == 'T' || *state == 't',
                               (unsigned)field_after_state(state, PARENT),
                               field_after_state(state, STARTED)};
}
