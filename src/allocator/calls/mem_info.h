/* How much memory the program is told that it has. Frameworks size their work by this. */
#pragma once

#include "driver/abi.h"

CUresult mem_info_get(size_t *free_bytes, size_t *total);
CUresult mem_info_get_total(size_t *total, CUdevice ordinal);
