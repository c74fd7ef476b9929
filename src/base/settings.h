/* The GPUPOOL_ environment variables, all described by one table. */
#pragma once

#include "base/message.h"
#include "base/parse.h"

enum {
    SETTINGS_MAX_DEVICES = 64
};

#define SETTINGS_NEVER UINT64_MAX

enum settings_mode {
    MODE_POOL,
    MODE_OBSERVE,
    MODE_OFF
};

enum settings_free {
    FREE_SYNC,
    FREE_DEFERRED
};

/* Indexed by the process's own device ordinals. */
struct device_amounts {
    struct amount of[SETTINGS_MAX_DEVICES];
};

struct settings {
    enum settings_mode mode;
    struct device_amounts limit;
    struct device_amounts initial;
    struct device_amounts grow;
    struct device_amounts max_cached;
    struct device_amounts max_stranded;
    uint64_t idle_release; /* or SETTINGS_NEVER */
    double retry_rate;
    unsigned retry_count;
    uint64_t oom_wait;
    enum settings_free free;
    struct amount pinned_max_cached;
    bool stats;
};

struct setting {
    const char *name;
    const char *default_value;
    size_t offset; /* of its field in struct settings */
    /* Writes the field only when it returns true. */
    bool (*parse)(const struct setting *setting, struct span text, void *field);
    const char *accepts;
    const char *word; /* what it takes in place of a size or a time, if anything */
};

/* Ends with a row that has no name. */
extern const struct setting settings_table[];

/* Fills `settings` from NAME=VALUE strings. A bad one keeps its default and draws one line. */
void settings_read(struct settings *settings, char *const *environment,
                   void (*complain)(struct message *line));

/* An amount in bytes: percentages are of `whole`, and the setting's word means `word_value`. */
size_t settings_bytes(struct amount amount, size_t whole, size_t word_value);
