#include "cli/common/output.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "cli/common/draft.h"
#include "cli/common/host.h"

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* As /dev/stdout is, which may be a file that the shell has opened to add to. */
static bool is_standard_output(const char *path)
{
    struct stat named;
    struct stat standard;
    return strcmp(path, "-") == 0 ||
           (stat(path, &named) == 0 && fstat(STDOUT_FILENO, &standard) == 0 &&
            is_same_file(&named, &standard));
}

/* Takes the descriptor, which may be -1. */
static FILE *open_descriptor(int descriptor)
{
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (descriptor >= 0 && !file)
        close(descriptor);
    return file;
}

static FILE *open_file(struct output *output, const char *path)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode))
        return fopen(path, "we");
    OWNED char *place = exists ? realpath(path, NULL) : host_format("%s", path);
    if (!place || (exists && access(path, W_OK) != 0))
        return NULL;
    output->is_draft = true;
    FILE *file = open_descriptor(draft_begin(place));
    if (file && exists)
        fchmod(fileno(file), status.st_mode & ACCESSPERMS);
    return file;
}

bool output_open(struct output *output, const char *path)
{
    int descriptor = parse_descriptor_path(path);
    *output = (struct output){.path = path};
    if (is_standard_output(path))
        output->file = stdout;
    else if (descriptor >= 0) /* a copy keeps the shell's choice between replacing and adding */
        output->file = open_descriptor(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
    else
        output->file = open_file(output, path);
    if (output->file)
        return true;
    host_complain_of_file(path);
    draft_end();
    return false;
}

bool output_close(struct output *output, bool is_whole)
{
    if (output->file == stdout) /* main checks it */
        return is_whole;
    bool written = !ferror(output->file);
    written = fclose(output->file) == 0 && written;
    if (is_whole && written && output->is_draft)
        written = draft_publish();
    if (!written)
        host_complain_of_file(output->path);
    draft_end();
    return is_whole && written;
}

bool output_is_input(const char *path, const char *input)
{
    struct stat from;
    struct stat to;
    return (strcmp(input, "-") == 0 ? fstat(STDIN_FILENO, &from) : stat(input, &from)) == 0 &&
           strcmp(path, "-") != 0 && stat(path, &to) == 0 && S_ISREG(from.st_mode) &&
           is_same_file(&from, &to);
}

bool output_is_a_log(const char *path)
{
    struct stat status;
    static const char key[] = "\"event\":";
    static char start[64 << 10]; /* for a line whose keys have been sorted */
    gzFile file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? gzopen(path, "rbe") : NULL;
    int length = file ? gzread(file, start, sizeof start) : 0;
    if (file)
        gzclose(file);
    /* Without a byte-order mark, white space, and the nulls of UTF-16. */
    size_t kept = 0;
    for (int i = 0; i < length; i++)
        if (start[i] > ' ' && start[i] < 0x7f)
            start[kept++] = start[i];
    return kept > 0 && start[0] == '{' && memmem(start, kept, key, strlen(key));
}
