#include "base/fork.h"

#include <stdatomic.h>

#include "base/thread.h"

static struct fork_handlers *_Atomic added;

void fork_run_before(void)
{
    KEEP_CALLER_STATE();
    for (const struct fork_handlers *each = added; each; each = each->next)
        if (each->before)
            each->before();
}

void fork_run_in_parent(void)
{
    KEEP_CALLER_STATE();
    for (const struct fork_handlers *each = added; each; each = each->next)
        if (each->in_parent)
            each->in_parent();
}

void fork_run_in_child(bool shares_descriptors)
{
    KEEP_CALLER_STATE();
    for (const struct fork_handlers *each = added; each; each = each->next)
        if (each->in_child)
            each->in_child(shares_descriptors);
}

static void run_in_child_of_fork(void)
{
    fork_run_in_child(false);
}

bool fork_add_handlers(struct fork_handlers *handlers)
{
    handlers->next = added;
    while (!atomic_compare_exchange_weak(&added, &handlers->next, handlers))
        continue;
    return handlers->next ||
           pthread_atfork(fork_run_before, fork_run_in_parent, run_in_child_of_fork) == 0;
}
