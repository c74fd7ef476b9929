#include "allocator/memory/spill_episode.h"

#include <unistd.h>

#include "allocator/device/events.h"
#include "allocator/memory/idle.h"
#include "allocator/memory/spill_ending.h"
#include "allocator/status/sample.h"
#include "host/host_room.h"
#include "profile/live/live.h"

#define QUIET_BEFORE_END SECOND
#define PAUSE_BETWEEN_LATER_LINES (600 * SECOND)
#define TIME_TO_SETTLE (5 * SECOND) /* the first steps also pin, and find out what is cold */
#define PAUSE_BETWEEN_HOST_CHECKS SECOND

enum {
    EPISODES_ALL_TOLD = 10
};

struct cost_mark {
    uint64_t time;
    uint64_t cost;
};

/* Each device's lock guards its own. */
static struct episode {
    bool is_open;
    bool is_told;
    bool has_told_cost;
    uint64_t told_at;
    uint64_t last_seen_at; /* with spilled memory in use */
    size_t peak;
    size_t logged_peak;
    size_t logged_size;
    size_t moved_bytes; /* the history's, as last seen */
    struct cost_mark began;
    struct cost_mark settled;
} episodes[SETTINGS_MAX_DEVICES];

static void log_totals(const struct device *device)
{
    struct episode *episode = &episodes[device->ordinal];
    episode->logged_peak = episode->peak;
    episode->logged_size = ledger_off_card(&device->ledger);
    /* A summary has them in its samples. */
    if (queue_wants(EVENT_ALLOC))
        sample_to_log(events_describe_spill(device));
}

static void note_level(struct device *device)
{
    struct episode *episode = &episodes[device->ordinal];
    uint64_t now = clock_now();
    device->ledger.history.spill_duration += now - episode->last_seen_at;
    episode->last_seen_at = now;
    episode->peak = size_max(episode->peak, device->ledger.recent_peak_spilled);
    episode->moved_bytes = device->ledger.history.moved_bytes;
}

static struct cost_mark mark_cost(const struct device *device)
{
    return (struct cost_mark){clock_now(), ledger_spill_cost(&device->ledger)};
}

/* It says nothing where none of the cost could be measured, or the job has been idle. */
static void add_slowdown(const struct device *device, struct cost_mark since, const char *verb,
                         struct message *message)
{
    uint64_t time = episodes[device->ordinal].last_seen_at - since.time;
    uint64_t cost = size_left(ledger_spill_cost(&device->ledger), since.cost);
    unsigned percent = (unsigned)size_min(100 * cost / size_max(time, 1), 100);
    unsigned tenths = 1000 / (100 - (unsigned)size_min(percent, 90));
    if (tenths > 10)
        message_add(message,
                    " It %s %s %u.%u times slower: moving memory, and kernels that use it on the "
                    "host, took %u%% of the time.",
                    verb, percent > 90 ? "over" : "about", tenths / 10, tenths % 10, percent);
}

static void tell_cost_if_due(const struct device *device, struct message *message)
{
    struct episode *episode = &episodes[device->ordinal];
    uint64_t age = clock_now() - episode->began.time;
    if (age >= TIME_TO_SETTLE && !episode->settled.time)
        episode->settled = mark_cost(device);
    if (age < 2 * TIME_TO_SETTLE || episode->has_told_cost || !episode->is_told)
        return;
    episode->has_told_cost = true;
    message_line(message, "pid %d is still spilling on device %d, up to %s.", getpid(),
                 device->ordinal, SIZE_TEXT(episode->peak));
    add_slowdown(device, episode->settled, "runs", message);
}

static void open_episode(struct device *device, struct message *message)
{
    struct episode *episode = &episodes[device->ordinal];
    uint64_t now = clock_now();
    bool is_told = ++device->ledger.history.spill_episodes <= EPISODES_ALL_TOLD ||
                   now - episode->told_at >= PAUSE_BETWEEN_LATER_LINES;
    *episode = (struct episode){true, is_told, .told_at = is_told ? now : episode->told_at,
                                .last_seen_at = now, .began = mark_cost(device)};
    if (is_told)
        message_line(message,
                     "device %d is full, so pid %d is spilling to host memory, up to %s. %s",
                     device->ordinal, getpid(), SIZE_TEXT(device->ledger.card.policy.spill),
                     device->ledger.spilled.live == 0
                         ? "Its coldest memory will move there and back, which takes time."
                         : "Work on that memory is many times slower.");
}

