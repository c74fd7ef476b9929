/* Finds the loaded file that holds an address. From glibc 2.35, without the loader's lock. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

/* Whether it, and the unwinder too, take that lock here. */
bool locate_takes_lock(void);

/* Fills in the first four members. False for generated code. */
bool locate_file(uintptr_t address, struct dl_phdr_info *file);
