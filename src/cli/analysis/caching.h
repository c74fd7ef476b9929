/* Whether a log shows a framework's cache, and not the tensors in it. */
#pragma once

#include "cli/analysis/account.h"

/*
 * For a finished account: the name of a framework that asked for much of its memory, unless the
 * calls show that its cache was off. Or NULL.
 */
const char *caching_framework(const struct account *account, const struct stacks *stacks);
