/* The report as JSON values, which the page builds on. */
#pragma once

#include "cli/analysis/job.h"
#include "cli/common/json_stream.h"

/* All zero for the report itself. */
struct extension {
    /* Called for each account in place of report_json_holders, once its object has the rest. */
    void (*add)(json_object *object, const struct account *account, void *data);
    void *data;
};

/* The members of one run's report, in an object that the caller has opened. */
void report_json_run(struct json_stream *stream, const struct job *job, struct extension extension);

/* The most rows that the report has in a table. */
enum {
    REPORT_JSON_ROWS = 100
};

void report_json_holders(json_object *object, const struct account *account);

/* The parts of that. */
json_object *report_json_moment(const struct moment *moment, const struct holdings *holdings,
                                struct stacks *stacks, size_t most_rows);
json_object *report_json_busiest(const struct account *account, size_t most_rows);

/* Of an account with a failure that was never recovered. */
json_object *report_json_verdict(const struct account *account);

/* Adds the limit, and what the library said of tensors and lines. */
void report_json_tensors(json_object *object, const struct account *account);
