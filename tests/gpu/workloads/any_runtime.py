"""Ordinary calls of the CUDA runtime that its argument names, with what each one gave."""

import ctypes
import sys

runtime = ctypes.CDLL(sys.argv[1])
DEVICE_TO_HOST = 2

for turn in range(1, 9):
    size = ctypes.c_size_t(4 << 20)
    block, pinned = ctypes.c_void_p(), ctypes.c_void_p()
    results = [
        runtime.cudaMalloc(ctypes.byref(block), size),
        runtime.cudaMallocHost(ctypes.byref(pinned), size),
        runtime.cudaMemset(block, turn, size),
        runtime.cudaMemcpy(pinned, block, size, DEVICE_TO_HOST),
    ]
    arrived = ctypes.string_at(pinned, size.value) == bytes([turn]) * size.value
    results += [runtime.cudaFreeHost(pinned), runtime.cudaFree(block)]
    print(arrived, *results)

print("freed twice", runtime.cudaFree(block), runtime.cudaGetLastError())
too_much = ctypes.c_size_t(1 << 50)
print("too much", runtime.cudaMalloc(ctypes.byref(block), too_much), runtime.cudaGetLastError())
