/* The GPUPOOL_ environment variables, all described by one table. */
#pragma once

#include "base/message.h"
#include "base/parse.h"

enum {
    SETTINGS_COUNT = 24,
    SETTINGS_MAX_DEVICES = 64,
    SETTINGS_LONGEST_VALUE = 4095
};

#define SETTINGS_PREFIX "GPUPOOL_"
#define SETTINGS_NEVER UINT64_MAX
#define SETTINGS_AUTO_THREADS UINT32_MAX

enum settings_mode {
    MODE_POOL,
    MODE_OBSERVE,
    MODE_OFF
};

enum settings_free {
    FREE_SYNC,
    FREE_DEFERRED
};

enum settings_reclaim {
    RECLAIM_OFF,
    RECLAIM_PROCESS,
    RECLAIM_SHARED
};

enum settings_stats {
    STATS_AUTO,
    STATS_ON,
    STATS_OFF
};

/* Indexed by the process's own device ordinals. */
struct device_amounts {
    struct amount of[SETTINGS_MAX_DEVICES];
};

struct settings {
    enum settings_mode mode;
    bool maps_segments;
    struct device_amounts limit;
    struct device_amounts initial;
    struct device_amounts grow;
    struct device_amounts max_cached;
    struct device_amounts max_stranded;
    struct device_amounts headroom;
    uint64_t idle_release; /* or SETTINGS_NEVER */
    double retry_rate;
    unsigned retry_count;
    struct device_amounts spill;

    /* Those from here on play no part in a replay. */
    uint64_t oom_wait;
    enum settings_reclaim reclaim;
    enum settings_free free;
    struct amount pinned_max_cached;
    unsigned copy_threads; /* or SETTINGS_AUTO_THREADS */
    enum settings_stats stats;
    bool tensors;
    char log[SETTINGS_LONGEST_VALUE + 1]; /* empty for none */
    bool log_is_summary;
    bool log_copies;
    bool cupti;
    bool stacks;

    uint32_t given; /* a bit for each setting that has a value of its own, which no mode changes */
    char texts[SETTINGS_COUNT][SETTINGS_LONGEST_VALUE + 1]; /* see settings_text */
};

struct setting {
    const char *name;
    const char *default_value;
    size_t offset; /* of its field in struct settings */
    /* Writes the field only when it returns true. */
    bool (*parse)(const struct setting *setting, struct span text, void *field);
    const char *accepts;
    const char *word; /* what it takes in place of a size or a time, if anything */
    const char *help;
    const char *unlimited; /* the values that these two words stand for, if any */
    const char *off;
    const char *fast; /* its default under GPUPOOL_MODE=fast, where that differs */
};

/* Ends with a row that has no name. */
extern const struct setting settings_table[];

/* Fills `settings` from NAME=VALUE strings. A bad one keeps its default and gets one warning. */
void settings_read(struct settings *settings, char *const *environment,
                   void (*complain)(struct message *line));

/* The same in two steps, for a caller that stops on a bad one, and gets false. */
void settings_reset(struct settings *settings);
bool settings_take_strictly(struct settings *settings, char *const *environment,
                            void (*complain)(struct message *line));

bool settings_is_switch(const struct setting *setting);

/* NULL where no setting has the name. */
const struct setting *settings_find(struct span name);

/* False, with nothing changed, for a bad value. An empty one means the default. */
bool settings_set(struct settings *settings, const struct setting *setting, struct span value);

/* Whether the mode is `fast`, which is MODE_POOL with other defaults. */
bool settings_are_fast(const struct settings *settings);
bool settings_is_given(const struct settings *settings, const char *name);

/* The value in force, as it was given. */
const char *settings_text(const struct settings *settings, const struct setting *setting);

/* Adds "expected ...". */
void settings_add_expected(struct message *message, const struct setting *setting);

/* An amount in bytes: percentages are of `whole`, and the setting's word means `word_value`. */
size_t settings_bytes(struct amount amount, size_t whole, size_t word_value);
