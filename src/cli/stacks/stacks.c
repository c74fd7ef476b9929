#include "cli/stacks/stacks.h"

#include "base/hash.h"
#include "cli/common/host.h"
#include "profile/verdict/framework.h"

/* Each kind of record begins with this. */
struct record {
    uint64_t number;
    UT_hash_handle hh;
};

struct module_record {
    struct record record;
    struct module_file module;
};

/* Inlining makes several places of one native frame. */
struct frame {
    struct record record;
    struct module_file *module; /* NULL in Python */
    uint64_t offset;
    struct place *places;
    size_t place_count;
};

struct stack_record {
    struct record record;
    struct frame **frames;
    size_t frame_count;
    const struct place **places;
    struct stack stack;
    bool is_made_up;
};

struct kept_name {
    UT_hash_handle hh;
    char *text;
    uint32_t stack; /* of that name, once one has been made up */
    struct place place;
    const struct place *places[1];
    struct module_file module;
};

struct stacks {
    bool are_whole;
    enum stacks_detail detail;
    struct kept_name *names;
    struct record *modules;
    struct record *frames;
    struct record *stacks;
};

static void *find(struct record *table, uint64_t number)
{
    struct record *record;
    HASH_FIND(hh, table, &number, sizeof number, record);
    return record;
}

/* NULL for a number that is taken: other records may already point to the first. */
static void *add(struct record **table, uint64_t number, size_t size)
{
    if (number == 0 || find(*table, number))
        return NULL;
    struct record *record = host_must(calloc(1, size));
    record->number = number;
    HOST_HASH_ADD(*table, number, record);
    return record;
}

/* Definitions. */

static void define_module(struct stacks *stacks, const struct event *event)
{
    struct module_record *record = add(&stacks->modules, event->module, sizeof *record);
    if (!record)
        return;
    record->module.binary = (struct binary){host_copy(event->path), host_copy(event->build_id),
                                            event->size, event->modified};
    place_describe_module(&record->module);
}

static void add_place(struct frame *frame, struct symbol symbol)
{
    struct place *place = HOST_APPEND(frame->places, frame->place_count);
    *place = (struct place){symbol, frame->module, .offset = frame->offset};
    place_describe(place);
}

static void define_frame(struct stacks *stacks, const struct event *event)
{
    struct module_record *record = find(stacks->modules, event->module);
    struct frame *frame =
        record || event->file ? add(&stacks->frames, event->frame, sizeof *frame) : NULL;
    if (frame && record) {
        frame->module = &record->module;
        frame->offset = event->offset;
    } else if (frame) {
        add_place(frame,
                  (struct symbol){host_copy(event->function), host_copy(event->file), event->line});
    }
}

static void add_frames(struct stacks *stacks, struct stack_record *record, const uint32_t *numbers)
{
    for (; numbers && *numbers; numbers++) {
        struct frame *frame = find(stacks->frames, *numbers);
        if (frame)
            *HOST_APPEND(record->frames, record->frame_count) = frame;
    }
}

static void define_stack(struct stacks *stacks, const struct event *event)
{
    struct stack_record *record = add(&stacks->stacks, event->stack, sizeof *record);
    if (!record)
        return;
    add_frames(stacks, record, event->native);
    add_frames(stacks, record, event->python);
    record->stack.caller = record->frames ? record->frames[0]->module : NULL;
    record->stack.scope = event->scope && *event->scope ? host_printable(event->scope) : NULL;
}

void stacks_define(struct stacks *stacks, const struct event *event)
{
    if (event->type == EVENT_MODULE)
        define_module(stacks, event);
    else if (event->type == EVENT_FRAME)
        define_frame(stacks, event);
    else
        define_stack(stacks, event);
}

/* Names. */

static void name_frame(struct frame *frame)
{
    struct module_file *module = frame->module;
    struct symbol found[SYMBOLS_MOST_INLINED + 1] = {0};
    if (!module->was_sought)
        module->symbols = symbols_open(&module->binary);
    module->was_sought = true;
    size_t count = module->symbols ? symbols_at(module->symbols, frame->offset, found) : 1;
    for (size_t i = 0; i < count; i++)
        add_place(frame, found[i]);
}

static void name_stack(struct stack_record *record)
{
    size_t count = 0;
    for (size_t i = 0; i < record->frame_count; i++) {
        struct frame *frame = record->frames[i];
        if (!frame->places)
            name_frame(frame);
        for (size_t j = 0; j < frame->place_count; j++)
            *HOST_APPEND(record->places, count) = &frame->places[j];
    }
    size_t first = place_count_in_runtime(record->places, count);
    record->stack.places = record->places + first;
    record->stack.place_count = count - first;
    record->stack.blamed = place_to_blame(record->stack.places, record->stack.place_count);
}

