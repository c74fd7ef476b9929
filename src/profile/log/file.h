/* The file, pipe or device that a log goes to. Functions that can fail return an errno, or 0. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

struct log_file {
    char path[PATH_MAX];
    int descriptor; /* negative for a named pipe that has no reader yet */
    bool is_own;    /* a regular file that we made */
    dev_t device;
    ino_t inode;
    off_t length; /* up to its last whole line */
};

/* Expands %p, %h and %r. Never overwrites, and never waits. */
int log_file_open(struct log_file *file, const char *pattern);

/* What opening it would most likely meet, without making anything. */
int log_file_check(const char *pattern);

/* Takes whole lines. It can wait for ever, so only the writer's thread calls it. */
int log_file_write(struct log_file *file, const char *lines, size_t length);

void log_file_close(struct log_file *file);
