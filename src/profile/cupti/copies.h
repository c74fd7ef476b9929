/* Copies, from CUPTI's activity records. */
#pragma once

#include "profile/cupti/library.h"

/* The log has a staged copy as one. All zeros for a piece that is not its last. */
struct staged_piece {
    uint64_t whole_size;
    uint64_t began;
};

/* Around the driver's call for a piece, and then with NULL. */
void copies_set_piece(const struct staged_piece *piece);

/* The driver's calls that queue pieces, ending with 0; and their callback. False for other calls.
 */
extern const CUpti_CallbackId copies_calls[];
bool copies_hear(CUpti_CallbackId call, const CUpti_CallbackData *data);

/* Calls of the rest must not overlap. */

CUptiResult copies_start(void);

/* Logs the copies that have ended. Never waits for the device. */
void copies_collect(void);

/* Logs the rest too, without their durations. */
void copies_stop(void);
