/* A finished job, for people and for programs. */
#pragma once

#include <stdio.h>

#include "cli/analysis/job.h"

enum report_depth {
    REPORT_BRIEF,
    REPORT_DETAILS,
    REPORT_ALL /* no table is cut short, and no process or run left out */
};

void report_text(FILE *out, const struct job *job, enum report_depth depth);
void report_json(FILE *out, const struct job *job);

/* The job must have been read with its detail. */
void report_html(FILE *out, const struct job *job);
