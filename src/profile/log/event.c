#include "profile/log/event.h"

const char *const event_kind_words[] = {"",        "device", "pinned", "async",
                                        "managed", "mapped", "array",  NULL};
const char *const event_cause_words[] = {"", "card", "limit", "host", "framework", NULL};
const char *const event_direction_words[] = {
    "", "host_to_device", "device_to_host", "device_to_device", "host_to_host", "peer", NULL};
const char *const event_host_memory_words[] = {"", "pageable", "pinned", "managed", NULL};
const char *const event_state_words[] = {"",       "on",    "off",         "absent",
                                         "failed", "taken", "handed_over", NULL};
const char *const event_basis_words[] = {"", "sampled", "reserved", "preallocated", NULL};
static const char *const event_role_words[] = {
    "", "line", "inner_line", "library", "asking_line", "asking_library", "process", NULL};
static const char *const event_source_words[] = {"",         "pool",  "driver",      "cupti",
                                                 "teardown", "spill", "stream_pool", NULL};
static const char *const event_step_words[] = {"",           "smaller",    "cache",
                                               "neighbours", "frameworks", NULL};

#define FIELD(member, form, presence, words) \
    {#member, sizeof #member - 1, offsetof(struct event, member), form, FIELD_##presence, words}

#define FORM_OF(member)                   \
    _Generic(((struct event *)0)->member, \
        uint64_t: FORM_NUMBER,            \
        uint32_t: FORM_SMALL_NUMBER,      \
        bool: FORM_FLAG,                  \
        const char *: FORM_TEXT,          \
        const uint32_t *: FORM_LIST)

#define VALUE(member, presence) FIELD(member, FORM_OF(member), presence, NULL)
#define WORD(member) FIELD(member, FORM_WORD, IF_SET, event_##member##_words)

#define DEVICE VALUE(device, REQUIRED)
#define EXTENT DEVICE, FIELD(ptr, FORM_ADDRESS, REQUIRED, NULL), VALUE(size, REQUIRED)
#define RANGE EXTENT, WORD(kind)
#define CALL VALUE(thread, ALWAYS), VALUE(api, IF_SET), VALUE(duration, IF_SET)
#define SEGMENT RANGE, VALUE(thread, ALWAYS), VALUE(duration, IF_SET)

#define FAILURE                                                                             \
    DEVICE, VALUE(size, REQUIRED), WORD(kind), WORD(cause), VALUE(live, ALWAYS),            \
        VALUE(held, ALWAYS), VALUE(stranded, ALWAYS), VALUE(avoidable, ALWAYS),             \
        VALUE(in_initial, ALWAYS), VALUE(retained, IF_SET), VALUE(spilled, IF_SET),         \
        VALUE(used, IF_SET), VALUE(page_cache, IF_SET), VALUE(integrated, IF_SET),          \
        VALUE(no_lines, IF_SET), VALUE(captured, IF_SET), VALUE(provisional, IF_SET), CALL, \
        VALUE(spillable, IF_SET), VALUE(stack, IF_SET)

#define LAYOUT(name, ...)                          \
    {                                              \
        name, (const struct event_field[])         \
        {                                          \
            VALUE(t, REQUIRED), ##__VA_ARGS__, {0} \
        }                                          \
    }

const struct event_layout event_layouts[EVENT_TYPES] = {
    [EVENT_START] = LAYOUT("start"),
    [EVENT_DEVICE] =
        LAYOUT("device", DEVICE, VALUE(name, IF_SET), VALUE(uuid, IF_SET), VALUE(size, ALWAYS)),
    [EVENT_ALLOC] = LAYOUT("alloc", RANGE, VALUE(actual, ALWAYS), VALUE(reused, ALWAYS),
                           WORD(source), CALL, VALUE(stack, IF_SET)),
    [EVENT_FREE] = LAYOUT("free", RANGE, WORD(source), CALL),
    [EVENT_SEGMENT_ALLOC] = LAYOUT("segment_alloc", SEGMENT),
    [EVENT_SEGMENT_FREE] = LAYOUT("segment_free", SEGMENT),
    [EVENT_RETRY] = LAYOUT("retry", DEVICE, VALUE(size, IF_SET), WORD(kind), WORD(cause),
                           WORD(step), VALUE(thread, ALWAYS)),
    [EVENT_OOM] = LAYOUT("oom", FAILURE),
    [EVENT_COPY] = LAYOUT("copy", VALUE(device, ALWAYS), VALUE(size, REQUIRED), WORD(direction),
                          WORD(host_memory), VALUE(stream, ALWAYS), VALUE(duration, IF_SET),
                          VALUE(count, IF_SET), VALUE(staged, IF_SET)),
    [EVENT_CARD] = LAYOUT("card", DEVICE, VALUE(used, REQUIRED), VALUE(seen, REQUIRED)),
    [EVENT_CUPTI] = LAYOUT("cupti", WORD(state), VALUE(dropped, IF_SET)),
    [EVENT_END] = LAYOUT("end", VALUE(status, ALWAYS)),
    [EVENT_MODULE] = LAYOUT("module", VALUE(module, REQUIRED), VALUE(path, REQUIRED),
                            VALUE(build_id, IF_SET), VALUE(size, ALWAYS), VALUE(modified, ALWAYS)),
    [EVENT_FRAME] = LAYOUT("frame", VALUE(frame, REQUIRED), VALUE(module, IF_SET),
                           FIELD(offset, FORM_ADDRESS, IF_SET, NULL), VALUE(file, IF_SET),
                           VALUE(function, IF_SET), VALUE(line, IF_SET)),
    [EVENT_STACK] = LAYOUT("stack", VALUE(stack, REQUIRED), VALUE(native, ALWAYS),
                           VALUE(python, IF_SET), VALUE(scope, IF_SET)),
    [EVENT_TENSOR_ALLOC] =
        LAYOUT("tensor_alloc", EXTENT, VALUE(thread, ALWAYS), VALUE(stack, IF_SET)),
    [EVENT_TENSOR_FREE] = LAYOUT("tensor_free", EXTENT),
    [EVENT_TENSOR_OOM] = LAYOUT("tensor_oom", FAILURE),
    [EVENT_TENSORS] =
        LAYOUT("tensors", DEVICE, VALUE(allocated, REQUIRED), VALUE(reserved, REQUIRED),
               VALUE(most, ALWAYS), VALUE(most_reserved, ALWAYS), VALUE(count, ALWAYS),
               VALUE(size, ALWAYS), VALUE(idle, IF_SET), VALUE(in_graphs, IF_SET),
               VALUE(swings, IF_SET), VALUE(in_blocks, IF_SET)),
    [EVENT_HOLDER] =
        LAYOUT("holder", DEVICE, WORD(role), VALUE(name, REQUIRED), VALUE(size, IF_SET),
               WORD(basis), VALUE(growth, IF_SET), VALUE(steps, IF_SET), VALUE(cached, IF_SET)),
    [EVENT_PEAK] = LAYOUT("peak", DEVICE, VALUE(size, REQUIRED), VALUE(age, ALWAYS)),
    [EVENT_SITE] = LAYOUT("site", DEVICE, VALUE(name, IF_SET), VALUE(library, IF_SET),
                          VALUE(size, REQUIRED), VALUE(blocks, ALWAYS), WORD(basis),
                          VALUE(growth, IF_SET), VALUE(steps, IF_SET), VALUE(rate, IF_SET)),
    [EVENT_LEVELS] =
        LAYOUT("levels", DEVICE, WORD(kind), VALUE(live, REQUIRED), VALUE(held, REQUIRED),
               VALUE(most_live, ALWAYS), VALUE(peak_live, ALWAYS), VALUE(peak_held, ALWAYS),
               VALUE(retained, IF_SET), VALUE(used, IF_SET)),
    [EVENT_COUNTS] =
        LAYOUT("counts", DEVICE, WORD(kind), VALUE(allocations, ALWAYS), VALUE(frees, ALWAYS),
               VALUE(hits, ALWAYS), VALUE(pooled, ALWAYS), VALUE(retries, ALWAYS),
               VALUE(failures, ALWAYS), VALUE(tensor_failures, IF_SET), VALUE(failing, IF_SET)),
    [EVENT_STATUS] = LAYOUT("status", VALUE(name, IF_SET)),
    [EVENT_SPILL] = LAYOUT("spill", DEVICE, VALUE(size, REQUIRED), VALUE(reserved, ALWAYS),
                           VALUE(most, ALWAYS), VALUE(count, ALWAYS), VALUE(duration, ALWAYS),
                           VALUE(unbacked, IF_SET), VALUE(moved, IF_SET), VALUE(cost, IF_SET)),
    [EVENT_EXPORT] = LAYOUT("export", EXTENT),
    [EVENT_ROLES] = LAYOUT("roles", DEVICE, VALUE(weights, ALWAYS), VALUE(gradients, ALWAYS),
                           VALUE(optimizer, ALWAYS), VALUE(activations, ALWAYS),
                           VALUE(kv_cache, ALWAYS), VALUE(other, ALWAYS)),
    [EVENT_FINDING] =
        LAYOUT("finding", DEVICE, VALUE(verdict, IF_SET), VALUE(why, IF_SET), VALUE(remedy, IF_SET),
               VALUE(needed, IF_SET), VALUE(fitting_batch, IF_SET), VALUE(unfinished, IF_SET)),
    [EVENT_MAP] = LAYOUT("map", EXTENT, FIELD(address, FORM_ADDRESS, REQUIRED, NULL)),
};
