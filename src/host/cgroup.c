#include "host/cgroup.h"

#include <stdlib.h>
#include <string.h>

#include "base/thread.h"

enum {
    LONGEST_PATH = 1024
};

FILE *cgroup_open_in(const char *folder, const char *name)
{
    char path[LONGEST_PATH + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return fopen(path, "re");
}

size_t cgroup_read_number(const char *folder, const char *name, const char *key, size_t otherwise)
{
    KEEP_CALLER_STATE();
    char line[128];
    char *end = NULL;
    size_t number = 0;
    FILE *file = cgroup_open_in(folder, name);
    if (!file)
        return otherwise;
    while (!end && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            number = strtoull(line + strlen(key), &end, 10);
    (void)fclose(file);
    return end && end != line + strlen(key) ? number : otherwise;
}

static bool is_listed(const char *controller, char *list)
{
    while (list)
        if (strcmp(strsep(&list, ","), controller) == 0)
            return true;
    return false;
}

void cgroup_visit(const char *root, const char *controller,
                  void (*visit)(struct cgroup group, void *argument), void *argument)
{
    KEEP_CALLER_STATE();
    char line[LONGEST_PATH];
    char folder[LONGEST_PATH];
    FILE *groups = cgroup_open_in(root, "proc/self/cgroup");
    if (!groups)
        return;
    /* Each line is NUMBER:CONTROLLERS:PATH, and version 2 names no controllers. */
    while (fgets(line, sizeof line, groups)) {
        char *path = line;
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        struct cgroup group = {folder, .is_version_2 = path && !*controllers};
        if (!path || !(group.is_version_2 || is_listed(controller, controllers)))
            continue;
        size_t top = (size_t)snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s", root,
                                      group.is_version_2 ? "." : controller);
        snprintf(folder + top, sizeof folder - top, "%s", strsep(&path, "\n"));
        /* In a container, its own group may be the top of the mount. */
        for (; strlen(folder) >= top; *strrchr(folder, '/') = '\0')
            visit(group, argument);
    }
    (void)fclose(groups);
}
