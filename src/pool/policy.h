/* What the settings come to on one device. */
#pragma once

#include "base/settings.h"
#include "pool/usage.h"

/* The limit as asked for, which may be more than the card has; or SIZE_UNLIMITED. */
size_t policy_wanted_limit(const struct settings *settings, int ordinal, size_t capacity);

struct policy policy_for_device(const struct settings *settings, int ordinal, size_t capacity);
struct policy policy_for_pinned(const struct settings *settings, size_t host_memory);
struct policy policy_for_spilled(const struct policy *of_device);
