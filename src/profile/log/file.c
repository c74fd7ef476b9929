#include "profile/log/file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "profile/log/identity.h"

enum {
    MOST_NAMES_TRIED = 10000,
    WRITING = O_WRONLY | O_CLOEXEC | O_NOCTTY
};

/* False where the letter is no placeholder. */
static bool add_placeholder(struct text *path, char letter)
{
    unsigned rank = 0;
    switch (letter) {
    case 'p':
        text_add_decimal(path, (uint64_t)getpid());
        return true;
    case 'h':
        text_add(path, identity_host().name);
        return true;
    case 'r':
        identity_rank(&rank);
        text_add_decimal(path, rank);
        return true;
    case '%':
        text_add(path, "%");
        return true;
    default:
        return false;
    }
}

static void expand(struct text *path, const char *pattern)
{
    for (; *pattern; pattern++) {
        if (*pattern == '%' && add_placeholder(path, pattern[1]))
            pattern++;
        else
            text_add_bytes(path, pattern, 1);
    }
}

/* Keeps clear of 0, 1 and 2: a program that has closed one would still print to it. */
static int adopt(struct log_file *file, int descriptor)
{
    struct stat status;
    if (descriptor < 0)
        return errno;
    file->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0)
        return errno;
    file->device = status.st_dev;
    file->inode = status.st_ino;
    return 0;
}

static int open_path(struct log_file *file, int flags)
{
    int opened = open(file->path, WRITING | flags, 0666);
    int error = adopt(file, opened);
    if (opened >= 0)
        close(opened);
    return error;
}

/* run.jsonl, then run.PID.jsonl, then run.PID-2.jsonl: containers and hosts share pids. */
static int create(struct log_file *file, const char *wanted)
{
    const char *name = basename(wanted);
    const char *dot = strrchr(name, '.');
    const char *extension = dot && dot != name ? dot : strchr(name, '\0');
    int error = open_path(file, O_CREAT | O_EXCL);
    for (int tried = 1; error == EEXIST && tried < MOST_NAMES_TRIED; tried++) {
        char counter[16] = "";
        if (tried > 1)
            snprintf(counter, sizeof counter, "-%d", tried);
        if (snprintf(file->path, sizeof file->path, "%.*s.%d%s%s", (int)(extension - wanted),
                     wanted, getpid(), counter, extension) >= (int)sizeof file->path)
            return ENAMETOOLONG;
        error = open_path(file, O_CREAT | O_EXCL);
    }
    file->is_own = error == 0;
    return error;
}

int log_file_open(struct log_file *file, const char *pattern)
{
    char wanted[2 * PATH_MAX];
    struct text expanded = TEXT_IN(wanted);
    struct stat status;
    expand(&expanded, pattern);
    text_end(&expanded);
    *file = (struct log_file){.descriptor = -1};
    if (snprintf(file->path, sizeof file->path, "%s", wanted) >= (int)sizeof file->path)
        return ENAMETOOLONG;

    /* Opened anew, a redirected one would have its own offset, and overwrite the program's text. */
    if (parse_descriptor_path(wanted) >= 0)
        return adopt(file, parse_descriptor_path(wanted));
    if (stat(wanted, &status) != 0 || S_ISREG(status.st_mode))
        return create(file, wanted);
    int error = open_path(file, O_NONBLOCK);
    return error == ENXIO && S_ISFIFO(status.st_mode) ? 0 : error;
}

int log_file_check(const char *pattern)
{
    char path[2 * PATH_MAX];
    struct text expanded = TEXT_IN(path);
    struct stat status;
    expand(&expanded, pattern);
    text_end(&expanded);
    if (parse_descriptor_path(path) >= 0)
        return fcntl(parse_descriptor_path(path), F_GETFD) < 0 ? errno : 0;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        if (S_ISDIR(status.st_mode))
            return EISDIR;
        return access(path, W_OK) == 0 ? 0 : errno;
    }
    /* A folder that is named for each process is the job's to make. */
    const char *name = basename(pattern);
    const char *placeholder = strchr(pattern, '%');
    while (placeholder && placeholder[1] == '%')
        placeholder = strchr(placeholder + 2, '%');
    if (placeholder && placeholder < name)
        return 0;
    expanded.length = (size_t)(basename(path) - path);
    text_add(&expanded, ".");
    text_end(&expanded);
    return access(path, W_OK | X_OK) == 0 ? 0 : errno;
}

/* A program that closes every descriptor may since have opened a file of its own as ours. */
static bool is_still_ours(const struct log_file *file)
{
    struct stat status;
    return file->descriptor >= 0 && fstat(file->descriptor, &status) == 0 &&
           status.st_dev == file->device && status.st_ino == file->inode;
}

static int write_all(int descriptor, const char *bytes, size_t length)
{
    while (length > 0) {
        ssize_t written = write(descriptor, bytes, length);
        if (written > 0) {
            bytes += written;
            length -= (size_t)written;
        } else if (written < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){descriptor, .events = POLLOUT}, 1, -1);
        } else if (written == 0 || errno != EINTR) {
            return written == 0 ? ENOSPC : errno;
        }
    }
    return 0;
}

int log_file_write(struct log_file *file, const char *lines, size_t length)
{
    int error = file->descriptor < 0 ? open_path(file, 0) : 0;
    if (error || !is_still_ours(file))
        return error ? error : EBADF;
    error = write_all(file->descriptor, lines, length);
    /* A failed write is cut off again, because half a line would stop jq and pandas. */
    if (!error)
        file->length += (off_t)length;
    else if (file->is_own && ftruncate(file->descriptor, file->length) != 0)
        return errno;
    return error;
}

void log_file_close(struct log_file *file)
{
    if (is_still_ours(file))
        close(file->descriptor);
}
