/* The calls of a log or of RMM's CSV, made again under the settings in the environment. */
#pragma once

#include <stdio.h>

#include "base/settings.h"
#include "base/size.h"

#define REPLAY_LARGEST_CARD (16384 * GIB)

/* Those that shape the pool. */
bool replay_uses_setting(const struct setting *setting);

/* The card's size is the log's where it is given as 0. False, with a line, for a bad input. */
bool replay_input(FILE *out, const char *path, size_t card_size, bool as_json);