static void close_episode(struct device *device, struct message *message)
{
    struct episode *episode = &episodes[device->ordinal];
    unsigned long long tenths = (episode->last_seen_at - episode->began.time) / (SECOND / 10) + 1;
    episode->is_open = false;
    device->ledger.recent_peak_spilled = 0;
    ending_stop(device);
    log_totals(device);
    if (!episode->is_told)
        return;
    message_line(message, "pid %d %s on device %d, after %llu.%llu s and at most %s.", getpid(),
                 ledger_spilled(&device->ledger) > 0 ? "is exiting, and was still spilling"
                                                     : "has stopped spilling",
                 device->ordinal, tenths / 10, tenths % 10, SIZE_TEXT(episode->peak));
    add_slowdown(device, episode->began, "ran", message);
    if (device->ledger.history.spill_episodes >= EPISODES_ALL_TOLD)
        message_add(message, " That makes %llu times; this is now said at most every ten minutes.",
                    (unsigned long long)device->ledger.history.spill_episodes);
}

static void send_unlock(struct device *device, struct message *message)
{
    device_unlock(device);
    if (message->length > 0)
        message_send(message);
}

/* What is kept for the next spike must not starve whoever needs the host's memory later. */
static void release_if_host_is_short(struct device *device)
{
    static uint64_t next_check_at[SETTINGS_MAX_DEVICES];
    if (clock_now() < next_check_at[device->ordinal])
        return;
    next_check_at[device->ordinal] = clock_now() + PAUSE_BETWEEN_HOST_CHECKS;
    if (host_room("") == 0)
        idle_release_all(device, &device->ledger.spilled, IDLE_RELEASE_TIMEOUT);
}

/* Pages may have gone and come back since the last look. */
static bool is_spilling(const struct device *device)
{
    return ledger_spilled(&device->ledger) > 0 ||
           device->ledger.history.moved_bytes != episodes[device->ordinal].moved_bytes;
}

void episode_tend(struct device *device)
{
    const struct episode *episode = &episodes[device->ordinal];
    struct message message = {0};
    device_lock(device);
    const struct ledger *ledger = &device->ledger;
    bool has_spilled_for_good = ledger->spilled.live > 0;
    bool has_cache = ledger->spilled.cached + ledger->spilled.spare > 0;
    if (is_spilling(device)) {
        if (!episode->is_open)
            open_episode(device, &message);
        note_level(device);
        tell_cost_if_due(device, &message);
        if (episode->peak > episode->logged_peak || episode->logged_size != ledger_off_card(ledger))
            log_totals(device);
    } else if (episode->is_open && clock_now() - episode->last_seen_at >= QUIET_BEFORE_END) {
        close_episode(device, &message);
    }
    send_unlock(device, &message);
    if (has_spilled_for_good)
        ending_tend(device);
    if (has_cache)
        release_if_host_is_short(device);
}

void episode_note_spill(struct device *device, enum framework framework)
{
    struct message message = {0};
    ending_note_spill(device, framework_table[framework].flush ? 1U << framework : 0);
    device_lock(device);
    bool begins = !episodes[device->ordinal].is_open && is_spilling(device);
    if (begins)
        open_episode(device, &message);
    ledger_update_peaks(&device->ledger);
    if (episodes[device->ordinal].is_open)
        note_level(device);
    if (begins)
        log_totals(device);
    send_unlock(device, &message);
}

void episode_finish_at_exit(struct device *device)
{
    struct message message = {0};
    if (device->ledger.card.policy.spill == 0 || !spin_lock_take_within_a_second(&device->lock))
        return;
    if (episodes[device->ordinal].is_open) {
        if (is_spilling(device))
            note_level(device);
        close_episode(device, &message);
    }
    send_unlock(device, &message);
}
