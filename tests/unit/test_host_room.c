#include <criterion/criterion.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/host_room.h"
#include "base/size.h"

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
