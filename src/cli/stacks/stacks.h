/* One process's stacks, by their numbers in its log. Symbols are looked up when first wanted. */
#pragma once

#include "cli/stacks/place.h"
#include "profile/log/event.h"

struct stacks;

/* Where stacks are not whole, each has only the calling library. */
struct stacks *stacks_new(bool are_whole);
void stacks_free(struct stacks *stacks);
bool stacks_are_whole(const struct stacks *stacks);

/* For a `module`, `frame` or `stack` event. What it names but the log lacks is left out. */
void stacks_define(struct stacks *stacks, const struct event *event);

/* Which frameworks' allocations are in use, and not for their caches. At first, none. */
enum stacks_detail {
    SEES_CACHES,
    SEES_PYTORCHS_TENSORS,
    SEES_ALL_ARRAYS
};

void stacks_set_detail(struct stacks *stacks, enum stacks_detail detail);

/* The number of a stack that has only these names, either of which may be NULL. */
uint32_t stacks_make_up(struct stacks *stacks, const char *line, const char *library,
                        bool is_reserved);

/* A printable copy, which lasts as long as the stacks. */
const char *stacks_keep_name(struct stacks *stacks, const char *name);

struct stack {
    const struct module_file *caller;  /* the library that called CUDA, or NULL */
    const struct place *blamed;        /* or NULL */
    const struct place *const *places; /* innermost first */
    size_t place_count;
    const char *scope; /* safe to print, or NULL */
    bool is_reserved;  /* for a framework's cache, and so perhaps not in use */
};

/* All empty for a number that the log has not defined. */
struct stack stacks_find(struct stacks *stacks, uint32_t number);

/* The same one's `caller`, with no look-up of symbols. */
const struct module_file *stacks_caller(const struct stacks *stacks, uint32_t number);

/* Each in turn, from NULL and until NULL. */
const struct module_file *stacks_next_module(const struct stacks *stacks,
                                             const struct module_file *module);

/* What a report calls the holder of memory with that stack. Both are safe to print. */
static inline const char *stack_library(struct stack stack)
{
    return stack.caller ? stack.caller->label : "unknown";
}

static inline const char *stack_line(struct stack stack)
{
    const struct module_file *module = stack.blamed ? stack.blamed->module : NULL;
    /* As in the backward pass, where PyTorch's files are not at hand to name its steps. */
    if (module && module->is_tensor_allocator && !stack.blamed->symbol.function)
        return "PyTorch, with no Python line";
    return stack.blamed ? stack.blamed->label : stack_library(stack);
}
