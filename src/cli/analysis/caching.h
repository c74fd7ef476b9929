/* Whether a log shows a framework's cache, and not the tensors in it. */
#pragma once

#include "cli/analysis/account.h"

/*
 * For a finished account: the name of a framework that asked for much of its memory, unless the
 * calls show that its cache was off. Or NULL.
 */
const char *caching_framework(const struct account *account);

/* The same, but not PyTorch where its tensors are seen. */
const char *caching_hidden_framework(const struct account *account);

/* What its holders are, under the frameworks. */
enum stacks_detail caching_detail(const struct account *account);
