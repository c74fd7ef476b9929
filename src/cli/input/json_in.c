#include "cli/input/json_in.h"

struct span json_in_string(json_object *value)
{
    if (!json_object_is_type(value, json_type_string))
        return parse_span("");
    return (struct span){json_object_get_string(value), (size_t)json_object_get_string_len(value)};
}

size_t json_in_length(json_object *value)
{
    return json_object_is_type(value, json_type_array) ? json_object_array_length(value) : 0;
}

/* pandas and jq write some whole numbers back with a point or an exponent. */
bool json_in_number(json_object *value, uint64_t most, uint64_t *number)
{
    if (json_object_is_type(value, json_type_int)) {
        *number = json_object_get_uint64(value);
        return json_object_get_int64(value) >= 0 && *number <= most;
    }
    double real = json_object_is_type(value, json_type_double) ? json_object_get_double(value) : -1;
    if (!(real >= 0 && real < 0x1p64))
        return false;
    *number = (uint64_t)real;
    return (double)*number == real && *number <= most;
}
