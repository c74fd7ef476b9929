#include "base/shared_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* Not XDG_RUNTIME_DIR or TMPDIR, which differ between a user's logins and batch jobs. */
struct shared_folder shared_folder(void)
{
    struct shared_folder folder;
    snprintf(folder.path, sizeof folder.path, "/dev/shm/gpupool-%u", geteuid());
    return folder;
}

int shared_folder_open(const char *path)
{
    struct stat status;
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0 || (fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
                       !(status.st_mode & (S_IRWXG | S_IRWXO))))
        return folder;
    close(folder);
    errno = EPERM;
    return -1;
}

bool shared_folder_has_owner(int folder, const char *status_name)
{
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, SHARED_BOARD_PREFIX "%.200s",
             status_name + strlen(SHARED_STATUS_PREFIX));
    int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return false;
    bool is_locked = flock(file, LOCK_SH | LOCK_NB) != 0;
    close(file);
    return is_locked;
}
