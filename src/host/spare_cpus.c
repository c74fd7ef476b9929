#include "host/spare_cpus.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/size.h"
#include "base/thread.h"
#include "host/cgroup.h"

/* A CPU that is idle for this share of the time counts as spare. */
#define IDLE_ENOUGH 0.7
#define TIME_TO_REGAIN_A_THREAD (100 * MILLISECOND)

/* The columns of /proc/stat. Those after these repeat time that is in the first two. */
enum {
    COLUMN_IDLE = 3,
    COLUMN_WAITING_FOR_DISK = 4,
    COLUMNS = 8
};

static void add_ticks(const char *root, struct cpu_sample *sample)
{
    char line[256];
    FILE *file = cgroup_open_in(root, "proc/stat");
    if (!file)
        return;
    while (fgets(line, sizeof line, file) && strncmp(line, "cpu", 3) == 0) {
        char *at = line + 3;
        if (!isdigit((unsigned char)*at))
            continue;
        size_t cpu = strtoul(at, &at, 10);
        for (int column = 0; column < COLUMNS && CPU_ISSET(cpu, &sample->allowed); column++) {
            uint64_t ticks = strtoull(at, &at, 10);
            sample->ticks += ticks;
            if (column == COLUMN_IDLE || column == COLUMN_WAITING_FOR_DISK)
                sample->idle_ticks += ticks;
        }
    }
    (void)fclose(file);
}

/* 0 for none, which version 2 writes as "max" and version 1 as -1. */
static double quota_of(struct cgroup group)
{
    char line[64] = "";
    char *rest = NULL;
    FILE *file = cgroup_open_in(group.folder, group.is_version_2 ? "cpu.max" : "cpu.cfs_quota_us");
    if (!file)
        return 0;
    long long quota = fgets(line, sizeof line, file) ? strtoll(line, &rest, 10) : 0;
    (void)fclose(file);
    if (quota <= 0)
        return 0;
    size_t period = group.is_version_2
                        ? strtoull(rest, NULL, 10)
                        : cgroup_read_number(group.folder, "cpu.cfs_period_us", "", 0);
    return period ? (double)quota / (double)period : 0;
}

static void note_quota(struct cgroup group, void *argument)
{
    struct cpu_sample *sample = argument;
    double quota = quota_of(group);
    if (quota == 0 || (sample->quota > 0 && quota > sample->quota))
        return;
    sample->quota = quota;
    sample->group_ran =
        group.is_version_2
            ? cgroup_read_number(group.folder, "cpu.stat", "usage_usec ", 0) * MICROSECOND
            : cgroup_read_number(group.folder, "cpuacct.usage", "", 0);
}

void spare_cpus_measure(const char *root, struct cpu_sample *sample)
{
    KEEP_CALLER_STATE();
    add_ticks(root, sample);
    cgroup_visit(root, "cpu", note_quota, sample);
}

static double least(double a, double b)
{
    return a < b ? a : b;
}

/* A kernel that keeps no ticks, as in some sandboxes, shows nothing against using every CPU. */
static double idle_cpus(const struct cpu_sample *before, const struct cpu_sample *now)
{
    double count = CPU_COUNT(&now->allowed);
    uint64_t ticks = size_left(now->ticks, before->ticks);
    return ticks ? count * (double)size_left(now->idle_ticks, before->idle_ticks) / (double)ticks
                 : count;
}

/* Several processes see the same idle CPUs, so each backs off fast and returns slowly. */
static unsigned limit_after(const struct spare_cpus *spare, const struct cpu_sample *now)
{
    const struct cpu_sample *before = &spare->last;
    if (now->added.waited - before->added.waited > (now->added.ran - before->added.ran) / 4)
        return spare->threads / 2;
    return (unsigned)size_min(spare->backoff_limit +
                                  size_max((now->time - before->time) / TIME_TO_REGAIN_A_THREAD, 1),
                              CPU_SETSIZE);
}

unsigned spare_cpus_update(struct spare_cpus *spare, const struct cpu_sample *sample)
{
    struct cpu_sample *before = &spare->last;
    bool is_first = !CPU_EQUAL(&before->allowed, &sample->allowed);
    if (is_first)
        *spare = (struct spare_cpus){.last.added = sample->added, .backoff_limit = CPU_SETSIZE};
    double span = (double)(sample->time - before->time);
    double own = (double)(sample->added.ran - before->added.ran) / span;
    double count = least(idle_cpus(before, sample) + own, CPU_COUNT(&sample->allowed) - 1);
    if (sample->quota > 0) {
        double used = is_first ? 0 : (double)size_left(sample->group_ran, before->group_ran) / span;
        count = least(count, least(sample->quota - used + own, sample->quota - 1));
    }
    spare->backoff_limit = limit_after(spare, sample);
    spare->threads = count > 0 ? (unsigned)least(count + 1 - IDLE_ENOUGH, spare->backoff_limit) : 0;
    spare->last = *sample;
    return spare->threads;
}
