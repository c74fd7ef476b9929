/* Whether the program has got over its last failure. */
#pragma once

#include "profile/log/event.h"

enum recovery {
    RECOVERY_NONE,  /* it has allocated nothing since */
    RECOVERY_BEGUN, /* too little to tell */
    RECOVERY_DONE   /* also where nothing has failed */
};

void recovery_begin(const struct event *oom);

/* For each allocation or tensor while WATCH_RECOVERY is set, which it clears once it is done. */
void recovery_note(uint32_t device, enum event_kind kind, uint64_t size);

/* Takes no lock. */
enum recovery recovery_state(void);

/* Whether the last failure was of that memory, and has not been recovered from. */
bool recovery_is_awaited(uint32_t device, enum event_kind kind);
