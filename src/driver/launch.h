/* What a kernel's launch says of the kernel. A driver before CUDA 12.4 tells none of it. */
#pragma once

#include <stdint.h>

#include "driver/abi.h"

/* As cuLaunchKernel takes them. */
struct launch {
    CUfunction function;
    void *const *parameters;
    void *const *extra;
};

/* Visits each aligned 64-bit word of the arguments, and so every pointer among them. */
void launch_visit_words(const struct launch *launch, void (*visit)(uint64_t word, void *data),
                        void *data);

/* Mangled. It is empty where the driver does not say. */
const char *launch_kernel_name(const struct launch *launch);
