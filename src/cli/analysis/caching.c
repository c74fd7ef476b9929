#include "cli/analysis/caching.h"

#include "pool/segment.h"

const char *caching_framework(const struct account *account, const struct stacks *stacks)
{
    const struct holdings *allocated = &account->holders.allocated;
    const char *largest = NULL;
    uint64_t bytes = 0;
    bool has_odd_sizes = false;
    for (size_t i = 0; i < allocated->count; i++) {
        const struct module_file *caller = stacks_caller(stacks, allocated->of[i].stack);
        if (!caller || !caller->framework)
            continue;
        largest = largest ? largest : caller->framework;
        bytes += allocated->of[i].blocks.bytes;
        has_odd_sizes |= allocated->of[i].blocks.bytes % DRIVER_PAGE != 0;
    }
    /* A cache seldom frees; PyTorch's does in empty_cache(), but asks only for whole pages. */
    bool is_off = has_odd_sizes && account->frees > account->allocations / 2;
    return is_off || bytes < allocated->all.bytes / 10 ? NULL : largest;
}
