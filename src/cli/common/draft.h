/* A file that takes its place only once it is whole, and that no interruption leaves behind. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* There is one at a time. Gives a descriptor for the caller to close, or -1 with errno. */
int draft_begin(const char *place);

/* False, with errno, where it could not be put in its place. */
bool draft_publish(void);

/* Published or not. Does nothing where there is none. */
void draft_end(void);
