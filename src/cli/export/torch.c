/* A snapshot for PyTorch's memory viewer: each device's history, and its segments at the end. */
#include "base/clock.h"
#include "base/size.h"
#include "cli/common/host.h"
#include "cli/export/exporters.h"
#include "cli/export/pickle.h"
#include "cli/plots/layout.h"

/* For memory that has only a handle. Above any real address, and exact as a JavaScript number. */
#define FIRST_MADE_UP_ADDRESS ((uint64_t)1 << 52)

struct trace_entry {
    uint64_t t;
    uint64_t address; /* of a failure: the bytes that were free */
    uint64_t size;
    uint32_t stack;
    enum event_type type;
    bool is_pooled;
    bool is_tensor_cache;
    bool is_page;     /* of an expandable segment */
    bool is_unplaced; /* a page that was not mapped, as in a try that failed */
};

/* The histories stand one after another in the file, so they are kept until the end. */
static struct torch_snapshot {
    struct torch_device {
        uint64_t capacity;
        struct trace_entry *history;
        size_t entry_count;
        bool has_tensors;
        struct layout at_end;
    } devices[SETTINGS_MAX_DEVICES];
    uint64_t made_up_bytes;
} snapshot;

/* Reading. */

static uint64_t address_of(const struct event *event, struct pairing *pairing)
{
    if (!pairing)
        return event->used ? size_left(snapshot.devices[event->device].capacity, event->used) : 0;
    if (event_has_address(event))
        return event->ptr;
    if (pairing->is_tensor_cache && pairing->address &&
        (event->type == EVENT_MAP || snapshot.devices[event->device].has_tensors))
        return pairing->address;
    if (pairing->note == 0) {
        pairing->note = FIRST_MADE_UP_ADDRESS + snapshot.made_up_bytes;
        snapshot.made_up_bytes += event->size;
    }
    return pairing->note;
}

static void take_event(FILE *out, const struct origin *origin, const struct event *event,
                       struct pairing *pairing)
{
    struct torch_device *device = &snapshot.devices[event->device];
    if (event->type == EVENT_DEVICE)
        device->capacity = event->size;
    device->has_tensors |= event_is_of_a_tensor(event);
    if ((!pairing && !event_is_failure(event)) || event->kind == KIND_PINNED ||
        event_is_of_a_handles_segment(event))
        return;
    const struct module_file *caller = stacks_caller(origin->stacks, event->stack);
    *HOST_APPEND(device->history, device->entry_count) = (struct trace_entry){
        event->t,
        address_of(event, pairing),
        event->size,
        event->stack,
        event->type,
        .is_pooled = pairing && pairing->is_pooled && event_has_address(event),
        .is_tensor_cache =
            pairing ? pairing->is_tensor_cache : caller && caller->is_tensor_allocator,
        .is_page = event->kind == KIND_MAPPED,
        .is_unplaced = event->kind == KIND_MAPPED && !(pairing && pairing->address)};
}

static void take_left_live(const struct event *allocation, struct pairing *pairing)
{
    struct torch_device *device = &snapshot.devices[allocation->device];
    struct event placed = *allocation;
    if (event_is_of_a_handles_segment(allocation))
        return;
    placed.ptr = address_of(allocation, pairing);
    struct pairing seen = *pairing;
    seen.is_tensor_cache &= device->has_tensors;
    if (placed.kind != KIND_PINNED && !(device->has_tensors && placed.type == EVENT_SEGMENT_ALLOC))
        layout_add(&device->at_end, &placed, &seen);
}

/* Writing. */

static void put_number(struct pickle *pickle, const char *name, uint64_t number)
{
    pickle_word(pickle, name);
    pickle_number(pickle, number);
}

static void put_word(struct pickle *pickle, const char *name, const char *word)
{
    pickle_word(pickle, name);
    pickle_word(pickle, word);
}

