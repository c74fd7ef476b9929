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
#define PAUSE_BETWEEN_HOST_CHECKS SECOND

enum {
    EPISODES_ALL_TOLD = 10
};

/* Each device's lock guards its own. */
static struct episode {
    bool is_open;
    bool is_told;
    uint64_t told_at;
    uint64_t began_at;
    uint64_t last_seen_at; /* with spilled memory in use */
    size_t peak;
    size_t logged_peak;
} episodes[SETTINGS_MAX_DEVICES];

static void log_totals(const struct device *device)
{
    struct episode *episode = &episodes[device->ordinal];
    episode->logged_peak = episode->peak;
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
    episode->peak = size_max(episode->peak, device->ledger.spilled.live);
}

static void open_episode(struct device *device, struct message *message)
{
    struct episode *episode = &episodes[device->ordinal];
    uint64_t now = clock_now();
    bool is_told = ++device->ledger.history.spill_episodes <= EPISODES_ALL_TOLD ||
                   now - episode->told_at >= PAUSE_BETWEEN_LATER_LINES;
    *episode =
        (struct episode){true, is_told, is_told ? now : episode->told_at, now, .last_seen_at = now};
    if (is_told)
        message_line(message,
                     "device %d is full, so pid %d is spilling to host memory, up to %s. Work on "
                     "that memory is many times slower.",
                     device->ordinal, getpid(), SIZE_TEXT(device->ledger.card.policy.spill));
}

static void close_episode(struct device *device, struct message *message)
{
    struct episode *episode = &episodes[device->ordinal];
    unsigned long long tenths = (episode->last_seen_at - episode->began_at) / (SECOND / 10) + 1;
    episode->is_open = false;
    ending_stop(device);
    log_totals(device);
    if (!episode->is_told)
        return;
    message_line(message, "pid %d %s on device %d, after %llu.%llu s and at most %s.", getpid(),
                 device->ledger.spilled.live > 0 ? "is exiting, and was still spilling"
                                                 : "has stopped spilling",
                 device->ordinal, tenths / 10, tenths % 10, SIZE_TEXT(episode->peak));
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

void episode_tend(struct device *device)
{
    const struct episode *episode = &episodes[device->ordinal];
    struct message message = {0};
    device_lock(device);
    bool goes_on = episode->is_open && device->ledger.spilled.live > 0;
    bool has_cache = device->ledger.spilled.cached > 0;
    if (goes_on) {
        note_level(device);
        if (episode->peak > episode->logged_peak)
            log_totals(device);
    } else if (episode->is_open && clock_now() - episode->last_seen_at >= QUIET_BEFORE_END) {
        close_episode(device, &message);
    }
    send_unlock(device, &message);
    if (goes_on)
        ending_tend(device);
    if (has_cache)
        release_if_host_is_short(device);
}

void episode_note_spill(struct device *device, enum framework framework)
{
    struct message message = {0};
    ending_note_spill(device, framework_table[framework].flush ? 1U << framework : 0);
    device_lock(device);
    bool begins = !episodes[device->ordinal].is_open;
    if (begins)
        open_episode(device, &message);
    note_level(device);
    ledger_update_peaks(&device->ledger);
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
        if (device->ledger.spilled.live > 0)
            note_level(device);
        close_episode(device, &message);
    }
    send_unlock(device, &message);
}
