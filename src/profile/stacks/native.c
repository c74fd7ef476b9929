#include "profile/stacks/native.h"

#include <stdlib.h>
#include <string.h>
#include <unwind.h>

#include "profile/log/queue.h"
#include "profile/stacks/intern.h"
#include "profile/stacks/locate.h"
#include "profile/stacks/python_runtime.h"
#include "profile/stacks/unwind_cache.h"

#ifdef __aarch64__
#define FRAME_POINTER 29 /* the register's number in DWARF */
#else
#define FRAME_POINTER 6
#endif

enum {
    MOST_STEPS = 2 * EVENT_MOST_FRAMES + 64
};

/* A frame's registers, as the unwinder restores them. */
struct registers {
    uintptr_t address;
    const uintptr_t *stack_pointer;
    const uintptr_t *frame_pointer;
};

struct walk {
    bool whole;
    const uintptr_t *innermost; /* frames inside this are the unwinder's */
    struct registers callee;
    const uintptr_t *saved_frame_pointer; /* where the callee's is kept */
    bool is_repeatable;
    uint32_t *frames;
    size_t frame_count;
    const struct module *caller;
    size_t step_count;
    struct step steps[MOST_STEPS];
};

/*
 * A walk can be repeated only if each word is in its slot, which it is not after a signal, nor on
 * Arm without frame pointers. The top bits are ignored, because Arm signs them.
 */
READS_THE_STACK static void add_step(struct walk *walk, const uintptr_t *slot, uintptr_t word,
                                     const uintptr_t *end)
{
    walk->is_repeatable =
        walk->is_repeatable && slot >= walk->innermost && slot < end && (*slot ^ word) << 16 == 0;
    walk->steps[walk->step_count++] = (struct step){slot, walk->is_repeatable ? *slot : 0};
}

/*
 * A frame of no fixed size, as after alloca, can hide an old return address where a cached stack
 * expects one. Such a frame has a frame pointer, so the cached stack checks that first.
 */
#ifdef __aarch64__

static void add_steps(struct walk *walk, struct registers frame)
{
    const uintptr_t *record = walk->callee.frame_pointer;
    add_step(walk, record + 1, frame.address, frame.stack_pointer);
    add_step(walk, record, (uintptr_t)frame.frame_pointer, frame.stack_pointer);
}

#else

READS_THE_STACK static void add_steps(struct walk *walk, struct registers frame)
{
    enum {
        MOST_PUSHED = 6
    };
    const uintptr_t *slot = frame.stack_pointer - 1;
    if (walk->step_count > 0 && walk->callee.frame_pointer == slot - 1)
        add_step(walk, walk->saved_frame_pointer, (uintptr_t)(slot - 1), slot);
    add_step(walk, slot, frame.address, frame.stack_pointer);
    if (!walk->is_repeatable || frame.frame_pointer == walk->callee.frame_pointer)
        return;
    walk->saved_frame_pointer = NULL;
    for (const uintptr_t *pushed = slot - MOST_PUSHED; pushed < slot; pushed++)
        if (*pushed == (uintptr_t)frame.frame_pointer)
            walk->saved_frame_pointer = pushed;
}

#endif

/* False at the end of the walk. */
static bool add_frame(struct walk *walk, uintptr_t call)
{
    const struct module *module = modules_find(call);
    if (!module)
        return false;
    if (module->is_plumbing && walk->frame_count == 0)
        return true;
    if (walk->whole)
        python_runtime_look_in(module);
    bool is_last = !walk->whole || python_runtime_is_in(module);
    if (is_last && walk->frame_count > 0)
        return false;
    uint32_t frame = intern_native_frame(module->id, call - module->bias);
    walk->is_repeatable &= frame != 0;
    if (!frame)
        return false;
    walk->caller = walk->caller ? walk->caller : module;
    walk->frames[walk->frame_count++] = frame;
    return !is_last && walk->frame_count < EVENT_MOST_FRAMES;
}

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *data)
{
    struct walk *walk = data;
    int was_interrupted = 0;
    struct registers frame = {_Unwind_GetIPInfo(context, &was_interrupted),
                              (const uintptr_t *)_Unwind_GetCFA(context),
                              (const uintptr_t *)_Unwind_GetGR(context, FRAME_POINTER)};
    bool more = frame.address != 0;
    if (more && (walk->step_count > 0 || frame.stack_pointer > walk->innermost)) {
        add_steps(walk, frame);
        /* A return address may already belong to the next line, or the next function. */
        more = add_frame(walk, frame.address - !was_interrupted);
    }
    walk->callee = frame;
    return more && walk->step_count + 2 <= MOST_STEPS ? _URC_NO_REASON : _URC_END_OF_STACK;
}

__attribute__((noinline)) size_t native_frames(bool whole, uint32_t *frames,
                                               const struct module **caller)
{
    const uintptr_t *innermost = __builtin_frame_address(0);
    uintptr_t start = (uintptr_t)innermost | whole;
    const struct unwound *known = unwind_cache_find(start);
    *caller = known ? known->caller : NULL;
    if (known) {
        memcpy(frames, known->frames, known->frame_count * sizeof *frames);
        return known->frame_count;
    }

    /* The loader's lock may be held by a thread that waits for the GIL. Only a log takes that risk.
     */
    if (!queue_wants(EVENT_STACK) && locate_takes_lock() && python_runtime_may_hold_gil())
        return 0;

    /* On the heap, because the thread may have little stack. */
    struct walk *walk = malloc(sizeof *walk);
    if (!walk)
        return 0;
    *walk = (struct walk){whole, innermost, .is_repeatable = true, .frames = frames};
    _Unwind_Backtrace(visit, walk);
    size_t count = walk->frame_count;
    if (walk->is_repeatable && count > 0)
        unwind_cache_keep(
            start, &(struct unwound){walk->steps, walk->step_count, frames, count, walk->caller});
    *caller = walk->caller;
    free(walk);
    return count;
}
