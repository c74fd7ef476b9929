/* The driver's functions that gpupool stands in for, and those that it only calls. */
#pragma once

#include "driver/checked_calls.h"

/* The newest CUDA whose headers this table was checked against. */
#define DRIVER_NEWEST_KNOWN_VERSION 13050

/*
 * The one table of hooks: X(symbol, name for cuGetProcAddress, first version, default stream).
 * Each row is exported, and given out by dlsym and cuGetProcAddress; see src/preload.
 */
#define DRIVER_HOOKED(X) DRIVER_RESOLVERS(X) DRIVER_OPERATIONS(X)
#define DRIVER_OPERATIONS(X) \
    DRIVER_SERVED(X) DRIVER_WATCHED(X) DRIVER_LAUNCHES(X) DRIVER_LOADS(X) DRIVER_CHECKED(X)

/* These give out the others. */
#define DRIVER_RESOLVERS(X)                                \
    X(cuGetProcAddress, "cuGetProcAddress", 11030, LEGACY) \
    X(cuGetProcAddress_v2, "cuGetProcAddress", 12000, LEGACY)

/* gpupool must see every call of these, so a variant that it does not know stops pooling. */
#define DRIVER_SERVED(X)                                                                      \
    X(cuMemAlloc_v2, "cuMemAlloc", 3020, LEGACY)                                              \
    X(cuMemFree_v2, "cuMemFree", 3020, LEGACY)                                                \
    X(cuMemFreeAsync, "cuMemFreeAsync", 11020, LEGACY)                                        \
    X(cuMemFreeAsync_ptsz, "cuMemFreeAsync", 11020, PER_THREAD)                               \
    X(cuMemGetInfo_v2, "cuMemGetInfo", 3020, LEGACY)                                          \
    X(cuMemAllocPitch_v2, "cuMemAllocPitch", 3020, LEGACY)                                    \
    X(cuDeviceTotalMem_v2, "cuDeviceTotalMem", 3020, LEGACY)                                  \
    X(cuMemHostAlloc, "cuMemHostAlloc", 2020, LEGACY)                                         \
    X(cuMemAllocHost_v2, "cuMemAllocHost", 3020, LEGACY)                                      \
    X(cuMemFreeHost, "cuMemFreeHost", 2000, LEGACY)                                           \
    X(cuMemGetAddressRange_v2, "cuMemGetAddressRange", 3020, LEGACY)                          \
    X(cuPointerGetAttribute, "cuPointerGetAttribute", 4000, LEGACY)                           \
    X(cuPointerGetAttributes, "cuPointerGetAttributes", 7000, LEGACY)                         \
    X(cuPointerSetAttribute, "cuPointerSetAttribute", 6000, LEGACY)                           \
    X(cuMemHostGetFlags, "cuMemHostGetFlags", 2030, LEGACY)                                   \
    X(cuMemHostGetDevicePointer_v2, "cuMemHostGetDevicePointer", 3020, LEGACY)                \
    X(cuMemAllocManaged, "cuMemAllocManaged", 6000, LEGACY)                                   \
    X(cuMemAllocAsync, "cuMemAllocAsync", 11020, LEGACY)                                      \
    X(cuMemAllocAsync_ptsz, "cuMemAllocAsync", 11020, PER_THREAD)                             \
    X(cuMemAllocFromPoolAsync, "cuMemAllocFromPoolAsync", 11020, LEGACY)                      \
    X(cuMemAllocFromPoolAsync_ptsz, "cuMemAllocFromPoolAsync", 11020, PER_THREAD)             \
    X(cuMemPoolGetAttribute, "cuMemPoolGetAttribute", 11020, LEGACY)                          \
    X(cuMemPoolSetAttribute, "cuMemPoolSetAttribute", 11020, LEGACY)                          \
    X(cuMemPoolDestroy, "cuMemPoolDestroy", 11020, LEGACY)                                    \
    X(cuGraphLaunch, "cuGraphLaunch", 10000, LEGACY)                                          \
    X(cuGraphLaunch_ptsz, "cuGraphLaunch", 10000, PER_THREAD)                                 \
    X(cuMemCreate, "cuMemCreate", 10020, LEGACY)                                              \
    X(cuMemRelease, "cuMemRelease", 10020, LEGACY)                                            \
    X(cuMemRetainAllocationHandle, "cuMemRetainAllocationHandle", 11000, LEGACY)              \
    X(cuMemMap, "cuMemMap", 10020, LEGACY)                                                    \
    X(cuMemAddressReserve, "cuMemAddressReserve", 10020, LEGACY)                              \
    X(cuMemAddressFree, "cuMemAddressFree", 10020, LEGACY)                                    \
    X(cuMemSetAccess, "cuMemSetAccess", 10020, LEGACY)                                        \
    X(cuMemExportToShareableHandle, "cuMemExportToShareableHandle", 10020, LEGACY)            \
    X(cuMemUnmap, "cuMemUnmap", 10020, LEGACY)                                                \
    X(cuArrayCreate_v2, "cuArrayCreate", 3020, LEGACY)                                        \
    X(cuArray3DCreate_v2, "cuArray3DCreate", 3020, LEGACY)                                    \
    X(cuMipmappedArrayCreate, "cuMipmappedArrayCreate", 5000, LEGACY)                         \
    X(cuArrayDestroy, "cuArrayDestroy", 2000, LEGACY)                                         \
    X(cuMipmappedArrayDestroy, "cuMipmappedArrayDestroy", 5000, LEGACY)                       \
    X(cuIpcGetMemHandle, "cuIpcGetMemHandle", 4010, LEGACY)                                   \
    X(cuIpcOpenMemHandle, "cuIpcOpenMemHandle", 4010, LEGACY)                                 \
    X(cuIpcOpenMemHandle_v2, "cuIpcOpenMemHandle", 11000, LEGACY)                             \
    X(cuCtxEnablePeerAccess, "cuCtxEnablePeerAccess", 4000, LEGACY)                           \
    X(cuCtxDisablePeerAccess, "cuCtxDisablePeerAccess", 4000, LEGACY)                         \
    X(cuCtxCreate_v2, "cuCtxCreate", 3020, LEGACY)                                            \
    X(cuCtxCreate_v3, "cuCtxCreate", 11040, LEGACY)                                           \
    X(cuCtxCreate_v4, "cuCtxCreate", 12050, LEGACY)                                           \
    X(cuDevicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain", 7000, LEGACY)                     \
    X(cuCtxSetFlags, "cuCtxSetFlags", 12010, LEGACY)                                          \
    X(cuDevicePrimaryCtxSetFlags, "cuDevicePrimaryCtxSetFlags", 7000, LEGACY)                 \
    X(cuDevicePrimaryCtxSetFlags_v2, "cuDevicePrimaryCtxSetFlags", 11000, LEGACY)             \
    X(cuCtxDestroy, "cuCtxDestroy", 2000, LEGACY)                                             \
    X(cuCtxDestroy_v2, "cuCtxDestroy", 4000, LEGACY)                                          \
    X(cuCtxDetach, "cuCtxDetach", 2000, LEGACY)                                               \
    X(cuDevicePrimaryCtxRelease, "cuDevicePrimaryCtxRelease", 7000, LEGACY)                   \
    X(cuDevicePrimaryCtxRelease_v2, "cuDevicePrimaryCtxRelease", 11000, LEGACY)               \
    X(cuDevicePrimaryCtxReset, "cuDevicePrimaryCtxReset", 7000, LEGACY)                       \
    X(cuDevicePrimaryCtxReset_v2, "cuDevicePrimaryCtxReset", 11000, LEGACY)                   \
    X(cuGreenCtxCreate, "cuGreenCtxCreate", 12040, LEGACY)                                    \
    X(cuGreenCtxDestroy, "cuGreenCtxDestroy", 12040, LEGACY)                                  \
    X(cuStreamBeginCapture, "cuStreamBeginCapture", 10000, LEGACY)                            \
    X(cuStreamBeginCapture_ptsz, "cuStreamBeginCapture", 10000, PER_THREAD)                   \
    X(cuStreamBeginCapture_v2, "cuStreamBeginCapture", 10010, LEGACY)                         \
    X(cuStreamBeginCapture_v2_ptsz, "cuStreamBeginCapture", 10010, PER_THREAD)                \
    X(cuStreamBeginCaptureToGraph, "cuStreamBeginCaptureToGraph", 12030, LEGACY)              \
    X(cuStreamBeginCaptureToGraph_ptsz, "cuStreamBeginCaptureToGraph", 12030, PER_THREAD)     \
    X(cuStreamBeginRecaptureToGraph, "cuStreamBeginRecaptureToGraph", 13030, LEGACY)          \
    X(cuStreamBeginRecaptureToGraph_ptsz, "cuStreamBeginRecaptureToGraph", 13030, PER_THREAD) \
    X(cuStreamBeginCaptureToCig, "cuStreamBeginCaptureToCig", 13010, LEGACY)                  \
    X(cuStreamBeginCaptureToCig_ptsz, "cuStreamBeginCaptureToCig", 13010, PER_THREAD)         \
    X(cuStreamEndCaptureToCig, "cuStreamEndCaptureToCig", 13010, LEGACY)                      \
    X(cuStreamEndCaptureToCig_ptsz, "cuStreamEndCaptureToCig", 13010, PER_THREAD)             \
    X(cuStreamEndCapture, "cuStreamEndCapture", 10000, LEGACY)                                \
    X(cuStreamEndCapture_ptsz, "cuStreamEndCapture", 10000, PER_THREAD)                       \
    X(cuStreamDestroy, "cuStreamDestroy", 2000, LEGACY)                                       \
    X(cuStreamDestroy_v2, "cuStreamDestroy", 4000, LEGACY)

/* A call that went past these could not harm a block. */
#define DRIVER_WATCHED(X)                                               \
    X(cuInit, "cuInit", 2000, LEGACY)                                   \
    X(cuMemPoolCreate, "cuMemPoolCreate", 11020, LEGACY)                \
    X(cuMemGetDefaultMemPool, "cuMemGetDefaultMemPool", 13000, LEGACY)  \
    X(cuMemGetMemPool, "cuMemGetMemPool", 13000, LEGACY)                \
    X(cuGraphUpload, "cuGraphUpload", 11010, LEGACY)                    \
    X(cuGraphUpload_ptsz, "cuGraphUpload", 11010, PER_THREAD)           \
    X(cuMemcpy, "cuMemcpy", 4000, LEGACY)                               \
    X(cuMemcpy_ptds, "cuMemcpy", 7000, PER_THREAD)                      \
    X(cuMemcpyAsync, "cuMemcpyAsync", 4000, LEGACY)                     \
    X(cuMemcpyAsync_ptsz, "cuMemcpyAsync", 7000, PER_THREAD)            \
    X(cuMemcpyHtoD_v2, "cuMemcpyHtoD", 3020, LEGACY)                    \
    X(cuMemcpyHtoD_v2_ptds, "cuMemcpyHtoD", 7000, PER_THREAD)           \
    X(cuMemcpyHtoDAsync_v2, "cuMemcpyHtoDAsync", 3020, LEGACY)          \
    X(cuMemcpyHtoDAsync_v2_ptsz, "cuMemcpyHtoDAsync", 7000, PER_THREAD) \
    X(cuMemcpyDtoH_v2, "cuMemcpyDtoH", 3020, LEGACY)                    \
    X(cuMemcpyDtoH_v2_ptds, "cuMemcpyDtoH", 7000, PER_THREAD)           \
    X(cuMemcpyDtoHAsync_v2, "cuMemcpyDtoHAsync", 3020, LEGACY)          \
    X(cuMemcpyDtoHAsync_v2_ptsz, "cuMemcpyDtoHAsync", 7000, PER_THREAD) \
    X(cuEventRecord, "cuEventRecord", 2000, LEGACY)                     \
    X(cuEventRecord_ptsz, "cuEventRecord", 7000, PER_THREAD)            \
    X(cuEventRecordWithFlags, "cuEventRecordWithFlags", 11010, LEGACY)  \
    X(cuEventRecordWithFlags_ptsz, "cuEventRecordWithFlags", 11010, PER_THREAD)

/* Not hooked. DRIVER() can call these, and every hooked function too. */
#define DRIVER_CALLED(X)            \
    X(cuArray3DGetDescriptor_v2)    \
    X(cuCtxGetCurrent)              \
    X(cuCtxGetDevice)               \
    X(cuCtxGetFlags)                \
    X(cuCtxGetId)                   \
    X(cuCtxPopCurrent_v2)           \
    X(cuCtxPushCurrent_v2)          \
    X(cuCtxRecordEvent)             \
    X(cuCtxSynchronize)             \
    X(cuDeviceGetAttribute)         \
    X(cuDeviceGetCount)             \
    X(cuDeviceGetDefaultMemPool)    \
    X(cuDeviceGetGraphMemAttribute) \
    X(cuDeviceGetMemPool)           \
    X(cuDeviceGraphMemTrim)         \
    X(cuDeviceGetName)              \
    X(cuDeviceGetUuid_v2)           \
    X(cuDriverGetVersion)           \
    X(cuEventDestroy_v2)            \
    X(cuEventElapsedTime)           \
    X(cuEventQuery)                 \
    X(cuEventSynchronize)           \
    X(cuFuncGetName)                \
    X(cuFuncGetParamInfo)           \
    X(cuGetErrorString)             \
    X(cuKernelGetName)              \
    X(cuKernelGetParamInfo)         \
    X(cuMemPoolTrimTo)              \
    X(cuStreamQuery)                \
    X(cuStreamGetCtx)               \
    X(cuStreamGetGreenCtx)          \
    X(cuStreamIsCapturing)          \
    X(cuStreamSynchronize)          \
    X(cuThreadExchangeStreamCaptureMode)
