/* What GPUPOOL_LOG_DETAIL=summary logs in place of each call. Without it these do nothing. */
#pragma once

#include <stdbool.h>

/* Whether a failure is to be logged as it happens. Of later ones, a sample has only the last. */
bool summary_log_takes_failure(void);

/* Hold no lock. */
void summary_log_sample_if_due(void);
void summary_log_finish(void);
