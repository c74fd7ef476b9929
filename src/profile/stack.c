#include "profile/stack.h"

#include <string.h>

#include "base/message.h"
#include "profile/definitions.h"
#include "profile/interpreter.h"
#include "profile/native.h"
#include "profile/python.h"

static atomic_bool wants_whole;

void stack_start(bool whole)
{
    wants_whole = whole;
    if (whole)
        interpreter_look_in_process();
}

uint32_t stack_current(void)
{
    uint32_t frames[2 * (EVENT_MOST_FRAMES + 1)];
    uint32_t *python = frames + EVENT_MOST_FRAMES + 1;
    size_t python_count = wants_whole ? python_frames(python) : 0;
    enum native_reach reach = python_count > 0 ? NATIVE_TO_PYTHON : NATIVE_ALL;
    size_t count = native_frames(wants_whole ? reach : NATIVE_CALLER, frames);
    /* The walk may have come upon an interpreter that was loaded late. */
    if (wants_whole && python_count == 0)
        python_count = python_frames(python);
    if (count + python_count == 0)
        return 0;

    frames[count++] = 0;
    memmove(frames + count, python, python_count * sizeof *frames);
    count += python_count;
    frames[count++] = 0;
    uint32_t stack = definitions_stack(frames, count);
    if (!stack)
        MESSAGE_ONCE("no room for more stacks; some allocations are logged without one");
    return stack;
}
