/* The log's events and their fields: one definition for the writer and the readers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    EVENT_FORMAT = 1,
    EVENT_LONGEST_LINE = 1 << 20,
    EVENT_MOST_FRAMES = 256 /* of each language, in a stack */
};

enum __attribute__((packed)) event_type {
    EVENT_START,
    EVENT_DEVICE,
    EVENT_ALLOC,
    EVENT_FREE,
    EVENT_SEGMENT_ALLOC,
    EVENT_SEGMENT_FREE,
    EVENT_RETRY,
    EVENT_OOM,
    EVENT_COPY,
    EVENT_CARD,
    EVENT_CUPTI,
    EVENT_END,
    EVENT_MODULE,
    EVENT_FRAME,
    EVENT_STACK,
    EVENT_TENSOR_ALLOC,
    EVENT_TENSOR_FREE,
    EVENT_TENSOR_OOM,
    EVENT_TENSORS,
    EVENT_HOLDER,
    EVENT_PEAK,
    EVENT_MAP,
    EVENT_SITE,
    EVENT_LEVELS,
    EVENT_COUNTS,
    EVENT_STATUS,
    EVENT_SPILL,
    EVENT_EXPORT,
    EVENT_ROLES,
    EVENT_FINDING,
    EVENT_TYPES
};

/* In each of these, the first stands for no word, or one that this version does not know. */

enum __attribute__((packed)) event_kind {
    KIND_NONE,
    KIND_DEVICE,
    KIND_PINNED,
    KIND_ASYNC,
    KIND_MANAGED,
    KIND_MAPPED,
    KIND_ARRAY,
    KINDS
};

enum __attribute__((packed)) event_source {
    SOURCE_NONE,
    SOURCE_POOL,
    SOURCE_DRIVER,
    SOURCE_CUPTI,
    SOURCE_TEARDOWN,
    SOURCE_SPILL,
    SOURCE_STREAM_POOL
};

enum __attribute__((packed)) event_cause {
    CAUSE_NONE,
    CAUSE_CARD,
    CAUSE_LIMIT,
    CAUSE_HOST,
    CAUSE_FRAMEWORK
};

enum __attribute__((packed)) event_step {
    STEP_NONE,
    STEP_SMALLER,
    STEP_CACHE,
    STEP_NEIGHBOURS,
    STEP_FRAMEWORKS
};

enum __attribute__((packed)) event_direction {
    DIRECTION_NONE,
    DIRECTION_TO_DEVICE,
    DIRECTION_TO_HOST,
    DIRECTION_ON_DEVICE,
    DIRECTION_ON_HOST,
    DIRECTION_TO_PEER,
    DIRECTIONS
};

enum __attribute__((packed)) event_host_memory {
    HOST_NONE,
    HOST_PAGEABLE,
    HOST_PINNED,
    HOST_MANAGED,
    HOST_MEMORIES
};

enum __attribute__((packed)) event_state {
    STATE_NONE,
    STATE_ON,
    STATE_OFF,
    STATE_ABSENT,
    STATE_FAILED,
    STATE_TAKEN,
    STATE_HANDED_OVER
};

enum __attribute__((packed)) event_role {
    ROLE_NONE,
    ROLE_LINE,
    ROLE_INNER_LINE,
    ROLE_LIBRARY,
    ROLE_ASKING_LINE,
    ROLE_ASKING_LIBRARY,
    ROLE_PROCESS,
    ROLES
};

enum __attribute__((packed)) event_basis {
    BASIS_NONE,
    BASIS_SAMPLED,
    BASIS_RESERVED,
    BASIS_PREALLOCATED /* which is reserved too */
};

/* What a reader gives for `avoidable` and `in_initial` in a log from before those fields. */
#define EVENT_NOT_KNOWN UINT64_MAX

/* docs/log.md says what each means. The `start` line has more, which json_line.c writes. */
struct event {
    uint64_t t;
    union {
        uint64_t ptr;
        uint64_t page_cache;
    };
    uint64_t size;
    union {
        uint64_t actual;
        uint64_t spilled;
        uint64_t swings;
    };
    uint64_t duration;
    const char *api;
    uint32_t device;
    uint32_t thread;
    enum event_type type;
    enum event_kind kind;
    enum event_source source;
    bool reused;
    bool staged;
    enum event_cause cause;
    enum event_step step;
    enum event_direction direction;
    enum event_host_memory host_memory;

