#include "cli/analysis/caching.h"

#include "pool/segment.h"
#include "profile/verdict/framework.h"

struct framework_use {
    const char *largest; /* or NULL */
    uint64_t bytes;
    bool has_cache_off;
};

static struct framework_use use_of(const struct account *account)
{
    const struct holdings *allocated = &account->holders.allocated;
    struct framework_use use = {0};
    bool has_odd_sizes = false;
    bool has_jax = false;
    for (size_t i = 0; i < allocated->count; i++) {
        const struct module_file *caller = stacks_caller(account->stacks, allocated->of[i].stack);
        if (!caller || !caller->framework ||
            (caller->is_tensor_allocator && tensors_are_seen(&account->tensors)))
            continue;
        use.largest = use.largest ? use.largest : caller->framework;
        use.bytes += allocated->of[i].blocks.bytes;
        has_odd_sizes |= allocated->of[i].blocks.bytes % DRIVER_PAGE != 0;
        has_jax |= framework_named(caller->framework) == FRAMEWORK_JAX;
    }
    /* A cache seldom frees; PyTorch's does in empty_cache(), but asks only for whole pages. So does
     * JAX, even without a cache. */
    use.has_cache_off = (has_odd_sizes || has_jax) && account->frees > account->allocations / 2;
    return use;
}

const char *caching_hidden_framework(const struct account *account)
{
    struct framework_use use = use_of(account);
    uint64_t whole = account->tensors.has_each ? 0 : account->holders.allocated.all.bytes;
    return use.has_cache_off || use.bytes < whole / 10 ? NULL : use.largest;
}

const char *caching_framework(const struct account *account)
{
    const char *hidden = caching_hidden_framework(account);
    bool is_pytorchs =
        tensors_are_seen(&account->tensors) && !tensors_are_blocks(&account->tensors);
    return hidden || !is_pytorchs ? hidden : framework_name(FRAMEWORK_PYTORCH);
}

enum stacks_detail caching_detail(const struct account *account)
{
    if (!account->is_pinned && use_of(account).has_cache_off &&
        !tensors_are_blocks(&account->tensors))
        return SEES_ALL_ARRAYS;
    return account->tensors.has_each || tensors_are_blocks(&account->tensors)
               ? SEES_PYTORCHS_TENSORS
               : SEES_CACHES;
}
