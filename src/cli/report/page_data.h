/* The JSON that the page's script draws: the report's, with curves, stacks and maps added. */
#pragma once

#include <stdio.h>

#include "cli/analysis/job.h"

/* The job must have been read with its detail. */
void page_data_print(FILE *out, const struct job *job);
