/* What a reader must know to take the holders rightly. */
#pragma once

#include "cli/analysis/job.h"

struct notes {
    char **texts; /* safe to print */
    size_t count;
};

struct notes notes_for(const struct job *job);
void notes_clear(struct notes *notes);
