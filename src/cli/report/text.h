/* The parts of the report for people. */
#pragma once

#include <stdio.h>

#include "cli/report/report.h"

void report_verdict(FILE *out, const struct job *job);

/* These two print nothing where the logs have only one run. */
void report_newest_run(FILE *out, const struct job *job);
void report_earlier_runs(FILE *out, const struct job *job, bool all);

void report_account(FILE *out, const struct account *account, enum report_depth depth);
void report_holders(FILE *out, const struct account *account, enum report_depth depth);