struct stack stacks_find(struct stacks *stacks, uint32_t number)
{
    struct stack_record *record = find(stacks->stacks, number);
    if (!record)
        return (struct stack){0};
    if (record->is_made_up)
        return record->stack;
    if (stacks->are_whole && record->frames && !record->places)
        name_stack(record);
    const struct module_file *caller = record->stack.caller;
    record->stack.is_reserved =
        caller && caller->framework &&
        stacks->detail < (caller->is_tensor_allocator ? SEES_PYTORCHS_TENSORS : SEES_ALL_ARRAYS);
    return record->stack;
}

void stacks_set_detail(struct stacks *stacks, enum stacks_detail detail)
{
    stacks->detail = detail > stacks->detail ? detail : stacks->detail;
}

static struct kept_name *keep(struct stacks *stacks, const char *name)
{
    OWNED char *text = host_printable(name);
    size_t length = strlen(text);
    unsigned hash = hash_bytes(text, length);
    struct kept_name *kept;
    HASH_FIND_BYHASHVALUE(hh, stacks->names, text, length, hash, kept);
    if (kept)
        return kept;
    kept = HOST_NEW(struct kept_name);
    kept->text = host_copy(text);
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, stacks->names, kept->text, length, hash, kept);
    host_require(HASH_WAS_ADDED(kept));
    return kept;
}

const char *stacks_keep_name(struct stacks *stacks, const char *name)
{
    return keep(stacks, name)->text;
}

uint32_t stacks_make_up(struct stacks *stacks, const char *line, const char *library,
                        bool is_reserved)
{
    OWNED char *key = host_format("%d %zu %s %s", is_reserved, line ? strlen(line) : 0,
                                  line ? line : "", library ? library : "");
    struct kept_name *kept = keep(stacks, key);
    if (kept->stack || (!line && !library))
        return kept->stack;
    struct stack_record *record = NULL;
    for (kept->stack = UINT32_MAX - HASH_COUNT(stacks->stacks);
         !(record = add(&stacks->stacks, kept->stack, sizeof *record));)
        kept->stack--;
    record->is_made_up = true;
    record->stack.is_reserved = is_reserved;
    if (library) {
        char *label = keep(stacks, library)->text;
        bool is_pytorch = framework_named(label) == FRAMEWORK_PYTORCH;
        kept->module = (struct module_file){{.path = label},
                                            label,
                                            is_reserved || is_pytorch ? label : NULL,
                                            .is_tensor_allocator = is_pytorch};
        record->stack.caller = &kept->module;
    }
    if (line) {
        kept->place.label = keep(stacks, line)->text;
        record->stack.blamed = kept->places[0] = &kept->place;
        record->stack.places = kept->places;
        record->stack.place_count = 1;
        stacks->are_whole = true;
    }
    return kept->stack;
}

const struct module_file *stacks_caller(const struct stacks *stacks, uint32_t number)
{
    const struct stack_record *record = find(stacks->stacks, number);
    return record ? record->stack.caller : NULL;
}

const struct module_file *stacks_next_module(const struct stacks *stacks,
                                             const struct module_file *module)
{
    const struct record *next = stacks->modules;
    if (module)
        next =
            ((const struct record *)((const char *)module - offsetof(struct module_record, module)))
                ->hh.next;
    return next ? &((const struct module_record *)next)->module : NULL;
}

/* Lifetime. */

struct stacks *stacks_new(bool are_whole)
{
    struct stacks *stacks = HOST_NEW(struct stacks);
    stacks->are_whole = are_whole;
    return stacks;
}

bool stacks_are_whole(const struct stacks *stacks)
{
    return stacks->are_whole;
}

void stacks_free(struct stacks *stacks)
{
    struct record *record;
    HASH_DRAIN (stacks->modules, record) {
        struct module_file *module = &((struct module_record *)record)->module;
        free(module->binary.path);
        free(module->binary.build_id);
        free(module->label);
    }
    HASH_DRAIN (stacks->frames, record) {
        struct frame *frame = (struct frame *)record;
        for (size_t i = 0; i < frame->place_count; i++) {
            free(frame->places[i].symbol.function);
            free(frame->places[i].symbol.file);
            free(frame->places[i].label);
        }
        free(frame->places);
    }
    HASH_DRAIN (stacks->stacks, record) {
        free((void *)((struct stack_record *)record)->frames);
        free((void *)((struct stack_record *)record)->places);
        free((void *)((struct stack_record *)record)->stack.scope);
    }
    struct kept_name *name;
    HASH_DRAIN (stacks->names, name)
        free(name->text);
    free(stacks);
}
