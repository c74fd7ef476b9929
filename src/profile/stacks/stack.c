#include "profile/stacks/stack.h"

#include <string.h>

#include "base/lock.h"
#include "base/message.h"
#include "profile/stacks/intern.h"
#include "profile/stacks/native.h"
#include "profile/stacks/python.h"
#include "profile/stacks/python_runtime.h"
#include "profile/stacks/scope.h"

static atomic_bool wants_whole;

void stack_start(bool whole)
{
    wants_whole = whole;
    if (whole)
        python_runtime_look_in_process(true);
}

uint32_t stack_current(const struct module **caller)
{
    uint32_t frames[2 * (EVENT_MOST_FRAMES + 1) + (SCOPE_LONGEST_PATH + 1) / 4];
    ASSERT_MAY_BLOCK();
    /* These first, since their walk may come upon an interpreter that was loaded late. */
    size_t count =
        native_frames(wants_whole, frames, caller ? caller : &(const struct module *){NULL});
    frames[count++] = 0;
    count += wants_whole ? python_frames(frames + count) : 0;
    frames[count++] = 0;
    if (count == 2 && !*scope_path())
        return 0;
    const char *end = stpcpy((char *)(frames + count), scope_path()) + 1;
    uint32_t stack = intern_stack(frames, (size_t)(end - (char *)frames));
    if (!stack)
        MESSAGE_ONCE("no room for more stacks; some allocations are logged without one");
    return stack;
}
