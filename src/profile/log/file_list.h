/*
 * Telling the user what to run after a logged job. Under `gpupool run`, each process adds its log
 * to a list, and the command speaks once for them all.
 */
#pragma once

/* Names the list: a file of paths that each end in a null. An empty one says that CUDA started. */
#define FILE_LIST_VARIABLE "_GPUPOOL_LOG_LIST"

void file_list_note_cuda(void);
void file_list_note_log(const char *path);

/* At exit. Silent where there is no log, or it is on a list. */
void file_list_print_hint(void);
