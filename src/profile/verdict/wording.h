/* The verdict as lines for people. Each begins with the margin, and ends with a newline. */
#pragma once

#include "profile/verdict/verdict.h"

/* The request, the card's split, the largest lines, the cause and its remedy: 19 lines at most. */
void wording_add_verdict(struct text *text, const char *margin, const struct shortage *shortage);

/* The cause and the remedy alone. The first goes on with the line that the text has begun. */
void wording_add_conclusion(struct text *text, const char *margin, const struct shortage *shortage,
                            const struct verdict *verdict);

/* The largest lines alone, under a title, with their shares of `whole`. Nothing where it has none.
 */
void wording_add_lines(struct text *text, const char *margin, const char *title,
                       const struct snapshot *snapshot, uint64_t whole);
