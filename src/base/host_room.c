#include "base/host_room.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/shared_folder.h"
#include "base/size.h"
#include "base/thread.h"

#define MOST_LEFT_ALONE (8 * GIB)
#define LONGEST_WAIT_FOR_TURN (60 * SECOND)

enum {
    MOST_PINNING_AT_ONCE = 16,
    LONGEST_PATH = 1024
};

static const struct cgroup_version {
    const char *marker; /* before the group's path in /proc/self/cgroup */
    const char *mount;
    const char *limit;
    const char *usage;
    const char *page_cache[2];
} versions[] = {{"0::", "", "memory.max", "memory.current", {"active_file ", "inactive_file "}},
                {":memory:",
                 "/memory",
                 "memory.limit_in_bytes",
                 "memory.usage_in_bytes",
                 {"total_active_file ", "total_inactive_file "}}};

static FILE *open_in(const char *folder, const char *name)
{
    char path[LONGEST_PATH + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return fopen(path, "re");
}

/* The number on the first line that starts with the key. */
static size_t read_number(const char *folder, const char *name, const char *key, size_t otherwise)
{
    KEEP_CALLER_STATE();
    char line[128];
    char *end = NULL;
    size_t number = 0;
    FILE *file = open_in(folder, name);
    if (!file)
        return otherwise;
    while (!end && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            number = strtoull(line + strlen(key), &end, 10);
    (void)fclose(file);
    return end && end != line + strlen(key) ? number : otherwise;
}

static size_t less_reserve(size_t available, size_t whole)
{
    return size_left(available, size_min(whole / 10, MOST_LEFT_ALONE));
}

static size_t room_in_group(const char *folder, const struct cgroup_version *version)
{
    size_t limit = read_number(folder, version->limit, "", SIZE_UNLIMITED);
    if (limit == SIZE_UNLIMITED)
        return limit;
    size_t used = read_number(folder, version->usage, "", 0);
    for (size_t i = 0; i < 2; i++)
        used = size_left(used, read_number(folder, "memory.stat", version->page_cache[i], 0));
    return less_reserve(size_left(limit, used), limit);
}

/* Each group above has a say too. In a container, its own may be the mount's top. */
static size_t room_in_groups(const char *root, const char *group,
                             const struct cgroup_version *version)
{
    char folder[LONGEST_PATH];
    size_t room = SIZE_UNLIMITED;
    size_t top = strlen(root) + strlen("/sys/fs/cgroup") + strlen(version->mount);
    snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%.*s", root, version->mount,
             (int)strcspn(group, "\n"), group);
    for (; strlen(folder) >= top; *strrchr(folder, '/') = '\0')
        room = size_min(room, room_in_group(folder, version));
    return room;
}

size_t host_room_available(const char *root)
{
    return read_number(root, "proc/meminfo", "MemAvailable:", 0) * KIB;
}

size_t host_room(const char *root)
{
    KEEP_CALLER_STATE();
    char line[LONGEST_PATH];
    size_t room = less_reserve(host_room_available(root),
                               read_number(root, "proc/meminfo", "MemTotal:", 0) * KIB);
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups)
        return room;
    while (fgets(line, sizeof line, groups)) {
        for (size_t i = 0; i < sizeof versions / sizeof *versions; i++) {
            const char *marker = strstr(line, versions[i].marker);
            if (marker)
                room = size_min(
                    room, room_in_groups(root, marker + strlen(versions[i].marker), &versions[i]));
        }
    }
    (void)fclose(groups);
    return room;
}

bool host_room_begin(size_t size, int *turn)
{
    size_t room = host_room("");
    *turn = -1;
    if (size > room || size <= room / MOST_PINNING_AT_ONCE)
        return size <= room;
    uint64_t deadline = clock_now() + LONGEST_WAIT_FOR_TURN;
    *turn = shared_folder_open(shared_folder().path);
    while (*turn >= 0 && flock(*turn, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
           clock_now() < deadline)
        clock_sleep(MILLISECOND);
    return size <= host_room("");
}

void host_room_end(int turn)
{
    if (turn < 0)
        return;
    flock(turn, LOCK_UN); /* a child that was forked meanwhile has the descriptor too */
    close(turn);
}
