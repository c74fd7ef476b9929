#include "cli/analysis/shortage.h"

#include "cli/analysis/holders.h"
#include "cli/analysis/process.h"
#include "cli/common/host.h"
#include "pool/policy.h"
#include "pool/segment.h"
#include "profile/verdict/framework.h"

struct policy shortage_policy_of(const struct account *account)
{
    static struct settings settings;
    origin_settings(account->process->origin, &settings);
    uint64_t capacity = account->capacity ? account->capacity : SIZE_UNLIMITED / 2;
    return policy_for_device(&settings, (int)account->device, capacity);
}

/* The log does not have JAX's settings, but by default it takes three quarters. */
static bool is_preallocated(const struct holder_row *row, uint64_t total)
{
    return row->basis == BASIS_RESERVED && framework_named(row->name) == FRAMEWORK_JAX &&
           row->bytes >= total / 10 * 7;
}

/* `total` is what the process could have had. */
static void add_ranking(struct snapshot *snapshot, enum event_role role,
                        const struct holdings *holdings, struct stacks *stacks, uint64_t total)
{
    struct ranking ranking =
        holdings_rank(holdings, stacks, role == ROLE_LINE ? LINES_BY_BYTES : LIBRARIES_BY_BYTES);
    for (size_t i = 0; i < ranking.count; i++) {
        struct holder_row row = ranking.rows[i].holder;
        struct stack stack = stacks_find(stacks, ranking.rows[i].stack);
        row.basis = is_preallocated(&row, total) ? BASIS_PREALLOCATED : row.basis;
        if (stack.caller || (role == ROLE_LINE && stack.blamed))
            snapshot_add(snapshot, role, row);
    }
    free(ranking.rows);
}

void shortage_add_lines(struct snapshot *snapshot, const struct account *account,
                        const struct holdings *holdings)
{
    if (stacks_are_whole(account->stacks))
        add_ranking(snapshot, ROLE_LINE, holdings, account->stacks, SIZE_UNLIMITED);
}

/* The library names holders itself only in a Python program. The stacks tell for any other. */
static void name_from_stacks(struct shortage *shortage, const struct account *account)
{
    const struct moment *moment = holders_at_last_open(&account->holders, &account->failures);
    struct snapshot *snapshot = &shortage->snapshot;
    struct stack stack = stacks_find(account->stacks, shortage->oom.stack);
    bool has_rows = snapshot->rows[ROLE_LIBRARY].count > 0 || snapshot->tensors.are_seen;
    if (stack.blamed)
        snapshot_add(snapshot, ROLE_ASKING_LINE, (struct holder_row){.name = stack_line(stack)});
    if (stack.caller)
        snapshot_add(snapshot, ROLE_ASKING_LIBRARY,
                     (struct holder_row){.name = stack_library(stack)});
    if (!moment)
        return;
    struct holdings holdings = holders_at(&account->holders, moment);
    if (!has_rows)
        add_ranking(snapshot, ROLE_LIBRARY, &holdings, account->stacks,
                    size_min(shortage->policy.limit, shortage->capacity));
    if (snapshot->rows[ROLE_LINE].count == 0)
        shortage_add_lines(snapshot, account, &holdings);
    free(holdings.of);
}

/*
 * An older log does not tell the pool's stranding from the driver's rounding, which is under a page
 * for each block. Any of it may have been in the initial segment.
 */
static void estimate_stranding(struct shortage *shortage, uint64_t live_blocks)
{
    struct event *oom = &shortage->oom;
    oom->avoidable = size_left(oom->stranded, live_blocks * DRIVER_PAGE);
    oom->in_initial = oom->stranded;
    shortage->stranding_is_estimated = true;
}

struct shortage shortage_of(const struct account *account)
{
    const struct failure *last = &account->failures.open[account->failures.open_count - 1];
    struct shortage shortage = {
        last->oom,        account->capacity,          shortage_policy_of(account),
        last->page_tails, .snapshot = last->snapshot, last->inspection};
    if (last->oom.avoidable == EVENT_NOT_KNOWN)
        estimate_stranding(&shortage, last->live_blocks);
    name_from_stacks(&shortage, account);
    return shortage;
}
