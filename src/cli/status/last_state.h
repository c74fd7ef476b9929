/* What `gpupool run` says of its job's processes that were killed. */
#pragma once

/* Before the job starts: marks its processes as ours. The mark is the caller's to free. */
char *last_state_mark_job(void);

/* On standard error. `signal` is the one that ended the job, or 0 where that is not known. */
void last_state_print(const char *mark, int signal);

/*
 * For a command that is about to become the program, and so keeps its pid and its signals. Leaves
 * a process behind, which is no child of it, and prints once it has ended.
 */
void last_state_watch(const char *mark);
