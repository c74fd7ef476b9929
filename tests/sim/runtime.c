/*
 * A thin CUDA runtime. Like the real one it is not linked to the driver: it opens libcuda.so.1,
 * makes one dlsym, and asks cuGetProcAddress for the rest, each at its own version.
 */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "sim.h"
#include "tracing.h"

#define FUNCTIONS(X)                     \
    X(cuInit, , 2000)                    \
    X(cuDeviceGetCount, , 2000)          \
    X(cuDevicePrimaryCtxRetain, , 7000)  \
    X(cuDevicePrimaryCtxRelease, , 7000) \
    X(cuDevicePrimaryCtxReset, , 7000)   \
    X(cuCtxGetCurrent, , 4000)           \
    X(cuCtxSetCurrent, , 4000)           \
    X(cuCtxGetDevice, , 2000)            \
    X(cuCtxSynchronize, , 2000)          \
    X(cuMemAlloc, _v2, 3020)             \
    X(cuMemFree, _v2, 3020)              \
    X(cuMemFreeAsync, , 11020)           \
    X(cuMemAllocPitch, _v2, 3020)        \
    X(cuMemAllocAsync, , 11020)          \
    X(cuMemAllocManaged, , 6000)         \
    X(cuMemHostAlloc, , 2020)            \
    X(cuMemFreeHost, , 2000)             \
    X(cuIpcOpenMemHandle, _v2, 11000)    \
    X(cuIpcCloseMemHandle, , 4010)       \
    X(cuMemGetInfo, _v2, 3020)           \
    X(cuMemsetD8, _v2, 3020)             \
    X(cuMemcpy, , 4000)                  \
    X(cuMemcpyAsync, , 4000)             \
    X(cuMemcpyDtoHAsync, _v2, 3020)      \
    X(cuMemcpyHtoDAsync, _v2, 3020)      \
    X(cuMemcpyDtoH, _v2, 3020)           \
    X(cuMemcpyHtoD, _v2, 3020)           \
    X(cuIpcGetMemHandle, , 4010)         \
    X(cuStreamCreate, , 2000)            \
    X(cuStreamDestroy, _v2, 4000)        \
    X(cuStreamQuery, , 2000)             \
    X(cuStreamSynchronize, , 2000)       \
    X(cuStreamBeginCapture, _v2, 10010)  \
    X(cuStreamEndCapture, , 10000)

static struct {
#define MEMBER(name, suffix, version) __typeof__(name##suffix) *name##suffix;
    FUNCTIONS(MEMBER)
#undef MEMBER
    __typeof__(sim_check_handout) *sim_check_handout;
    const struct tracer *_Atomic *tracer;
} driver;

enum {
    MOST_DEVICES = 8
};

static cudaError_t start_error = cudaErrorInsufficientDriver;
static _Atomic bool unloading;
static _Atomic CUcontext primaries[MOST_DEVICES];
static _Atomic bool retained[MOST_DEVICES];
static _Thread_local cudaError_t last_error;

static void unload(void)
{
    unloading = true;
}

static void start(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    __typeof__(cuGetProcAddress_v2) *resolve =
        library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    if (!resolve)
        return;
    void *probe;
    resolve("", &probe, 0, 0, NULL);
    resolve("cuGetProcAddress", (void **)&resolve, 12000, 0, NULL);
#define RESOLVE(name, suffix, version) \
    resolve(#name, (void **)&driver.name##suffix, version, 0, NULL);
    FUNCTIONS(RESOLVE)
#undef RESOLVE
    driver.sim_check_handout = dlsym(library, "sim_check_handout");
    driver.tracer = dlsym(library, "sim_tracer");
    start_error = (cudaError_t)driver.cuInit(0);
    atexit(unload);
}

static CUresult use_device(CUdevice device)
{
    if (device < 0 || device >= MOST_DEVICES)
        return CUDA_ERROR_INVALID_DEVICE;
    if (!retained[device]) {
        CUcontext primary;
        CUresult result = driver.cuDevicePrimaryCtxRetain(&primary, device);
        if (result != CUDA_SUCCESS)
            return result;
        primaries[device] = primary;
        retained[device] = true;
    }
    return driver.cuCtxSetCurrent(primaries[device]);
}

static CUresult start_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return (CUresult)(unloading ? cudaErrorCudartUnloading : start_error);
}

