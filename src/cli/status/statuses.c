#include "cli/status/statuses.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/shared_folder.h"
#include "cli/common/host.h"
#include "cli/common/proc.h"

/* Twice what the library can write. */
#define LARGEST_STATUS (4 * MIB)

static bool is_a_status(int folder, const char *name)
{
    struct stat file;
    return text_starts_with_any(name, ANY_OF(SHARED_STATUS_PREFIX)) && !strchr(name, '.') &&
           fstatat(folder, name, &file, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(file.st_mode) &&
           (size_t)file.st_size <= LARGEST_STATUS;
}

/* Its process may end meanwhile, which is no more worth a message than a bad file is. */
static bool read_quietly(struct job *job, const char *path)
{
    message_mute(true);
    bool is_whole = job_read(job, path);
    message_mute(false);
    return is_whole;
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
    struct status status = {.path = host_format("%s/%s", shared_folder().path, name)};
    if (read_quietly(&status.job, status.path) && status.job.process_count == 1 &&
        status.job.processes->is_status) {
        job_finish(&status.job);
        *HOST_APPEND(statuses->of, statuses->count) = status;
        return;
    }
    job_clear(&status.job);
    free(status.path);
}

struct statuses statuses_read(bool living)
{
    struct statuses statuses = {0};
    int folder = shared_folder_open(shared_folder().path);
    if (folder < 0)
        return statuses;
    DIR *listing = host_must(fdopendir(folder));
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (is_a_status(folder, entry->d_name) &&
            shared_folder_has_owner(folder, entry->d_name) == living)
            add_status(&statuses, entry->d_name);
    closedir(listing);
    if (statuses.of)
        qsort(statuses.of, statuses.count, sizeof *statuses.of, by_rank_and_pid);
    return statuses;
}

void statuses_clear(struct statuses *statuses)
{
    for (size_t i = 0; i < statuses->count; i++) {
        job_clear(&statuses->of[i].job);
        free(statuses->of[i].path);
    }
    free(statuses->of);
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
            count += read_quietly(job, statuses.of[i].path);
    statuses_clear(&statuses);
    return count;
}
