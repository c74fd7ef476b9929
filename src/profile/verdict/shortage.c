#include "profile/verdict/shortage.h"

#include "base/text.h"
#include "pool/segment.h"

uint64_t shortage_card_free(const struct shortage *shortage)
{
    return shortage->oom.used ? size_left(shortage->capacity, shortage->oom.used) : 0;
}

/* What the process could still have taken. */
static uint64_t available_to(const struct shortage *shortage)
{
    const struct event *oom = &shortage->oom;
    uint64_t under_limit =
        size_left(shortage->policy.limit, size_left(oom->held, oom->spilled) + oom->retained);
    if (oom->used)
        return size_min(under_limit, shortage_card_free(shortage));
    return oom->cause == CAUSE_LIMIT ? under_limit : 0;
}

uint64_t shortage_lacking(const struct shortage *shortage)
{
    uint64_t pages = size_round_up(shortage->oom.size, DRIVER_PAGE);
    return size_max(size_left(pages, available_to(shortage)), 1);
}

uint64_t shortage_library_bytes(const struct shortage *shortage, const char *name)
{
    const struct holder_rows *rows = &shortage->snapshot.rows[ROLE_LIBRARY];
    uint64_t bytes = 0;
    for (const struct holder_row *row = rows->of; row < rows->of + rows->count; row++)
        bytes += text_starts_with_any(row->name, ANY_OF(name)) ? row->bytes : 0;
    return bytes;
}

uint64_t shortage_room(const struct shortage *shortage)
{
    struct tensor_totals tensors = shortage->snapshot.tensors;
    enum framework asker = shortage_asker(shortage);
    uint64_t own = framework_table[asker].hides_cache
                       ? shortage_library_bytes(shortage, framework_name(asker))
                       : size_left(tensors.reserved, tensors.in_graphs);
    return own + available_to(shortage);
}
