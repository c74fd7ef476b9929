/*
 * The folder in which one user's processes find each other. Each keeps a locked file there, and
 * beside it one with its status, whose name ends alike. Other builds read both, so a change to what
 * either holds needs a new prefix.
 */
#pragma once

#include <stdbool.h>

#define SHARED_BOARD_PREFIX "board1-"
#define SHARED_STATUS_PREFIX "status1-"

/* Under `gpupool run`: what its processes put in their status, so that it can tell them. */
#define SHARED_RUN_VARIABLE "_GPUPOOL_RUN"

struct shared_folder {
    char path[64];
};

struct shared_folder shared_folder(void);

/* Anyone could have made it first. Returns -1, with errno, unless it is the user's alone. */
int shared_folder_open(const char *path);

/* For the name of a status file in the open folder. A process's lock dies with it. */
bool shared_folder_has_owner(int folder, const char *status_name);
