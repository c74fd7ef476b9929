/* A finished job, for people and for programs. */
#pragma once

#include <stdio.h>

#include "cli/analysis/job.h"

/* Unless `all`, long tables are cut, and of many processes only the leading one gets details. */
void report_text(FILE *out, const struct job *job, bool all);
void report_json(FILE *out, const struct job *job);

/* The job must have been read with its detail. */
void report_html(FILE *out, const struct job *job);
