/* The report as JSON values, which the page builds on. */
#pragma once

#include <json.h>

#include "cli/analysis/job.h"

/* Called, unless NULL, for each account once the report has filled its object. */
struct extension {
    void (*add)(json_object *object, const struct account *account, void *data);
    void *data;
};

json_object *report_json_value(const struct job *job, struct extension extension);

void report_json_holders(json_object *object, const struct account *account);
