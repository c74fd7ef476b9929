/* Which of a stack's files a user would want to hear of, and what they are called. */
#pragma once

#include <stdbool.h>

/* From the least telling to the most. */
enum python_file {
    FILE_GENERATED,
    FILE_FRAMEWORK, /* the standard library and pip's launchers too */
    FILE_PACKAGE,
    FILE_STRING, /* the user's under `python -c`, but also what libraries give to exec() */
    FILE_OWN
};

enum python_file blame_python_file(const char *path);

/* "torch/nn/init.py" for a file that pip installed, and else its last part. */
const char *blame_short_path(const char *path);

/* Whether it keeps a language model's past tokens, which is no leak. False of NULL. */
bool blame_is_key_value_cache(const char *path);
