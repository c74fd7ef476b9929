#include "host/host_room.h"

#include <errno.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/shared_folder.h"
#include "base/size.h"
#include "host/cgroup.h"

#define MOST_LEFT_ALONE (8 * GIB)
#define LONGEST_WAIT_FOR_TURN (60 * SECOND)

enum {
    MOST_PINNING_AT_ONCE = 16
};

/* For versions 1 and 2 of cgroups. */
static const struct memory_files {
    const char *limit;
    const char *usage;
    const char *page_cache[2];
} versions[] = {{"memory.limit_in_bytes",
                 "memory.usage_in_bytes",
                 {"total_active_file ", "total_inactive_file "}},
                {"memory.max", "memory.current", {"active_file ", "inactive_file "}}};

static size_t less_reserve(size_t available, size_t whole)
{
    return size_left(available, size_min(whole / 10, MOST_LEFT_ALONE));
}

static void note_room_in_group(struct cgroup group, void *argument)
{
    const struct memory_files *files = &versions[group.is_version_2];
    size_t *room = argument;
    size_t limit = cgroup_read_number(group.folder, files->limit, "", SIZE_UNLIMITED);
    if (limit == SIZE_UNLIMITED)
        return;
    size_t used = cgroup_read_number(group.folder, files->usage, "", 0);
    for (size_t i = 0; i < 2; i++)
        used = size_left(used,
                         cgroup_read_number(group.folder, "memory.stat", files->page_cache[i], 0));
    *room = size_min(*room, less_reserve(size_left(limit, used), limit));
}

size_t host_room_available(const char *root)
{
    return cgroup_read_number(root, "proc/meminfo", "MemAvailable:", 0) * KIB;
}

size_t host_room(const char *root)
{
    size_t room = less_reserve(host_room_available(root),
                               cgroup_read_number(root, "proc/meminfo", "MemTotal:", 0) * KIB);
    cgroup_visit(root, "memory", note_room_in_group, &room);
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
