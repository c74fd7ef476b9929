/* Allocations that go round the hooks, as under RTLD_DEEPBIND. CUPTI tells of them, for the log. */
#pragma once

#include "profile/cupti/subscriber.h"

extern const struct driver_listener cupti_listener;