static void write_frame(struct pickle *pickle, const char *file, uint32_t line,
                        const char *function)
{
    pickle_open_dict(pickle);
    put_word(pickle, "filename", file);
    put_number(pickle, "line", line);
    put_word(pickle, "name", function);
    pickle_close_dict(pickle);
}

static void write_place(struct pickle *pickle, const struct place *place)
{
    const struct symbol *symbol = &place->symbol;
    if (pickle_repeat(pickle, place))
        return;
    write_frame(pickle, symbol->file ? symbol->file : place->module->binary.path, symbol->line,
                symbol->function ? symbol->function : place->label);
    pickle_remember(pickle, place);
}

static void put_frames(struct pickle *pickle, struct stack stack)
{
    const void *key = stack.places ? (const void *)stack.places : stack.caller;
    pickle_word(pickle, "frames");
    if (pickle_repeat(pickle, key))
        return;
    pickle_open_list(pickle);
    pickle_remember(pickle, key);
    for (size_t i = 0; stack.places && i < stack.place_count; i++) {
        write_place(pickle, stack.places[i]);
        pickle_append(pickle);
    }
    if (stack.caller && !stack.places) {
        write_frame(pickle, stack.caller->binary.path, 0, stack.caller->label);
        pickle_append(pickle);
    }
}

static void append_action(struct pickle *pickle, const struct origin *origin, const char *action,
                          const struct trace_entry *entry)
{
    pickle_open_dict(pickle);
    put_word(pickle, "action", action);
    put_number(pickle, strcmp(action, "oom") == 0 ? "device_free" : "addr", entry->address);
    put_number(pickle, "size", entry->size);
    put_number(pickle, "stream", 0);
    put_number(pickle, "time_us", (origin->wall_time + entry->t) / MICROSECOND);
    put_frames(pickle, stacks_find(origin->stacks, entry->stack));
    pickle_close_dict(pickle);
    pickle_append(pickle);
}

static void append_free(struct pickle *pickle, const struct origin *origin,
                        const struct trace_entry *entry)
{
    append_action(pickle, origin, "free_requested", entry);
    append_action(pickle, origin, "free_completed", entry);
}

/* To the viewer, memory that is not pooled is a segment with one block. */
static void append_entry(struct pickle *pickle, const struct origin *origin,
                         const struct trace_entry *entry)
{
    if (entry->type == EVENT_ALLOC && !entry->is_pooled)
        append_action(pickle, origin, "segment_alloc", entry);
    if (entry->type == EVENT_FREE)
        append_free(pickle, origin, entry);
    else if (entry->type <= EVENT_OOM)
        append_action(pickle, origin, event_layouts[entry->type].name, entry);
    if (entry->type == EVENT_FREE && !entry->is_pooled)
        append_action(pickle, origin, "segment_free", entry);
}

/* Then the segments are PyTorch's own, as in its own snapshots, and the pool's are left out. */
static void append_among_tensors(struct pickle *pickle, const struct origin *origin,
                                 struct trace_entry entry)
{
    static const char *const of_cache[EVENT_TYPES][2] = {
        [EVENT_ALLOC] = {"segment_alloc", NULL},
        [EVENT_MAP] = {NULL, "segment_map"},
        [EVENT_FREE] = {"segment_free", "segment_unmap"}};
    entry.is_pooled = false;
    if (entry.type == EVENT_TENSOR_FREE)
        append_free(pickle, origin, &entry);
    else if (entry.type == EVENT_TENSOR_ALLOC || entry.type == EVENT_TENSOR_OOM)
        append_action(pickle, origin, entry.type == EVENT_TENSOR_OOM ? "oom" : "alloc", &entry);
    else if (entry.is_tensor_cache && of_cache[entry.type][entry.is_page] && !entry.is_unplaced)
        append_action(pickle, origin, of_cache[entry.type][entry.is_page], &entry);
    else if (!entry.is_tensor_cache && entry.type != EVENT_SEGMENT_ALLOC &&
             entry.type != EVENT_SEGMENT_FREE)
        append_entry(pickle, origin, &entry);
}

