/* The JSON that the page's script draws: the report's, with curves, stacks and maps added. */
#pragma once

#include <json.h>

#include "cli/analysis/job.h"

/* The job must have been read with its detail. */
json_object *page_data(const struct job *job);
