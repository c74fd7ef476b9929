/* The loaded file that an address of code lies in. Hold no lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "profile/verdict/framework.h"

/* Never freed. */
struct module {
    uint32_t id;
    uintptr_t bias;    /* an address, less that in the file */
    bool is_plumbing;  /* gpupool, the driver, the shared runtime, CUPTI or UCX's hooks */
    const char *label; /* "PyTorch", or the file's name */
    enum framework framework;
    bool is_tensor_allocator;
    const struct module *next;
    char name[]; /* as the loader has it: empty for the program */
};

/* NULL for generated code, and where there is no room. */
const struct module *modules_find(uintptr_t address);

bool modules_holds(const struct module *module, uintptr_t address);
