#include <criterion/criterion.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/size.h"
#include "host/host_room.h"
#include "host/spare_cpus.h"

static char root[] = "/tmp/gpupool-test-XXXXXX";

static void put(const char *name, const char *text)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, S_IRWXU);
    }
    FILE *file = fopen(path, "w");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void make_host(void)
{
    cr_assert(mkdtemp(root));
    put("proc/meminfo", "MemTotal:       209715200 kB\nMemFree:          1024 kB\n"
                        "MemAvailable:   104857600 kB\n");
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

static void remove_host(void)
{
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

TestSuite(host_room, .init = make_host, .fini = remove_host);

Test(host_room, is_what_is_available_less_a_reserve)
{
    cr_expect_eq(host_room(root), 92 * GIB);
    put("proc/meminfo", "MemTotal: 10485760 kB\nMemAvailable: 3145728 kB\n");
    cr_expect_eq(host_room(root), 2 * GIB);
    put("proc/meminfo", "");
    cr_expect_eq(host_room(root), 0);
}

Test(host_room, heeds_the_tightest_cgroup_above_and_not_its_page_cache)
{
    put("proc/self/cgroup", "0::/job/step\n");
    put("sys/fs/cgroup/job/step/memory.max", "max\n");
    cr_expect_eq(host_room(root), 92 * GIB);
    put("sys/fs/cgroup/job/memory.max", "10737418240\n");
    put("sys/fs/cgroup/job/memory.current", "8589934592\n");
    put("sys/fs/cgroup/job/memory.stat",
        "anon 1\ninactive_file 2147483648\nactive_file 1073741824\n");
    cr_expect_eq(host_room(root), 4 * GIB);
}

Test(host_room, finds_a_containers_limit_at_the_top_of_version_1)
{
    put("proc/self/cgroup", "5:cpu,cpuacct:/x\n4:memory:/docker/abc\n0::/\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "10737418240\n");
    put("sys/fs/cgroup/memory/memory.usage_in_bytes", "10737418240\n");
    cr_expect_eq(host_room(root), 0);
    put("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 2147483648\n");
    cr_expect_eq(host_room(root), GIB);
}

TestSuite(spare_cpus, .init = make_host, .fini = remove_host);

static struct spare_cpus spare;
static struct thread_times added;

/* A tenth of a second passes, in which so many of the host's first 16 CPUs are busy throughout. */
static unsigned spare_after(unsigned busy, unsigned allowed)
{
    static unsigned ticks[16][2];
    char text[1024] = "cpu  0 0 0 99999 0 0 0 0\n";
    struct cpu_sample sample = {spare.last.time + 100 * MILLISECOND, .added = added};
    for (unsigned cpu = 0; cpu < 16; cpu++) {
        ticks[cpu][cpu >= busy] += 10;
        snprintf(text + strlen(text), sizeof text - strlen(text), "cpu%u %u 0 0 %u 0 0 0 0 7 7\n",
                 cpu, ticks[cpu][0], ticks[cpu][1]);
        if (cpu < allowed)
            CPU_SET(cpu, &sample.allowed);
    }
    put("proc/stat", text);
    spare_cpus_measure(root, &sample);
    return spare_cpus_update(&spare, &sample);
}

Test(spare_cpus, are_those_that_were_idle_lately_and_are_allowed)
{
    cr_expect_eq(spare_after(0, 16), 15);
    cr_expect_eq(spare_after(10, 16), 6);
    cr_expect_eq(spare_after(16, 16), 0);
    cr_expect_eq(spare_after(4, 2), 0);
    cr_expect_eq(spare_after(1, 2), 1);
    cr_expect_eq(spare_after(0, 1), 0);
}

Test(spare_cpus, include_those_that_the_added_threads_had_to_themselves)
{
    cr_expect_eq(spare_after(9, 16), 7);
    added.ran += 700 * MILLISECOND;
    cr_expect_eq(spare_after(16, 16), 7);
}

Test(spare_cpus, fall_fast_while_the_added_threads_have_to_wait_and_return_slowly)
{
    unsigned threads = spare_after(1, 16);
    for (int round = 0; round < 4; round++) {
        added.ran += 90 * MILLISECOND * threads;
        added.waited += 30 * MILLISECOND * threads;
        threads = spare_after(16, 16);
    }
    cr_expect_eq(threads, 0);
    cr_expect_eq(spare_after(1, 16), 1);
    cr_expect_eq(spare_after(1, 16), 2);
}

Test(spare_cpus, fit_in_what_is_left_of_the_tightest_quota)
{
    put("proc/self/cgroup", "0::/job/step\n");
    put("sys/fs/cgroup/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/job/step/cpu.max", "800000 100000\n");
    put("sys/fs/cgroup/job/cpu.max", "200000 50000\n");
    put("sys/fs/cgroup/job/cpu.stat", "usage_usec 5000000\n");
    cr_expect_eq(spare_after(1, 16), 3);
    put("sys/fs/cgroup/job/cpu.stat", "usage_usec 5300000\n");
    cr_expect_eq(spare_after(3, 16), 1);
}

Test(spare_cpus, heed_a_quota_of_version_1)
{
    put("proc/self/cgroup", "6:cpuset:/\n5:cpuacct,cpu:/docker/abc\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    cr_expect_eq(spare_after(1, 16), 15);
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "150000\n");
    cr_expect_eq(spare_after(1, 16), 0);
}
