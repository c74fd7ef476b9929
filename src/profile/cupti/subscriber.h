/* Our use of CUPTI's one slot for a subscriber, until the program's own profiler wants it. */
#pragma once

#include "profile/cupti/library.h"

/* Some of the driver's calls, and who hears of their entry and exit. It must call no CUDA. */
struct driver_listener {
    const CUpti_CallbackId *calls; /* ends with 0 */
    void (*hear)(CUpti_CallbackId call, const CUpti_CallbackData *data);
};

/* Only the first call counts, and the others do not wait for it. */
void subscriber_start(int driver_version, struct driver_listener listener, bool with_copies);

/* Tells the log, and the user where CUPTI is missed, what has changed since the log began. */
void subscriber_announce(void);

/* To be called several times a second. */
void subscriber_collect(void);

/* Whether we ever did. False in our own calls to CUPTI. */
bool subscriber_has_subscribed(void);

/* Call before the program's own first use of CUPTI. We never take the slot again. */
void subscriber_hand_over(void);
