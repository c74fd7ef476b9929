/*
 * cuda.h, with every variant that we call or export under its true symbol name, whichever toolkit
 * from 12.0 on supplies the header.
 */
#pragma once

#define CUDA_ENABLE_DEPRECATED /* programs still call cuCtxDetach */
#include <cuda.h>
#include <stdbool.h>

#if CUDA_VERSION < 12000
#error "gpupool needs the headers of CUDA 12.0 or later"
#endif

/* cuda.h renames these to their newest variant, but the driver exports the old ones too. */
#undef cuGetProcAddress
#undef cuCtxDestroy
#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
#undef cuDevicePrimaryCtxSetFlags
#undef cuEventElapsedTime
#undef cuIpcOpenMemHandle
#undef cuStreamBeginCapture
#undef cuStreamDestroy

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags);
__typeof__(cuCtxDestroy_v2) cuCtxDestroy;
__typeof__(cuDevicePrimaryCtxRelease_v2) cuDevicePrimaryCtxRelease;
__typeof__(cuDevicePrimaryCtxReset_v2) cuDevicePrimaryCtxReset;
__typeof__(cuDevicePrimaryCtxSetFlags_v2) cuDevicePrimaryCtxSetFlags;
__typeof__(cuIpcOpenMemHandle_v2) cuIpcOpenMemHandle;
__typeof__(cuStreamDestroy_v2) cuStreamDestroy;
CUresult cuStreamBeginCapture(CUstream stream);

/* CUDA 13 no longer declares these. */
#if CUDA_VERSION >= 13000
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device);
CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinities, int count,
                        unsigned flags, CUdevice device);
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);
#endif

/* A library built with older headers must still serve newer programs. */
enum {
    ABI_CTX_SYNC_MEMOPS = 0x80,
    ABI_ATTRIBUTE_HOST_NUMA_ID = 134,
    ABI_LOCATION_HOST = 2,
    ABI_LOCATION_HOST_NUMA = 3,
    ABI_LOCATION_HOST_NUMA_CURRENT = 4,
    ABI_OPERAND_POINTER = 1,
    ABI_LOCATION_LOCALITY_DOMAIN = 6, /* its id has the device in the lowest byte */
    ABI_ERROR_CONTAINED = 226,
    ABI_ERROR_TENSOR_MEMORY_LEAK = 721,
    ABI_ERROR_EXTERNAL_DEVICE = 911
};

/* CUDA_MEMCPY3D_BATCH_OP. */
struct abi_batch_copy {
    struct abi_batch_end {
        int type;
        CUdeviceptr pointer; /* or an array */
        size_t row_length;
        size_t layer_height;
        CUmemLocation hint;
    } from, to;
    size_t width, height, depth;
    int access_order;
    unsigned flags;
};

#if CUDA_VERSION >= 12080
_Static_assert(sizeof(struct abi_batch_copy) == sizeof(CUDA_MEMCPY3D_BATCH_OP), "it is the same");
#endif

/* The start of CUgraphNodeParams. */
struct abi_node {
    CUgraphNodeType type;
    int reserved[3];
    union {
        struct {
            int flags[2];
            CUcontext context;
            CUDA_MEMCPY3D parameters;
        } copy;
        CUDA_MEMSET_NODE_PARAMS memset;
    };
};

#if CUDA_VERSION < 12010
CUresult cuCtxSetFlags(unsigned flags);
#endif
#if CUDA_VERSION < 12030
CUresult cuFuncGetName(const char **name, CUfunction function);
CUresult cuKernelGetName(const char **name, CUkernel kernel);
typedef struct CUgraphEdgeData_st CUgraphEdgeData;
CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *nodes,
                                     const CUgraphEdgeData *edges, size_t count,
                                     CUstreamCaptureMode mode);
#endif
#if CUDA_VERSION < 12040
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size);
CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *size);
typedef struct CUgreenCtx_st *CUgreenCtx;
typedef struct CUdevResourceDesc_st *CUdevResourceDesc;
CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc resources, CUdevice device,
                          unsigned flags);
CUresult cuGreenCtxDestroy(CUgreenCtx green);
CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green);
#endif
#if CUDA_VERSION < 12050
typedef struct CUctxCreateParams_st CUctxCreateParams;
CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *parameters, unsigned flags,
                        CUdevice device);
CUresult cuCtxRecordEvent(CUcontext context, CUevent event);
CUresult cuCtxWaitEvent(CUcontext context, CUevent event);
#endif
#if CUDA_VERSION < 13000
CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                CUmemAllocationType type);
__typeof__(cuMemGetDefaultMemPool) cuMemGetMemPool;
#endif
#if CUDA_VERSION < 13010
typedef struct CUstreamCigCaptureParams_st CUstreamCigCaptureParams;
CUresult cuStreamBeginCaptureToCig(CUstream stream, CUstreamCigCaptureParams *parameters);
CUresult cuStreamEndCaptureToCig(CUstream stream);
#endif
#if CUDA_VERSION < 13030
typedef void *CUgraphRecaptureCallback; /* only ever passed along */
CUresult cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
                                       CUgraphRecaptureCallback callback, void *data);
#endif

/* In these, stream 0 means the calling thread's own stream. */
__typeof__(cuEventRecord) cuEventRecord_ptsz;
__typeof__(cuEventRecordWithFlags) cuEventRecordWithFlags_ptsz;
__typeof__(cuGraphLaunch) cuGraphLaunch_ptsz;
__typeof__(cuGraphUpload) cuGraphUpload_ptsz;
__typeof__(cuMemAllocAsync) cuMemAllocAsync_ptsz;
__typeof__(cuMemAllocFromPoolAsync) cuMemAllocFromPoolAsync_ptsz;
__typeof__(cuMemcpy) cuMemcpy_ptds;
__typeof__(cuMemcpyAsync) cuMemcpyAsync_ptsz;
__typeof__(cuMemcpyDtoH_v2) cuMemcpyDtoH_v2_ptds;
__typeof__(cuMemcpyDtoHAsync_v2) cuMemcpyDtoHAsync_v2_ptsz;
__typeof__(cuMemcpyHtoD_v2) cuMemcpyHtoD_v2_ptds;
__typeof__(cuMemcpyHtoDAsync_v2) cuMemcpyHtoDAsync_v2_ptsz;
__typeof__(cuMemFreeAsync) cuMemFreeAsync_ptsz;
__typeof__(cuStreamBeginCapture) cuStreamBeginCapture_ptsz;
__typeof__(cuStreamBeginCapture_v2) cuStreamBeginCapture_v2_ptsz;
__typeof__(cuStreamBeginCaptureToGraph) cuStreamBeginCaptureToGraph_ptsz;
__typeof__(cuStreamBeginRecaptureToGraph) cuStreamBeginRecaptureToGraph_ptsz;
__typeof__(cuStreamEndCapture) cuStreamEndCapture_ptsz;
__typeof__(cuStreamBeginCaptureToCig) cuStreamBeginCaptureToCig_ptsz;
__typeof__(cuStreamEndCaptureToCig) cuStreamEndCaptureToCig_ptsz;
