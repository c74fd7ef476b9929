/* The invariant checker: walks every block of a device and recomputes every counter. */
#pragma once

#include "pool/usage.h"

/* NULL where all is well, or else the first invariant that does not hold. */
const char *check_usage(const struct usage *usage);
