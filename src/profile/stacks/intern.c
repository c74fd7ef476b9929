#include "profile/stacks/intern.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/lock.h"
#include "base/size.h"
#include "profile/log/queue.h"

#define MOST_BYTES (256 * MIB)

/* Never freed, because queued events point into the key. */
struct definition {
    UT_hash_handle hh;
    uint32_t id;
    _Alignas(uint64_t) char key[];
};

struct intern_table {
    struct definition *definitions;
    /* Gives the event that defines the key. */
    struct event (*describe)(uint32_t id, const void *key);
    uint32_t *last_id;
};

/* Held while a new one is queued, so that no thread can log a use of it first. */
static struct lock lock = LOCK_INITIALIZER(LOCK_INTERN);
static size_t bytes_kept;
static uint32_t last_module, last_frame, last_stack;

static struct definition *add(struct intern_table *table, const void *key, size_t length,
                              unsigned hash)
{
    size_t size = sizeof(struct definition) + length;
    struct definition *made = bytes_kept + size <= MOST_BYTES ? malloc(size) : NULL;
    if (!made)
        return NULL;
    memcpy(made->key, key, length);
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, table->definitions, made->key, length, hash, made);
    if (!HASH_WAS_ADDED(made)) {
        free(made);
        return NULL;
    }
    hash_grow_by_count(made->hh.tbl);
    bytes_kept += size;
    made->id = ++*table->last_id;
    struct event event = table->describe(made->id, made->key);
    queue_add(&event, 0);
    return made;
}

static const struct definition *define(struct intern_table *table, const void *key, size_t length)
{
    unsigned hash = hash_bytes(key, length);
    struct definition *found;
    lock_take(&lock);
    HASH_FIND_BYHASHVALUE(hh, table->definitions, key, length, hash, found);
    if (!found)
        found = add(table, key, length, hash);
    lock_release(&lock);
    return found;
}

static uint32_t id_of(const struct definition *definition)
{
    return definition ? definition->id : 0;
}

/* Two numbers, and two strings one after the other. */
struct text_key {
    uint64_t numbers[2];
    char strings[];
};

static const char *second_string(const struct text_key *key)
{
    return strchr(key->strings, '\0') + 1;
}

static const struct definition *define_text(struct intern_table *table, const char *first,
                                            const char *second, const uint64_t numbers[2])
{
    size_t length = sizeof(struct text_key) + strlen(first) + strlen(second) + 2;
    struct text_key *key = malloc(length);
    if (!key)
        return NULL;
    memcpy(key->numbers, numbers, sizeof key->numbers);
    stpcpy(stpcpy(key->strings, first) + 1, second);
    const struct definition *definition = define(table, key, length);
    free(key);
    return definition;
}

static struct event describe_module(uint32_t id, const void *data)
{
    const struct text_key *key = data;
    return (struct event){.type = EVENT_MODULE,
                          .module = id,
                          .path = key->strings,
                          .build_id = *second_string(key) ? second_string(key) : NULL,
                          .size = key->numbers[0],
                          .modified = key->numbers[1]};
}

uint32_t intern_module(const char *path, const char *build_id, uint64_t size, uint64_t modified)
{
    static struct intern_table table = {.describe = describe_module, .last_id = &last_module};
    return id_of(define_text(&table, path, build_id, (uint64_t[]){size, modified}));
}

static struct event describe_native_frame(uint32_t id, const void *data)
{
    const uint64_t *key = data;
    return (struct event){
        .type = EVENT_FRAME, .frame = id, .module = (uint32_t)key[0], .offset = key[1]};
}

uint32_t intern_native_frame(uint32_t module, uint64_t offset)
{
    static struct intern_table table = {.describe = describe_native_frame, .last_id = &last_frame};
    uint64_t key[] = {module, offset};
    return id_of(define(&table, key, sizeof key));
}

static struct event describe_python_frame(uint32_t id, const void *data)
{
    const struct text_key *key = data;
    return (struct event){.type = EVENT_FRAME,
                          .frame = id,
                          .file = key->strings,
                          .function = second_string(key),
                          .line = (uint32_t)key->numbers[0]};
}

struct named_frame intern_python_frame(const char *file, const char *function, uint32_t line)
{
    static struct intern_table table = {.describe = describe_python_frame, .last_id = &last_frame};
    const struct definition *made = define_text(&table, file, function, (uint64_t[]){line, 0});
    if (!made)
        return (struct named_frame){0};
    const struct text_key *key = (const struct text_key *)made->key;
    return (struct named_frame){made->id, line, key->strings, second_string(key)};
}

static const uint32_t *after_list(const uint32_t *list)
{
    while (*list++)
        continue;
    return list;
}

static struct event describe_stack(uint32_t id, const void *data)
{
    const uint32_t *python = after_list(data);
    const char *scope = (const char *)after_list(python);
    return (struct event){.type = EVENT_STACK,
                          .stack = id,
                          .native = data,
                          .python = *python ? python : NULL,
                          .scope = *scope ? scope : NULL};
}

uint32_t intern_stack(const uint32_t *key, size_t length)
{
    static struct intern_table table = {.describe = describe_stack, .last_id = &last_stack};
    return id_of(define(&table, key, length));
}
