/* Building JSON to print. Each value is handed on to the object or array that it is put in. */
#pragma once

#include <json.h>
#include <stdio.h>

#include "base/parse.h"
#include "cli/common/tally.h"

json_object *json_out_object(void);
json_object *json_out_array(void);
json_object *json_out_count(uint64_t count);

/* Escaped by base/text.h, because json-c would pass on bad UTF-8 and terminal controls. */
json_object *json_out_span(struct span text);

/* JSON's null for NULL, and for an empty string. */
json_object *json_out_text(const char *text);

/* Both give the value back, to be filled. */
json_object *json_out_put(json_object *object, const char *name, json_object *value);
json_object *json_out_append(json_object *array, json_object *value);

/* These give the new value, which is empty. */
static inline json_object *json_out_put_object(json_object *object, const char *name)
{
    return json_out_put(object, name, json_out_object());
}

static inline json_object *json_out_put_array(json_object *object, const char *name)
{
    return json_out_put(object, name, json_out_array());
}

static inline json_object *json_out_append_object(json_object *array)
{
    return json_out_append(array, json_out_object());
}

static inline void json_out_put_count(json_object *object, const char *name, uint64_t count)
{
    json_out_put(object, name, json_out_count(count));
}

static inline void json_out_put_text(json_object *object, const char *name, const char *text)
{
    json_out_put(object, name, json_out_text(text));
}

static inline void json_out_put_tally(json_object *object, struct tally tally)
{
    json_out_put_count(object, "count", tally.count);
    json_out_put_count(object, "bytes", tally.bytes);
}

/* As a string in hex, which JavaScript cannot round. */
void json_out_put_address(json_object *object, const char *name, uint64_t address);

/* A fraction of 1; null of nothing. */
void json_out_put_rate(json_object *object, const char *name, uint64_t part, uint64_t whole);

/* Frees it too. */
void json_out_print(FILE *out, json_object *value);
