#include "profile/live/recovery.h"

#include "base/lock.h"
#include "profile/live/watch.h"
#include "profile/verdict/verdict.h"

static struct lock lock = LOCK_INITIALIZER(LOCK_RECOVERY);
static struct event failure;
static uint64_t bytes_since;
static _Atomic uint64_t calls_since;

void recovery_begin(const struct event *oom)
{
    lock_take(&lock);
    failure = *oom;
    bytes_since = 0;
    calls_since = 0;
    watch_set |= WATCH_RECOVERY;
    lock_release(&lock);
}

static bool is_like_failure(uint32_t device, enum event_kind kind)
{
    return device == failure.device && (kind == KIND_PINNED) == (failure.kind == KIND_PINNED);
}

SLOW_PATH void recovery_note(uint32_t device, enum event_kind kind, uint64_t size)
{
    lock_take(&lock);
    if (is_like_failure(device, kind) &&
        verdict_is_recovery(failure.size, bytes_since += size, ++calls_since))
        watch_set &= ~(unsigned)WATCH_RECOVERY;
    lock_release(&lock);
}

enum recovery recovery_state(void)
{
    if (!watch_has(WATCH_RECOVERY))
        return RECOVERY_DONE;
    return calls_since > 0 ? RECOVERY_BEGUN : RECOVERY_NONE;
}

bool recovery_is_awaited(uint32_t device, enum event_kind kind)
{
    lock_take(&lock);
    bool is_awaited = watch_has(WATCH_RECOVERY) && is_like_failure(device, kind);
    lock_release(&lock);
    return is_awaited;
}
