#include "profile/stacks/scope.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/thread.h"

/* A name may have slashes of its own, so the path alone does not tell where to cut it. */
struct scopes {
    char path[SCOPE_LONGEST_PATH + 1];
    size_t depth;
    uint16_t outer_lengths[(SCOPE_LONGEST_PATH + 1) / 2];
};

static THREAD_LOCAL struct scopes *own;
static pthread_key_t key;
static bool has_key;

static void at_thread_exit(void *scopes)
{
    own = NULL;
    free(scopes);
}

static void make_key(void)
{
    has_key = pthread_key_create(&key, at_thread_exit) == 0;
}

static bool ensure_own(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (own)
        return true;
    pthread_once(&once, make_key);
    own = calloc(1, sizeof *own);
    if (own && has_key)
        pthread_setspecific(key, own);
    return own;
}

enum scope_outcome scope_push(const char *name)
{
    if (!ensure_own())
        return SCOPE_NO_HOST_MEMORY;
    size_t length = strlen(own->path);
    const char *separator = length > 0 ? "/" : "";
    if (length + strlen(separator) + strlen(name) > SCOPE_LONGEST_PATH)
        return SCOPE_TOO_LONG;
    own->outer_lengths[own->depth++] = (uint16_t)length;
    stpcpy(stpcpy(own->path + length, separator), name);
    return SCOPE_PUSHED;
}

bool scope_pop(void)
{
    if (!own || own->depth == 0)
        return false;
    own->path[own->outer_lengths[--own->depth]] = '\0';
    return true;
}

const char *scope_path(void)
{
    return own ? own->path : "";
}
