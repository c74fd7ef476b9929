/* What the driver's errors mean. */
#pragma once

#include <stdbool.h>

#include "driver/abi.h"

/* Whether it is a kernel's fault, which fails every later call in its context. */
bool error_is_sticky(CUresult result);
