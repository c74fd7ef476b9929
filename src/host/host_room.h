/* How much more memory this process can pin without driving the host, or its cgroup, out of it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* What the host could give without swapping, its page cache included. */
size_t host_room_available(const char *root);

/* A tenth of each whole is left alone, up to 8 GiB. `root` is "", but for tests. */
size_t host_room(const char *root);

/*
 * Around the pinning; false where there is no room. Where there is little, the user's processes
 * take turns, or each rank of a job would count on the same bytes. End it in either case.
 */
bool host_room_begin(size_t size, int *turn);
void host_room_end(int turn);
