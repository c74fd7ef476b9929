"""Eight copies of 4 KiB from pinned memory, in one call of CUDA 13."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_void_p

driver = ctypes.CDLL("libcuda.so.1")
COUNT, SIZE, IN_STREAM_ORDER = 8, 4096, 1

context, stream, host, device = (c_void_p() for _ in range(4))
driver.cuInit(0)
driver.cuDevicePrimaryCtxRetain(byref(context), 0)
driver.cuCtxSetCurrent(context)
driver.cuStreamCreate(byref(stream), 1)
driver.cuMemAllocHost_v2(byref(host), c_size_t(2 * COUNT * SIZE))
driver.cuMemAlloc_v2(byref(device), c_size_t(2 * COUNT * SIZE))

targets, sources = (
    (c_void_p * COUNT)(*(start.value + 2 * i * SIZE for i in range(COUNT)))
    for start in (device, host)
)
sizes, attributes = (c_size_t * COUNT)(*[SIZE] * COUNT), (c_int * 6)(IN_STREAM_ORDER)
batch = (targets, sources, sizes, c_size_t(COUNT), attributes, byref(c_size_t(0)), c_size_t(1))
print(driver.cuMemcpyBatchAsync_v2(*batch, stream), driver.cuStreamSynchronize(stream))
