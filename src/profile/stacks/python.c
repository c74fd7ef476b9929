#include "profile/stacks/python.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/lock.h"
#include "base/size.h"
#include "profile/stacks/intern.h"

#define MOST_BYTES (64 * MIB)

enum {
    LONGEST_NAME = 1024
};

/* What a frame is named by, as it stands in a code object now. */
struct source {
    struct python_string file;
    struct python_string name;
    struct span line_table;
    int first_line;
    size_t index; /* of the instruction */
};

/* An instruction seen before. Code objects die and others get their place, hence the copy. */
struct cached_frame {
    struct met_key {
        uint64_t mix; /* first, as the hash function wants */
        const void *code;
    } key;
    UT_hash_handle hh;
    struct named_frame frame;
    int first_line;
    size_t length;
    char copy[]; /* of the file, the name and the line table */
};

static struct lock lock = LOCK_INITIALIZER(LOCK_PYTHON_FRAMES);
static struct cached_frame *instructions;
static size_t bytes_kept;

static struct source source_of(const struct interpreter_layout *layout, const void *code,
                               size_t index)
{
    return (struct source){python_string(layout, MEMBER(void *, code, layout->code.file)),
                           python_string(layout, MEMBER(void *, code, layout->code.name)),
                           python_bytes(layout, MEMBER(void *, code, layout->code.line_table)),
                           MEMBER(int, code, layout->code.first_line), index};
}

static size_t length_of(const struct source *source)
{
    return source->file.bytes.length + source->name.bytes.length + source->line_table.length;
}

/* Moves `copy` past the part either way. */
static bool skip_and_match(const char **copy, struct span part)
{
    *copy += part.length;
    return memcmp(*copy - part.length, part.start, part.length) == 0;
}

static bool is_still(const struct cached_frame *cached, const struct source *source)
{
    const char *copy = cached->copy;
    return cached->first_line == source->first_line && cached->length == length_of(source) &&
           skip_and_match(&copy, source->file.bytes) && skip_and_match(&copy, source->name.bytes) &&
           skip_and_match(&copy, source->line_table);
}

static struct named_frame define(const struct interpreter_layout *layout,
                                 const struct source *source)
{
    /* Under the lock, and static because the thread may have little stack. */
    static char file_buffer[4 * LONGEST_NAME];
    static char name_buffer[LONGEST_NAME];
    struct text file = TEXT_IN(file_buffer);
    struct text name = TEXT_IN(name_buffer);
    python_add_string(&file, source->file);
    python_add_string(&name, source->name);
    return intern_python_frame(
        text_end(&file), text_end(&name),
        python_line(layout, source->line_table, source->first_line, source->index));
}

static void forget(struct cached_frame *cached)
{
    HASH_DELETE(hh, instructions, cached);
    bytes_kept -= sizeof *cached + cached->length;
    free(cached);
}

static void remember(struct met_key key, const struct source *source, struct named_frame frame)
{
    size_t size = sizeof(struct cached_frame) + length_of(source);
    while (instructions && bytes_kept + size > MOST_BYTES)
        forget(instructions);
    struct cached_frame *cached = malloc(size);
    if (!cached)
        return;
    *cached = (struct cached_frame){key, .frame = frame, .first_line = source->first_line,
                                    .length = length_of(source)};
    char *end = mempcpy(cached->copy, source->file.bytes.start, source->file.bytes.length);
    end = mempcpy(end, source->name.bytes.start, source->name.bytes.length);
    memcpy(end, source->line_table.start, source->line_table.length);
    HASH_ADD(hh, instructions, key, sizeof key, cached);
    if (!HASH_WAS_ADDED(cached)) {
        free(cached);
        return;
    }
    hash_grow_by_count(cached->hh.tbl);
    bytes_kept += size;
}

struct named_frame python_walk_name(const struct python_walk *walk, struct python_frame frame)
{
    const struct interpreter_layout *layout = walk->python->layout;
    struct source source = source_of(layout, frame.code, frame.index);
    struct met_key key = {(uintptr_t)frame.code + (frame.index << 24), frame.code};
    struct cached_frame *cached;
    HASH_FIND(hh, instructions, &key, sizeof key, cached);
    if (cached && is_still(cached, &source))
        return cached->frame;
    if (cached)
        forget(cached);
    struct named_frame named = define(layout, &source);
    if (named.id)
        remember(key, &source, named);
    return named;
}

