/* What a log knows of a failure, in the form that the verdict takes. */
#pragma once

#include "cli/analysis/account.h"
#include "profile/verdict/verdict.h"

/* Of a finished account's last failure that was never recovered, which it must have. */
struct shortage shortage_of(const struct account *account);

/* What the log's settings come to on the account's device. */
struct policy shortage_policy_of(const struct account *account);

/* The largest of some of its holdings, where it has lines. */
void shortage_add_lines(struct snapshot *snapshot, const struct account *account,
                        const struct holdings *holdings);
