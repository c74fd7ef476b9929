/* A finished job, for people and for programs. */
#pragma once

#include <stdio.h>

#include "cli/job.h"

/* Unless `all`, long tables are cut, and of many processes only the leading one gets details. */
void report_text(FILE *out, const struct job *job, bool all);
void report_json(FILE *out, const struct job *job);

/* The job must have been read with its detail. */
void report_html(FILE *out, const struct job *job);

/* Parts of report_text. */
void report_verdict(FILE *out, const struct job *job);
void report_account(FILE *out, const struct account *account, bool all);
void report_holders(FILE *out, const struct holders *holders, struct stacks *stacks, bool all);
void report_holdings(FILE *out, const struct holdings *holdings, struct stacks *stacks, bool all);

/* Whether the log says who made any of them. */
bool report_knows_holders(const struct holdings *holdings);
