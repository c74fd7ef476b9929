/* JSON text as a value, with the same verdict from every version of json-c. */
#pragma once

#include <json.h>

#include "base/parse.h"

struct json_text {
    json_object *value; /* the caller's to put; NULL unless all of the text is one value */
    enum json_tokener_error error;
    bool has_huge_number; /* a whole number beyond 64 bits, which is then the error */
};

struct json_text json_text_parse(json_tokener *tokener, struct span text);
