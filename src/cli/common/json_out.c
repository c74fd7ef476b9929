#include "cli/common/json_out.h"

#include <inttypes.h>

#include "cli/common/host.h"

json_object *json_out_object(void)
{
    return host_must(json_object_new_object());
}

json_object *json_out_array(void)
{
    return host_must(json_object_new_array());
}

json_object *json_out_count(uint64_t count)
{
    return host_must(json_object_new_uint64(count));
}

json_object *json_out_span(struct span text)
{
    json_object *value = host_must(json_object_new_string(""));
    json_object_set_serializer(value, json_object_userdata_to_json_string,
                               host_escaped(text_add_json, text), json_object_free_userdata);
    return value;
}

json_object *json_out_text(const char *text)
{
    return text && *text ? json_out_span(parse_span(text)) : NULL;
}

json_object *json_out_put(json_object *object, const char *name, json_object *value)
{
    host_require(json_object_object_add(object, name, value) == 0);
    return value;
}

json_object *json_out_append(json_object *array, json_object *value)
{
    host_require(json_object_array_add(array, value) == 0);
    return value;
}

void json_out_put_address(json_object *object, const char *name, uint64_t address)
{
    OWNED char *text = host_format("0x%" PRIx64, address);
    json_out_put_text(object, name, text);
}

void json_out_put_rate(json_object *object, const char *name, uint64_t part, uint64_t whole)
{
    json_out_put(object, name,
                 whole ? host_must(json_object_new_double((double)part / (double)whole)) : NULL);
}

void json_out_print(FILE *out, json_object *value)
{
    int style = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED;
    fprintf(out, "%s\n", (char *)host_must((void *)json_object_to_json_string_ext(value, style)));
    json_object_put(value);
}