static ptrdiff_t index_of(const struct interpreter *python, const void *frame, const char *code)
{
    const struct interpreter_layout *layout = python->layout;
    if (layout->minor == 10)
        return MEMBER(int, frame, layout->frame.instruction);
    if (layout->minor == 11)
        return (MEMBER(char *, frame, layout->frame.instruction) - (code + layout->code.bytecode)) /
               2;
    return python->byte_index_of(frame) / 2;
}

static int owner_of(const struct interpreter_layout *layout, const void *frame)
{
    return layout->minor > 10 ? MEMBER(uint8_t, frame, layout->frame.owner) : 0;
}

/* NULL for the interpreter's own frames. From 3.13 it can also be None, which is a static object.
 */
static const char *code_of(const struct interpreter_layout *layout, const void *frame)
{
    enum {
        FIRST_OWNED_BY_INTERPRETER = 3,
        TAGS = 3
    };
    if (owner_of(layout, frame) >= FIRST_OWNED_BY_INTERPRETER)
        return NULL;
    return (const char *)(MEMBER(uintptr_t, frame, layout->frame.code) & ~(uintptr_t)TAGS);
}

/* False for those that a traceback leaves out: the interpreter's own, and those not yet begun. */
static bool read_frame(const struct interpreter *python, const void *frame,
                       struct python_frame *found)
{
    enum {
        OWNED_BY_GENERATOR = 1
    };
    const struct interpreter_layout *layout = python->layout;
    const char *code = code_of(layout, frame);
    if (!code || MEMBER(void *, code, layout->object_header - sizeof(void *)) != python->code_type)
        return false;
    bool has_prelude = layout->minor > 10 && owner_of(layout, frame) != OWNED_BY_GENERATOR;
    ptrdiff_t index = index_of(python, frame, code);
    *found = (struct python_frame){code, (size_t)index};
    return index >= (has_prelude ? MEMBER(int, code, layout->code.first_traceable) : 0);
}

bool python_walk_begin(struct python_walk *walk)
{
    const void *state;
    if (!(walk->python = python_runtime_enter(&state)))
        return false;
    const struct interpreter_layout *layout = walk->python->layout;
    walk->next = MEMBER(void *, state, layout->thread.frame);
    if (walk->next && layout->thread.has_cframe)
        walk->next = MEMBER(void *, walk->next, layout->thread.frame_in_cframe);
    lock_take(&lock);
    return true;
}

bool python_walk_next(struct python_walk *walk, struct python_frame *frame)
{
    while (walk->next) {
        const void *at = walk->next;
        walk->next = MEMBER(void *, at, walk->python->layout->frame.previous);
        if (read_frame(walk->python, at, frame))
            return true;
    }
    return false;
}

/* Code objects die and others get their place, but CPython gives each a new version, or else 0. */
uint64_t python_walk_signature(const struct python_walk *walk)
{
    const struct interpreter_layout *layout = walk->python->layout;
    uint64_t signature = 1;
    if (!layout->code.version)
        return 0;
    for (const void *at = walk->next; at; at = MEMBER(void *, at, layout->frame.previous)) {
        const char *code = code_of(layout, at);
        if (!code)
            continue;
        uint64_t version = MEMBER(uint32_t, code, layout->code.version);
        if (!version)
            return 0;
        signature =
            hash_mix(signature ^ MEMBER(uintptr_t, at, layout->frame.instruction)) + version;
    }
    return hash_mix(signature);
}

void python_walk_end(void)
{
    lock_release(&lock);
    python_runtime_leave();
}

size_t python_frames(uint32_t *frames)
{
    struct python_walk walk;
    size_t count = 0;
    if (!python_walk_begin(&walk))
        return 0;
    for (struct python_frame frame; count < EVENT_MOST_FRAMES && python_walk_next(&walk, &frame);) {
        frames[count] = python_walk_name(&walk, frame).id;
        count += frames[count] != 0;
    }
    python_walk_end();
    return count;
}