/* Takes the current context where there is one, and revives a primary context that was reset. */
static CUresult start_context(void)
{
    CUcontext current = NULL;
    CUresult result = start_driver();
    if (result != CUDA_SUCCESS || (result = driver.cuCtxGetCurrent(&current)) != CUDA_SUCCESS)
        return result;
    for (CUdevice device = 0; current && device < MOST_DEVICES; device++)
        if (current == primaries[device] && !retained[device])
            return use_device(device);
    return current ? CUDA_SUCCESS : use_device(0);
}

/* The two sets of codes agree wherever the tests go. */
static cudaError_t noted(CUresult result)
{
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        last_error = (cudaError_t)result;
    return (cudaError_t)result;
}

#define AFTER(start_step, call)                                   \
    do {                                                          \
        CUresult started = start_step();                          \
        return noted(started != CUDA_SUCCESS ? started : (call)); \
    } while (0)

static const struct tracer *current_tracer(void)
{
    return start_driver() == CUDA_SUCCESS && driver.tracer ? *driver.tracer : NULL;
}

/* As in the real runtime, CUPTI hears of a call after the driver has started, and before a context
 * has. */
#define TRACED_CALL(id, call)                                           \
    return noted(TRACED(current_tracer(), CUPTI_CB_DOMAIN_RUNTIME_API,  \
                        CUPTI_RUNTIME_TRACE_CBID_##id, NULL, ({         \
                            CUresult started = start_context();         \
                            started != CUDA_SUCCESS ? started : (call); \
                        })))

static CUresult allocate(void **pointer, size_t size)
{
    if (pointer && size == 0) {
        *pointer = NULL;
        return CUDA_SUCCESS;
    }
    CUresult result = driver.cuMemAlloc_v2((CUdeviceptr *)pointer, size);
    if (result == CUDA_SUCCESS && pointer)
        driver.sim_check_handout((CUdeviceptr)*pointer, size);
    return result;
}

static CUresult allocate_pinned(void **pointer, size_t size, unsigned flags)
{
    CUresult result = driver.cuMemHostAlloc(pointer, size, flags);
    if (result == CUDA_SUCCESS && size)
        driver.sim_check_handout((CUdeviceptr)*pointer, size);
    return result;
}

static CUresult reset(void)
{
    CUdevice device;
    CUresult result = driver.cuCtxGetDevice(&device);
    if (result != CUDA_SUCCESS || (result = driver.cuDevicePrimaryCtxReset(device)) != CUDA_SUCCESS)
        return result;
    retained[device] = false;
    return driver.cuDevicePrimaryCtxRelease(device);
}

cudaError_t cudaMalloc(void **pointer, size_t size)
{
    TRACED_CALL(cudaMalloc_v3020, allocate(pointer, size));
}

cudaError_t cudaFree(void *pointer)
{
    TRACED_CALL(cudaFree_v3020, driver.cuMemFree_v2((CUdeviceptr)pointer));
}

cudaError_t cudaMallocPitch(void **pointer, size_t *pitch, size_t width, size_t height)
{
    TRACED_CALL(cudaMallocPitch_v3020,
                driver.cuMemAllocPitch_v2((CUdeviceptr *)pointer, pitch, width, height, 4));
}

cudaError_t cudaMalloc3D(struct cudaPitchedPtr *block, struct cudaExtent extent)
{
    *block = (struct cudaPitchedPtr){.xsize = extent.width, .ysize = extent.height};
    return cudaMallocPitch(&block->ptr, &block->pitch, extent.width, extent.height * extent.depth);
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned flags)
{
    TRACED_CALL(cudaHostAlloc_v3020, allocate_pinned(pointer, size, flags));
}