/* A gap where the block is NULL. */
static void append_block(struct pickle *pickle, struct stacks *stacks, uint64_t address,
                         uint64_t size, const struct placed *block)
{
    if (size == 0)
        return;
    pickle_open_dict(pickle);
    put_number(pickle, "address", address);
    put_number(pickle, "size", size);
    put_number(pickle, "requested_size", size);
    put_word(pickle, "state", block ? "active_allocated" : "inactive");
    put_frames(pickle, stacks_find(stacks, block ? block->stack : 0));
    pickle_close_dict(pickle);
    pickle_append(pickle);
}

static void append_segment(struct pickle *pickle, struct stacks *stacks, size_t device,
                           const struct row *row)
{
    const struct placed *segment = row->segment;
    uint64_t at = segment->address;
    uint64_t live = 0;
    pickle_open_dict(pickle);
    pickle_word(pickle, "blocks");
    pickle_open_list(pickle);
    for (const struct placed *block = row->blocks; block < row->blocks + row->block_count;
         block++) {
        append_block(pickle, stacks, at, block->address - at, NULL);
        append_block(pickle, stacks, block->address, block->size, block);
        at = block->address + block->size;
        live += block->size;
    }
    append_block(pickle, stacks, at, segment->address + segment->size - at, NULL);

    put_number(pickle, "device", device);
    put_number(pickle, "address", segment->address);
    put_number(pickle, "total_size", segment->size);
    put_number(pickle, "allocated_size", live);
    put_number(pickle, "active_size", live);
    put_number(pickle, "requested_size", live);
    put_number(pickle, "stream", 0);
    put_word(pickle, "segment_type", segment->size <= 2 * MIB ? "small" : "large");
    put_frames(pickle, (struct stack){0});
    pickle_close_dict(pickle);
    pickle_append(pickle);
}

static void write_snapshot(FILE *out, const struct origin *origin)
{
    size_t count = SETTINGS_MAX_DEVICES;
    while (count > 1 && snapshot.devices[count - 1].entry_count == 0)
        count--;
    struct pickle pickle = pickle_begin(out);
    pickle_open_dict(&pickle);
    pickle_word(&pickle, "device_traces");
    pickle_open_list(&pickle);
    for (const struct torch_device *device = snapshot.devices; device < snapshot.devices + count;
         device++) {
        pickle_open_list(&pickle);
        for (size_t i = 0; i < device->entry_count; i++) {
            if (device->has_tensors)
                append_among_tensors(&pickle, origin, device->history[i]);
            else
                append_entry(&pickle, origin, &device->history[i]);
        }
        pickle_append(&pickle);
    }
    pickle_word(&pickle, "segments");
    pickle_open_list(&pickle);
    for (size_t device = 0; device < count; device++) {
        struct layout *layout = &snapshot.devices[device].at_end;
        layout_arrange(layout, snapshot.devices[device].has_tensors);
        for (size_t i = 0; i < layout->row_count; i++)
            append_segment(&pickle, origin->stacks, device, &layout->rows[i]);
    }
    pickle_close_dict(&pickle);
    pickle_end(&pickle);
}

static bool finish(FILE *out, const struct origin *origin, size_t processes)
{
    if (processes == 1)
        write_snapshot(out, origin);
    else if (processes > 1)
        MESSAGE("%s: a snapshot is of one process, and this file has the logs of %zu",
                origin->file_name, processes);
    for (size_t device = 0; device < SETTINGS_MAX_DEVICES; device++) {
        free(snapshot.devices[device].history);
        layout_clear(&snapshot.devices[device].at_end);
    }
    snapshot = (struct torch_snapshot){0};
    return processes == 1;
}

const struct exporter exporter_torch = {
    "torch",          "", "", .write = take_event, .left_live = take_left_live, .finish = finish,
    .is_binary = true};
