#include "cli/analysis/shortage.h"

#include "cli/analysis/process.h"
#include "cli/analysis/ranking.h"
#include "cli/common/host.h"
#include "pool/policy.h"
#include "profile/verdict/framework.h"

struct policy shortage_policy_of(const struct account *account)
{
    static struct settings settings;
    origin_settings(account->process->origin, &settings);
    uint64_t capacity = account->capacity ? account->capacity : SIZE_UNLIMITED / 2;
    return policy_for_device(&settings, (int)account->device, capacity);
}

/* The log does not have JAX's settings, but by default it takes three quarters. */
static enum event_basis basis_of(const struct holder *holder, uint64_t total)
{
    if (!holder->is_reserved)
        return BASIS_NONE;
    return framework_named(holder->name) == FRAMEWORK_JAX && holder->blocks.bytes >= total / 10 * 7
               ? BASIS_PREALLOCATED
               : BASIS_RESERVED;
}

/* `total` is what the process could have had. */
static void add_ranking(struct snapshot *snapshot, enum event_role role, struct ranking ranking,
                        uint64_t total)
{
    for (size_t i = 0; i < ranking.count; i++) {
        const struct holder *holder = &ranking.rows[i];
        if (holder->place || holder->module)
            snapshot_add(snapshot, role,
                         (struct holder_row){holder->name, holder->blocks.bytes,
                                             .basis = basis_of(holder, total)});
    }
    free(ranking.rows);
}

void shortage_add_lines(struct snapshot *snapshot, const struct account *account,
                        const struct holdings *holdings)
{
    if (stacks_are_whole(account->stacks))
        add_ranking(snapshot, ROLE_LINE, ranking_of(holdings, account->stacks, LINES_BY_BYTES),
                    SIZE_UNLIMITED);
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
        add_ranking(snapshot, ROLE_LIBRARY,
                    ranking_of(&holdings, account->stacks, LIBRARIES_BY_BYTES),
                    size_min(shortage->policy.limit, shortage->capacity));
    if (snapshot->rows[ROLE_LINE].count == 0)
        shortage_add_lines(snapshot, account, &holdings);
    free(holdings.of);
}

struct shortage shortage_of(const struct account *account)
{
    const struct failure *last = &account->failures.open[account->failures.open_count - 1];
    struct shortage shortage = {last->oom,
                                account->capacity,
                                shortage_policy_of(account),
                                last->paging.beyond_held,
                                last->paging.most_stranded,
                                last->snapshot};
    name_from_stacks(&shortage, account);
    return shortage;
}
