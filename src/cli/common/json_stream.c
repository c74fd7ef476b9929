#include "cli/common/json_stream.h"

#include "cli/common/host.h"

static void start_line(const struct json_stream *stream)
{
    if (!stream->is_in_page)
        fprintf(stream->out, "\n%*s", 2 * stream->depth, "");
}

static void start_item(struct json_stream *stream, const char *name)
{
    if (stream->has_items)
        fputc(',', stream->out);
    if (stream->depth > 0)
        start_line(stream);
    if (name)
        fprintf(stream->out, stream->is_in_page ? "\"%s\":" : "\"%s\": ", name);
    stream->has_items = true;
}

void json_stream_open(struct json_stream *stream, const char *name, char bracket)
{
    start_item(stream, name);
    fputc(bracket, stream->out);
    stream->depth++;
    stream->has_items = false;
}

void json_stream_close(struct json_stream *stream, char bracket)
{
    stream->depth--;
    start_line(stream);
    fputc(bracket, stream->out);
    stream->has_items = true;
}

/* Markup's characters can stand only in strings, and line ends only outside them. */
void json_stream_add_text(struct json_stream *stream, const char *name, const char *text)
{
    start_item(stream, name);
    while (*text) {
        size_t plain = strcspn(text, stream->is_in_page ? "<>&" : "\n");
        fwrite(text, 1, plain, stream->out);
        text += plain;
        if (*text == '\n')
            start_line(stream);
        else if (*text)
            fprintf(stream->out, "\\u%04x", *text);
        text += *text != '\0';
    }
}

void json_stream_add(struct json_stream *stream, const char *name, json_object *value)
{
    int style = stream->is_in_page ? JSON_C_TO_STRING_PLAIN
                                   : JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED;
    json_stream_add_text(stream, name,
                         host_must((void *)json_object_to_json_string_ext(value, style)));
    json_object_put(value);
}

void json_stream_add_members(struct json_stream *stream, json_object *object)
{
    json_object_iter member;
    json_object_object_foreachC(object, member)
        json_stream_add(stream, member.key, json_object_get(member.val));
    json_object_put(object);
}
