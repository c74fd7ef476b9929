/* The parts of the report for people. */
#pragma once

#include <stdio.h>

#include "cli/analysis/job.h"

void report_verdict(FILE *out, const struct job *job);

/* These two print nothing where the logs have only one run. */
void report_newest_run(FILE *out, const struct job *job);
void report_earlier_runs(FILE *out, const struct job *job, bool all);

void report_account(FILE *out, const struct account *account, bool all);
void report_holders(FILE *out, const struct holders *holders, struct stacks *stacks, bool all);
void report_holdings(FILE *out, const struct holdings *holdings, struct stacks *stacks, bool all);

/* Whether the log says who made any of them. */
bool report_knows_holders(const struct holdings *holdings);
