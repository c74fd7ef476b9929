/* Copies, from CUPTI's activity records. Calls of these must not overlap. */
#pragma once

#include "profile/cupti/library.h"

CUptiResult copies_start(void);

/* Logs the copies that have ended. Never waits for the device. */
void copies_collect(void);

/* Logs the rest too, without their durations. */
void copies_stop(void);
