/* The process that a log is of, from its `start` line, and the stacks that it defines. */
#pragma once

#include <json.h>

#include "base/settings.h"
#include "cli/stacks/stacks.h"

struct origin {
    json_object *start; /* NULL for a CSV file */
    char *path;
    bool has_rank;
    uint64_t rank;
    bool has_local_rank;
    uint64_t local_rank;
    uint64_t pid;
    uint64_t wall_time; /* nanoseconds since 1970, or 0 */
    struct stacks *stacks;
    bool is_summary; /* it has samples in place of single calls */

    /* Safe to print. */
    char *file_name;
    char *label; /* "rank 3", or else "pid 412"; a job adds to those that are alike */
    char *host;
    char *command;
};

/* Takes a reference of its own to `start`. */
struct origin *origin_new(json_object *start, const char *path);
void origin_free(struct origin *origin);

/* The defaults, and over them those of the log's settings that this version knows. */
void origin_settings(const struct origin *origin, struct settings *settings);
