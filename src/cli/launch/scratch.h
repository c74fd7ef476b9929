/* A temporary file, through which a program that we start tells us something. */
#pragma once

/* A new, empty file that only this user can open. NULL, with a line, where there is none. */
char *scratch_file(void);
