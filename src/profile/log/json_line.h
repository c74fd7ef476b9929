/* Events as lines of JSON. The preloaded library links only glibc, so it writes them itself. */
#pragma once

#include "base/settings.h"
#include "base/text.h"
#include "profile/log/event.h"

void json_line_add_event(struct text *text, const struct event *event);

/* The log's first line, which describes this process. */
void json_line_add_start(struct text *text, const struct settings *settings, bool of_status);
