/* Allocations that go round the hooks, as by glibc's own dlsym. CUPTI tells of them, for the log.
 */
#pragma once

#include "profile/cupti/subscriber.h"

extern const struct driver_listener cupti_listener;
