/*
 * Hooked functions whose arguments gpupool passes on unchanged, in the columns of entry_points.h.
 * Each must take only integers and pointers, and no more of them than forwarded_function does.
 */
#pragma once

#include <stdint.h>

#include "driver/abi.h"

/* These queue work that can last, or wait, for as long as it likes. Copies always end. */
#define DRIVER_LAUNCHES(X)                                                                        \
    X(cuLaunchKernel, "cuLaunchKernel", 4000, LEGACY)                                             \
    X(cuLaunchKernel_ptsz, "cuLaunchKernel", 7000, PER_THREAD)                                    \
    X(cuLaunchKernelEx, "cuLaunchKernelEx", 11060, LEGACY)                                        \
    X(cuLaunchKernelEx_ptsz, "cuLaunchKernelEx", 11060, PER_THREAD)                               \
    X(cuLaunchCooperativeKernel, "cuLaunchCooperativeKernel", 9000, LEGACY)                       \
    X(cuLaunchCooperativeKernel_ptsz, "cuLaunchCooperativeKernel", 9000, PER_THREAD)              \
    X(cuLaunchCooperativeKernelMultiDevice, "cuLaunchCooperativeKernelMultiDevice", 9000, LEGACY) \
    X(cuLaunch, "cuLaunch", 2000, LEGACY)                                                         \
    X(cuLaunchGrid, "cuLaunchGrid", 2000, LEGACY)                                                 \
    X(cuLaunchGridAsync, "cuLaunchGridAsync", 2000, LEGACY)                                       \
    X(cuLaunchHostFunc, "cuLaunchHostFunc", 10000, LEGACY)                                        \
    X(cuLaunchHostFunc_ptsz, "cuLaunchHostFunc", 10000, PER_THREAD)                               \
    X(cuLaunchHostFunc_v2, "cuLaunchHostFunc", 13010, LEGACY)                                     \
    X(cuLaunchHostFunc_v2_ptsz, "cuLaunchHostFunc", 13010, PER_THREAD)                            \
    X(cuStreamAddCallback, "cuStreamAddCallback", 5000, LEGACY)                                   \
    X(cuStreamAddCallback_ptsz, "cuStreamAddCallback", 7000, PER_THREAD)                          \
    X(cuStreamWaitEvent, "cuStreamWaitEvent", 3020, LEGACY)                                       \
    X(cuStreamWaitEvent_ptsz, "cuStreamWaitEvent", 7000, PER_THREAD)                              \
    X(cuStreamWaitValue32, "cuStreamWaitValue32", 8000, LEGACY)                                   \
    X(cuStreamWaitValue32_ptsz, "cuStreamWaitValue32", 8000, PER_THREAD)                          \
    X(cuStreamWaitValue32_v2, "cuStreamWaitValue32", 11070, LEGACY)                               \
    X(cuStreamWaitValue32_v2_ptsz, "cuStreamWaitValue32", 11070, PER_THREAD)                      \
    X(cuStreamWaitValue64, "cuStreamWaitValue64", 9000, LEGACY)                                   \
    X(cuStreamWaitValue64_ptsz, "cuStreamWaitValue64", 9000, PER_THREAD)                          \
    X(cuStreamWaitValue64_v2, "cuStreamWaitValue64", 11070, LEGACY)                               \
    X(cuStreamWaitValue64_v2_ptsz, "cuStreamWaitValue64", 11070, PER_THREAD)                      \
    X(cuStreamBatchMemOp, "cuStreamBatchMemOp", 8000, LEGACY)                                     \
    X(cuStreamBatchMemOp_ptsz, "cuStreamBatchMemOp", 8000, PER_THREAD)                            \
    X(cuStreamBatchMemOp_v2, "cuStreamBatchMemOp", 11070, LEGACY)                                 \
    X(cuStreamBatchMemOp_v2_ptsz, "cuStreamBatchMemOp", 11070, PER_THREAD)                        \
    X(cuWaitExternalSemaphoresAsync, "cuWaitExternalSemaphoresAsync", 10000, LEGACY)              \
    X(cuWaitExternalSemaphoresAsync_ptsz, "cuWaitExternalSemaphoresAsync", 10000, PER_THREAD)     \
    X(cuCtxWaitEvent, "cuCtxWaitEvent", 12050, LEGACY)                                            \
    X(cuGreenCtxWaitEvent, "cuGreenCtxWaitEvent", 12040, LEGACY)

