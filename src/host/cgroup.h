/* The control groups that limit this process, and the kernel's files of numbers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

struct cgroup {
    const char *folder;
    bool is_version_2;
};

/* Its own group for a controller such as "memory", and each above it. `root` is "", but for tests.
 */
void cgroup_visit(const char *root, const char *controller,
                  void (*visit)(struct cgroup group, void *argument), void *argument);

/* NULL where it cannot be read. */
FILE *cgroup_open_in(const char *folder, const char *name);

/* The number on the first line that starts with the key. */
size_t cgroup_read_number(const char *folder, const char *name, const char *key, size_t otherwise);