cudaError_t cudaMallocHost(void **pointer, size_t size)
{
    return cudaHostAlloc(pointer, size, 0);
}

cudaError_t cudaFreeHost(void *pointer)
{
    TRACED_CALL(cudaFreeHost_v3020, driver.cuMemFreeHost(pointer));
}

cudaError_t cudaMallocManaged(void **pointer, size_t size, unsigned flags)
{
    TRACED_CALL(cudaMallocManaged_v6000,
                driver.cuMemAllocManaged((CUdeviceptr *)pointer, size, flags));
}

cudaError_t cudaMallocAsync(void **pointer, size_t size, cudaStream_t stream)
{
    TRACED_CALL(cudaMallocAsync_v11020,
                driver.cuMemAllocAsync((CUdeviceptr *)pointer, size, stream));
}

cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream)
{
    TRACED_CALL(cudaFreeAsync_v11020, driver.cuMemFreeAsync((CUdeviceptr)pointer, stream));
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total)
{
    AFTER(start_context, driver.cuMemGetInfo_v2(free_bytes, total));
}

cudaError_t cudaMemset(void *pointer, int value, size_t size)
{
    AFTER(start_context, driver.cuMemsetD8_v2((CUdeviceptr)pointer, (unsigned char)value, size));
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
    if (kind == cudaMemcpyHostToDevice)
        AFTER(start_context, driver.cuMemcpyHtoD_v2((CUdeviceptr)to, from, size));
    AFTER(start_context, kind == cudaMemcpyDeviceToHost
                             ? driver.cuMemcpyDtoH_v2(to, (CUdeviceptr)from, size)
                             : driver.cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, size));
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    if (kind == cudaMemcpyHostToDevice)
        AFTER(start_context, driver.cuMemcpyHtoDAsync_v2((CUdeviceptr)to, from, size, stream));
    AFTER(start_context,
          kind == cudaMemcpyDeviceToHost
              ? driver.cuMemcpyDtoHAsync_v2(to, (CUdeviceptr)from, size, stream)
              : driver.cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, size, stream));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *pointer)
{
    AFTER(start_context, driver.cuIpcGetMemHandle((CUipcMemHandle *)handle, (CUdeviceptr)pointer));
}

cudaError_t cudaIpcOpenMemHandle(void **pointer, cudaIpcMemHandle_t handle, unsigned flags)
{
    CUipcMemHandle same;
    memcpy(&same, &handle, sizeof same);
    AFTER(start_context, driver.cuIpcOpenMemHandle_v2((CUdeviceptr *)pointer, same, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *pointer)
{
    AFTER(start_context, driver.cuIpcCloseMemHandle((CUdeviceptr)pointer));
}

cudaError_t cudaGetDeviceCount(int *count)
{
    AFTER(start_driver, driver.cuDeviceGetCount(count));
}

cudaError_t cudaSetDevice(int device)
{
    AFTER(start_driver, use_device(device));
}

cudaError_t cudaDeviceSynchronize(void)
{
    AFTER(start_context, driver.cuCtxSynchronize());
}

cudaError_t cudaDeviceReset(void)
{
    AFTER(start_context, reset());
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    AFTER(start_context, driver.cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    AFTER(start_context, driver.cuStreamDestroy_v2(stream));
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    AFTER(start_context, driver.cuStreamQuery(stream));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    AFTER(start_context, driver.cuStreamSynchronize(stream));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    AFTER(start_context, driver.cuStreamBeginCapture_v2(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    AFTER(start_context, driver.cuStreamEndCapture(stream, graph));
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    if (error == cudaSuccess)
        return "no error";
    return error == cudaErrorMemoryAllocation ? "out of memory" : "another error";
}
