"""Just enough of the driver for a script, on a GPU or in simulation. Importing it loads nothing."""

import ctypes
import functools

MIB = 1 << 20


@functools.cache
def library():
    return ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    result = library()[name](*arguments)
    if result != 0:
        raise RuntimeError(f"{name} gave error {result}")


def has_started():
    return library().cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0


def use(device):
    context = ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)


def allocate(size):
    block = ctypes.c_uint64()
    call("cuMemAlloc_v2", ctypes.byref(block), ctypes.c_size_t(size))
    return block


def free(block):
    call("cuMemFree_v2", block)
