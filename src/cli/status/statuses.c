#include "cli/status/statuses.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/shared_folder.h"
#include "cli/common/host.h"
#include "cli/common/proc.h"

/* Twice what the library can write. */
#define LARGEST_STATUS (4 * MIB)

/* Its process may end meanwhile, which is no more worth a message than a bad file is. */
static bool read_quietly(struct job *job, int folder, const char *name)
{
    struct stat file;
    int descriptor = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    if (fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode) ||
        (size_t)file.st_size > LARGEST_STATUS) {
        close(descriptor);
        return false;
    }
    OWNED char *path = host_format("%s/%s", shared_folder().path, name);
    message_mute(true);
    bool is_whole = job_read(job, lines_from(descriptor, path));
    message_mute(false);
    if (!is_whole)
        return false;
    struct process *process = &job->processes[job->process_count - 1];
    process->age = size_left((uint64_t)time(NULL), (uint64_t)file.st_mtime);
    process->is_stale = process->age > STATUSES_MOST_SECONDS_APART &&
                        !proc_state_of((unsigned)process->origin->pid).is_stopped;
    return true;
}

static int by_rank_and_pid(const void *first, const void *second)
{
    const struct origin *a = status_process(first)->origin;
    const struct origin *b = status_process(second)->origin;
    int order = size_compare(a->rank, b->rank);
    return order ? order : size_compare(a->pid, b->pid);
}

static void add_status(struct statuses *statuses, const char *name)
{
    struct status status = {0};
    if (read_quietly(&status.job, statuses->folder, name) && status.job.process_count == 1 &&
        status.job.processes->is_status) {
        job_finish(&status.job);
        status.name = host_copy(name);
        *HOST_APPEND(statuses->of, statuses->count) = status;
        return;
    }
    job_clear(&status.job);
}

struct statuses statuses_read(bool living)
{
    struct statuses statuses = {.folder = shared_folder_open(shared_folder().path)};
    if (statuses.folder < 0)
        return statuses;
    statuses.listing = host_must(fdopendir(statuses.folder));
    for (const struct dirent *entry; (entry = readdir(statuses.listing));) {
        const char *name = entry->d_name;
        if (text_starts_with_any(name, ANY_OF(SHARED_STATUS_PREFIX)) && !strchr(name, '.') &&
            shared_folder_has_owner(statuses.folder, name) == living)
            add_status(&statuses, name);
    }
    if (statuses.of)
        qsort(statuses.of, statuses.count, sizeof *statuses.of, by_rank_and_pid);
    return statuses;
}

void statuses_clear(struct statuses *statuses)
{
    for (size_t i = 0; i < statuses->count; i++) {
        job_clear(&statuses->of[i].job);
        free(statuses->of[i].name);
    }
    free(statuses->of);
    if (statuses->listing)
        closedir(statuses->listing);
}

static bool descends_from(unsigned pid, unsigned ancestor)
{
    while (pid != ancestor && pid > 1)
        pid = proc_state_of(pid).parent;
    return pid == ancestor;
}

size_t statuses_read_family(struct job *job, unsigned pid)
{
    struct statuses statuses = statuses_read(true);
    size_t count = 0;
    for (size_t i = 0; i < statuses.count; i++)
        if (descends_from((unsigned)status_process(&statuses.of[i])->origin->pid, pid))
            count += read_quietly(job, statuses.folder, statuses.of[i].name);
    statuses_clear(&statuses);
    return count;
}
