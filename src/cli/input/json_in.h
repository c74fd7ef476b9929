/* Values from JSON that may be of any type, or missing. */
#pragma once

#include <json.h>

#include "base/parse.h"

/* It ends in a null too. Empty for anything but a string. */
struct span json_in_string(json_object *value);

/* 0 for anything but an array. */
size_t json_in_length(json_object *value);

/* False for anything but a whole number from 0 to `most`. */
bool json_in_number(json_object *value, uint64_t most, uint64_t *number);
