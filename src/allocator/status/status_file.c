#include "allocator/status/status_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/status/last_failure.h"
#include "base/thread.h"
#include "profile/live/recovery.h"
#include "profile/log/json_line.h"

enum {
    /* So that `gpupool run` can still read a killed process's, once its launcher has ended too. */
    SECONDS_TO_KEEP_A_DEAD_ONES = 600,
    ROOM_FOR_TOTALS = 256 << 10,
    MOST_PIDS = 1 << 22
};

static struct lock lock = LOCK_INITIALIZER(LOCK_STATUS);
static char buffer[2 * EVENT_LONGEST_LINE];
static struct text lines;
static struct sample sample;
static size_t start_length;
static uint64_t began;
static uint64_t written_at;
static char run[64];

/* Written before `owner` is. */
static struct shared_folder home;
static char path[256];
static char draft[sizeof path + 8];
static _Atomic pid_t owner;

/* Others' files. */

typedef bool status_test(int folder, const char *name);

/* Without readdir, which allocates, since a signal's handler may be ending the process. */
static void remove_each(status_test *is_unwanted)
{
    alignas(struct dirent64) char entries[1024];
    int folder = shared_folder_open(shared_folder().path);
    if (folder < 0)
        return;
    for (long length; (length = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
        for (long offset = 0; offset < length;) {
            unsigned short size;
            const char *name = entries + offset + offsetof(struct dirent64, d_name);
            memcpy(&size, entries + offset + offsetof(struct dirent64, d_reclen), sizeof size);
            offset += size;
            if (text_starts_with_any(name, ANY_OF(SHARED_STATUS_PREFIX)) &&
                is_unwanted(folder, name))
                unlinkat(folder, name, 0);
        }
    }
    close(folder);
}

static bool is_long_dead(int folder, const char *name)
{
    struct stat status;
    return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           time(NULL) - status.st_mtime > SECONDS_TO_KEEP_A_DEAD_ONES &&
           !shared_folder_has_owner(folder, name);
}

/* A bit for each pid. Only the pages that are touched cost memory. */
static _Atomic uint64_t killed[MOST_PIDS / 64];
static atomic_bool has_killed;

void status_file_note_kill(pid_t pid)
{
    if (pid <= 0 || pid >= MOST_PIDS)
        return;
    killed[pid / 64] |= (uint64_t)1 << pid % 64;
    has_killed = true;
}

static bool was_killed(int folder, const char *name)
{
    unsigned long pid = strtoul(name + strlen(SHARED_STATUS_PREFIX), NULL, 10);
    return pid < MOST_PIDS && killed[pid / 64] >> pid % 64 & 1;
}

void status_file_remove_killed(int status)
{
    if (has_killed && status == 0 && getenv(SHARED_RUN_VARIABLE))
        remove_each(was_killed);
}

static void remove_killed(int status, void *unused)
{
    status_file_remove_killed(status);
}

/* For the exit status. A handler that is registered now runs after every destructor. */
__attribute__((destructor)) static void remove_killed_last(void)
{
    if (has_killed)
        on_exit(remove_killed, NULL);
}

/* Our own. */

static void remove_at_quick_exit(void)
{
    status_file_remove();
}

void status_file_start(void)
{
    const char *token = getenv(SHARED_RUN_VARIABLE);
    snprintf(run, sizeof run, "%s", token ? token : "");
    home = shared_folder();
    snprintf(path, sizeof path, "%s/" SHARED_STATUS_PREFIX "%.100s", home.path,
             neighbours_own_name());
    snprintf(draft, sizeof draft, "%s.part", path);
    began = clock_now();
    owner = getpid();
    at_quick_exit(remove_at_quick_exit);
}

static void add_event(struct event event)
{
    bool is_row = event.type == EVENT_HOLDER || event.type == EVENT_SITE;
    event.t = size_left(event.t ? event.t : clock_now(), began);
    if (!is_row || lines.capacity - lines.length > ROOM_FOR_TOTALS)
        json_line_add_event(&lines, &event);
}

static void gather(void)
{
    if (!lines.start) {
        lines = TEXT_IN(buffer);
        json_line_add_start(&lines, process_settings(), true);
        start_length = lines.length;
        remove_each(is_long_dead);
    }
    lines.length = start_length;
    FOR_EACH_DEVICE (device) {
        add_event(events_describe_device(device));
        sample_rank(&sample, (uint32_t)device->ordinal, SAMPLE_MOST_SITES);
        if (recovery_state() != RECOVERY_DONE)
            last_failure_put(add_event, device, FAILURE_WHOLE);
        sample_put_peak(add_event, &sample);
        sample_put_present(add_event, &sample, false);
        device_lock(device);
        sample_put_totals(add_event, device, false);
        device_unlock(device);
    }
    struct event last = {.type = EVENT_STATUS};
    last.name = *run ? run : NULL;
    add_event(last);
}

/* Through the folder that was checked, since anyone may make another once that one is removed. */
static void write_and_rename(int folder)
{
    int file =
        openat(folder, basename(draft), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    bool is_whole = file >= 0 && write(file, lines.start, lines.length) == (ssize_t)lines.length;
    if (file >= 0)
        close(file);
    if (!is_whole || !owner || renameat(folder, basename(draft), folder, basename(path)) != 0)
        unlinkat(folder, basename(draft), 0);
}

/* Where it cannot be, the last one stays. A file past the limit would raise SIGXFSZ. */
static void replace_file(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < lines.length)
        return;
    int folder = shared_folder_open(home.path);
    if (folder < 0)
        return;
    write_and_rename(folder);
    close(folder);
}

void status_file_write(uint64_t unless_within)
{
    if (owner != getpid())
        return;
    KEEP_CALLER_STATE();
    lock_take(&lock);
    if (written_at == 0 || clock_now() - written_at >= unless_within) {
        written_at = clock_now();
        gather();
        replace_file();
    }
    lock_release(&lock);
}

/*
 * The draft first, so that a write which is under way cannot bring the file back. By path, since
 * the process may have no descriptor to spare, and the names are ours alone.
 */
bool status_file_remove(void)
{
    if (!owner || owner != getpid())
        return false;
    owner = 0;
    unlink(draft);
    unlink(path);
    return true;
}

void status_file_resume(void)
{
    owner = getpid();
}
