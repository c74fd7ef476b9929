/* The invariant checker: walks every block of a device and recomputes every counter. */
#pragma once

#include "pool/ledger.h"

/* NULL where all is well, or else the first invariant that does not hold. */
const char *check_ledger(const struct ledger *ledger);