    /* Events are copied, so rare fields share room. The first is largest, so {0} clears all. */
    union {
        struct {
            uint64_t live;
            uint64_t held;
            union {
                uint64_t stranded;
                uint64_t most_live;
            };
            uint64_t used;
            union {
                uint64_t seen;
                uint64_t avoidable;
                uint64_t peak_live;
            };
            union {
                const char *name;
                uint64_t in_initial;
                uint64_t peak_held;
            };
            union {
                const char *uuid;
                uint64_t retained;
                const char *library;
            };
        };
        struct {
            uint64_t count; /* of the copies in a batch, and then 0 for one; or of tensors */
            union {
                uint64_t allocated;
                uint64_t unbacked;
            };
            uint64_t reserved;
            uint64_t most;
            union {
                uint64_t idle;
                uint64_t moved;
            };
            union {
                uint64_t in_graphs;
                uint64_t cost;
            };
            uint64_t most_reserved;
        };
        struct {
            uint64_t allocations;
            uint64_t frees;
            uint64_t hits;
            uint64_t pooled;
            uint64_t retries;
            uint64_t failures;
            uint64_t tensor_failures;
        };
        struct {
            uint64_t growth;
            uint32_t steps;
            enum event_role role;
            enum event_basis basis;
            uint64_t blocks;
            uint64_t cached;
            uint64_t rate;
        };
        struct {
            uint64_t weights;
            uint64_t gradients;
            uint64_t optimizer;
            uint64_t activations;
            uint64_t kv_cache;
            uint64_t other;
        };
        struct {
            const char *verdict;
            const char *why;
            const char *remedy;
            uint64_t needed;
            uint64_t fitting_batch;
            bool unfinished;
        };
        uint64_t address;
        uint64_t age;
        struct {
            const char *path;
            const char *build_id;
            uint64_t modified;
        };
        struct {
            uint32_t frame;
            uint32_t line;
            uint64_t offset;
            const char *file;
            const char *function;
        };
        struct {
            const uint32_t *native;
            const uint32_t *python;
            const char *scope;
        };
    };
    uint64_t spillable;
    uint32_t stack;
    uint32_t module;
    uint32_t stream;
    uint32_t dropped;
    uint32_t status;
    enum event_state state;
    bool in_blocks;
    bool failing;
    bool provisional;
    bool integrated;
    bool no_lines;
    bool captured;
    bool in_capture; /* not logged */
};

enum event_form {
    FORM_NUMBER,       /* uint64_t */
    FORM_SMALL_NUMBER, /* uint32_t */
    FORM_ADDRESS,      /* uint64_t, as a string in hex */
    FORM_FLAG,
    FORM_WORD, /* one of the enums above */
    FORM_TEXT,
    FORM_LIST /* uint32_t *, ending with 0 */
};

enum event_presence {
    FIELD_REQUIRED, /* a line without it is corrupt */
    FIELD_ALWAYS,   /* always written, but readers can do without */
    FIELD_IF_SET
};

struct event_field {
    const char *name;
    size_t name_length;
    size_t offset;
    enum event_form form;
    enum event_presence presence;
    const char *const *words; /* by value, ending with a null after the first */
};

struct event_layout {
    const char *name;
    const struct event_field *fields; /* ends with one that has no name */
};

extern const struct event_layout event_layouts[EVENT_TYPES];

extern const char *const event_kind_words[];
extern const char *const event_cause_words[];
extern const char *const event_direction_words[];
extern const char *const event_host_memory_words[];
extern const char *const event_state_words[];
extern const char *const event_basis_words[];

/* How many copies a `copy` event stands for. */
static inline uint64_t event_copies(const struct event *copy)
{
    return copy->count ? copy->count : 1;
}

static inline bool event_is_of_a_tensor(const struct event *event)
{
    return event->type == EVENT_TENSOR_ALLOC || event->type == EVENT_TENSOR_FREE;
}

/* Of a block, a segment or a tensor. */
static inline bool event_is_allocation(const struct event *event)
{
    return event->type == EVENT_ALLOC || event->type == EVENT_SEGMENT_ALLOC ||
           event->type == EVENT_TENSOR_ALLOC;
}

static inline bool event_is_failure(const struct event *event)
{
    return event->type == EVENT_OOM || event->type == EVENT_TENSOR_OOM;
}

/* Arrays and cuMemCreate memory have a handle in `ptr`. */
static inline bool event_has_address(const struct event *event)
{
    return event->kind != KIND_MAPPED && event->kind != KIND_ARRAY;
}

/* Such a segment has no address, so a picture of the addresses leaves it out. */
static inline bool event_is_of_a_handles_segment(const struct event *event)
{
    return (event->type == EVENT_SEGMENT_ALLOC || event->type == EVENT_SEGMENT_FREE) &&
           !event_has_address(event);
}
