/* Why memory ran out, and what to do about it. The library and the command both ask here. */
#pragma once

#include "base/text.h"
#include "profile/verdict/shortage.h"

enum verdict_cause {
    VERDICT_UNKNOWN,
    VERDICT_NEED,
    VERDICT_LEAK,
    VERDICT_FRAGMENTATION,
    VERDICT_OTHER_CACHE,
    VERDICT_OTHER_PROCESSES,
    VERDICT_PREALLOCATION,
    VERDICT_STRANDING,
    VERDICT_MEMORY_FRACTION,
    VERDICT_HOST,
    VERDICT_PAGE_CACHE,
    VERDICT_CAUSES
};

extern const char *const verdict_cause_words[VERDICT_CAUSES];

enum {
    VERDICT_LONGEST_SENTENCE = 768,
    VERDICT_LONGEST_TEXT = 8192
};

struct verdict {
    enum verdict_cause cause;
    char why[VERDICT_LONGEST_SENTENCE];
    char remedy[VERDICT_LONGEST_SENTENCE]; /* empty where none is known */
    uint64_t fitting_batch;                /* or 0 */
};

void verdict_judge(const struct shortage *shortage, struct verdict *verdict);

/* Whether a program has got over a failure, by what it has allocated since. */
static inline bool verdict_is_recovery(uint64_t request, uint64_t bytes_since, uint64_t calls_since)
{
    return bytes_since >= request || calls_since >= 100;
}
