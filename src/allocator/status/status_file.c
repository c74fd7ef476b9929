#include "allocator/status/status_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "allocator/device/events.h"
#include "allocator/device/process.h"
#include "allocator/status/last_failure.h"
#include "profile/live/recovery.h"
#include "profile/log/json_line.h"

enum {
    /* So that `gpupool run` can still read a killed process's, once its launcher has ended too. */
    SECONDS_TO_KEEP_A_DEAD_ONES = 600,
    ROOM_FOR_TOTALS = 256 << 10
};

static struct lock lock = LOCK_INITIALIZER(LOCK_STATUS);
static char buffer[2 * EVENT_LONGEST_LINE];
static struct text lines;
static size_t start_length;
static uint64_t began;
static uint64_t written_at;
static char run[64];

/* Written before `owner` is. */
static char path[256];
static char draft[sizeof path + 8];
static _Atomic pid_t owner;

static void remove_dead_ones(void)
{
    int folder = shared_folder_open(shared_folder().path);
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    if (!listing) {
        close(folder);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat status;
        if (text_starts_with_any(entry->d_name, ANY_OF(SHARED_STATUS_PREFIX)) &&
            fstatat(folder, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            time(NULL) - status.st_mtime > SECONDS_TO_KEEP_A_DEAD_ONES &&
            !shared_folder_has_owner(folder, entry->d_name))
            unlinkat(folder, entry->d_name, 0);
    }
    closedir(listing);
}

void status_file_start(void)
{
    const char *token = getenv(SHARED_RUN_VARIABLE);
    snprintf(run, sizeof run, "%s", token ? token : "");
    snprintf(path, sizeof path, "%s/" SHARED_STATUS_PREFIX "%.100s", shared_folder().path,
             neighbours_own_name());
    snprintf(draft, sizeof draft, "%s.part", path);
    began = clock_now();
    owner = getpid();
    at_quick_exit(status_file_remove);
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
        remove_dead_ones();
    }
    lines.length = start_length;
    FOR_EACH_DEVICE (device) {
        add_event(events_describe_device(device));
        device_lock(device);
        if (recovery_state() != RECOVERY_DONE)
            last_failure_put(add_event, device, FAILURE_WHOLE);
        sample_put_peak(add_event, (uint32_t)device->ordinal, SAMPLE_MOST_SITES);
        sample_put_present(add_event, device, SAMPLE_MOST_SITES, false);
        device_unlock(device);
    }
    struct event last = {.type = EVENT_STATUS};
    last.name = *run ? run : NULL;
    add_event(last);
}

/* Where it cannot be, the last one stays. A file past the limit would raise SIGXFSZ. */
static void replace_file(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < lines.length)
        return;
    int file =
        open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return;
    bool is_whole = write(file, lines.start, lines.length) == (ssize_t)lines.length;
    close(file);
    if (!is_whole || !owner || rename(draft, path) != 0)
        unlink(draft);
}

void status_file_write(uint64_t unless_within)
{
    int saved_errno = errno;
    int cancel_state;
    if (owner != getpid())
        return;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    lock_take(&lock);
    if (written_at == 0 || clock_now() - written_at >= unless_within) {
        written_at = clock_now();
        gather();
        replace_file();
    }
    lock_release(&lock);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

/* The draft first, so that a write which is under way cannot bring the file back. */
void status_file_remove(void)
{
    if (owner != getpid())
        return;
    owner = 0;
    unlink(draft);
    unlink(path);
}
