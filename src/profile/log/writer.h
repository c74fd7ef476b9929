/* The log's life: its start, the thread that writes it, and its end. Hold no lock. */
#pragma once

#include "base/settings.h"

/* Once any call of this has returned, the queue is open or never will be. */
void writer_start(const struct settings *settings);

/* Each waits for the writer, but not for one that is stuck. */

/* Until what has been queued is in the file. A signal's handler may call it. */
void writer_flush(void);

/* Until the queue is short again. */
void writer_keep_up(void);

/* Until the log has its end. For a process that is exiting, even from a signal's handler. */
void writer_end(int status);