/* These take device memory on the side. With lazy loading, any use of a kernel may be its first. */
#define DRIVER_LOADS(X)                                                                           \
    X(cuModuleLoad, "cuModuleLoad", 2000, LEGACY)                                                 \
    X(cuModuleLoadData, "cuModuleLoadData", 2000, LEGACY)                                         \
    X(cuModuleLoadDataEx, "cuModuleLoadDataEx", 2010, LEGACY)                                     \
    X(cuModuleLoadFatBinary, "cuModuleLoadFatBinary", 2000, LEGACY)                               \
    X(cuModuleGetFunction, "cuModuleGetFunction", 2000, LEGACY)                                   \
    X(cuModuleGetGlobal_v2, "cuModuleGetGlobal", 3020, LEGACY)                                    \
    X(cuLibraryLoadData, "cuLibraryLoadData", 12000, LEGACY)                                      \
    X(cuLibraryLoadFromFile, "cuLibraryLoadFromFile", 12000, LEGACY)                              \
    X(cuLibraryGetKernel, "cuLibraryGetKernel", 12000, LEGACY)                                    \
    X(cuLibraryGetModule, "cuLibraryGetModule", 12000, LEGACY)                                    \
    X(cuLibraryGetGlobal, "cuLibraryGetGlobal", 12000, LEGACY)                                    \
    X(cuLibraryGetManaged, "cuLibraryGetManaged", 12000, LEGACY)                                  \
    X(cuLibraryGetUnifiedFunction, "cuLibraryGetUnifiedFunction", 12000, LEGACY)                  \
    X(cuKernelGetFunction, "cuKernelGetFunction", 12000, LEGACY)                                  \
    X(cuKernelGetAttribute, "cuKernelGetAttribute", 12000, LEGACY)                                \
    X(cuKernelSetAttribute, "cuKernelSetAttribute", 12000, LEGACY)                                \
    X(cuKernelSetCacheConfig, "cuKernelSetCacheConfig", 12000, LEGACY)                            \
    X(cuFuncLoad, "cuFuncLoad", 12040, LEGACY)                                                    \
    X(cuFuncGetAttribute, "cuFuncGetAttribute", 2020, LEGACY)                                     \
    X(cuFuncSetAttribute, "cuFuncSetAttribute", 9000, LEGACY)                                     \
    X(cuFuncSetCacheConfig, "cuFuncSetCacheConfig", 3000, LEGACY)                                 \
    X(cuOccupancyAvailableDynamicSMemPerBlock, "cuOccupancyAvailableDynamicSMemPerBlock", 10020,  \
      LEGACY)                                                                                     \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, "cuOccupancyMaxActiveBlocksPerMultiprocessor", \
      6050, LEGACY)                                                                               \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,                                       \
      "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags", 7000, LEGACY)                       \
    X(cuOccupancyMaxActiveClusters, "cuOccupancyMaxActiveClusters", 11070, LEGACY)                \
    X(cuOccupancyMaxPotentialBlockSize, "cuOccupancyMaxPotentialBlockSize", 6050, LEGACY)         \
    X(cuOccupancyMaxPotentialBlockSizeWithFlags, "cuOccupancyMaxPotentialBlockSizeWithFlags",     \
      7000, LEGACY)                                                                               \
    X(cuOccupancyMaxPotentialClusterSize, "cuOccupancyMaxPotentialClusterSize", 11070, LEGACY)    \
    X(cuGraphAddKernelNode, "cuGraphAddKernelNode", 10000, LEGACY)                                \
    X(cuGraphAddKernelNode_v2, "cuGraphAddKernelNode", 12000, LEGACY)                             \
    X(cuCtxSetLimit, "cuCtxSetLimit", 3010, LEGACY)                                               \
    X(cuGreenCtxStreamCreate, "cuGreenCtxStreamCreate", 12050, LEGACY)                            \
    X(cuStreamCreate, "cuStreamCreate", 2000, LEGACY)                                             \
    X(cuStreamCreateWithPriority, "cuStreamCreateWithPriority", 5050, LEGACY)                     \
    X(cuEventCreate, "cuEventCreate", 2000, LEGACY)                                               \
    X(cuTexObjectCreate, "cuTexObjectCreate", 5000, LEGACY)                                       \
    X(cuSurfObjectCreate, "cuSurfObjectCreate", 5000, LEGACY)                                     \
    X(cuMemHostRegister, "cuMemHostRegister", 4000, LEGACY)                                       \
    X(cuMemHostRegister_v2, "cuMemHostRegister", 6050, LEGACY)

/*
 * On x86-64 and aarch64 each such argument has a register or a stack word to itself. So one
 * signature passes them all on unchanged, and a callee that takes fewer ignores the rest.
 */
#define FORWARDED_PARAMETERS                                                                   \
    uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, uintptr_t g, \
        uintptr_t h, uintptr_t i, uintptr_t j, uintptr_t k
#define FORWARDED_ARGUMENTS a, b, c, d, e, f, g, h, i, j, k

typedef CUresult forwarded_function(FORWARDED_PARAMETERS);

/* The C name differs from the symbol, for which cuda.h has the true signature. */
#define FORWARDED_DECLARATION(symbol, ...) forwarded_function forwarded_##symbol __asm__(#symbol);
DRIVER_LAUNCHES(FORWARDED_DECLARATION)
DRIVER_LOADS(FORWARDED_DECLARATION)
