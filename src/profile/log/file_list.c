#include "profile/log/file_list.h"

#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/message.h"

static char unlisted_log[PATH_MAX];

/* A rank on another host inherits the name, but finds no such file. */
static bool add_to_list(const char *path)
{
    const char *name = getenv(FILE_LIST_VARIABLE);
    int list = name ? open(name, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK) : -1;
    if (list < 0)
        return false;
    bool added = write(list, path, strlen(path) + 1) > 0;
    close(list);
    return added;
}

void file_list_note_cuda(void)
{
    add_to_list("");
}

/* The whole path, since the program may have left the user's folder. */
void file_list_note_log(const char *path)
{
    if (!realpath(path, unlisted_log) || add_to_list(unlisted_log))
        unlisted_log[0] = '\0';
}

void file_list_print_hint(void)
{
    if (!unlisted_log[0])
        return;
    struct message message = {0};
    message_line(&message, "to read the log: gpupool report ");
    message_add_path(&message, unlisted_log);
    message_send(&message);
}
