/* JSON that is printed a part at a time: as one tree, it takes twenty times the size of its text.
 */
#pragma once

#include <json.h>
#include <stdbool.h>
#include <stdio.h>

/* Starts as all zero, but for the first two. */
struct json_stream {
    FILE *out;
    bool is_in_page; /* then it has no white space, and none of markup's characters */
    int depth;
    bool has_items;
};

/* A name is one of our own, and NULL outside an object. */

/* The bracket is that of an object or of an array. */
void json_stream_open(struct json_stream *stream, const char *name, char bracket);
void json_stream_close(struct json_stream *stream, char bracket);

/* A value that is JSON text already. */
void json_stream_add_text(struct json_stream *stream, const char *name, const char *text);

/* These two free what they are given. */
void json_stream_add(struct json_stream *stream, const char *name, json_object *value);
void json_stream_add_members(struct json_stream *stream, json_object *object);
