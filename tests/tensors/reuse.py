"""Usage: reuse.py NAME. Loops that give memory back through the newer allocators, and take it again."""

import ctypes
import sys

import torch

from tests.python import driver

MIB = driver.MIB
ON_CARD = (ctypes.c_int * 8)(1, 0, 1, 0)
READ_WRITE = (ctypes.c_int * 3)(1, 0, 3)
NOTHING = ctypes.c_uint64(0)


def buffers():
    """As JAX's platform allocator."""
    handle, address, size = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.c_size_t(64 * MIB)
    driver.use(0)
    for _ in range(200):
        driver.call("cuMemCreate", ctypes.byref(handle), size, ON_CARD, NOTHING)
        driver.call("cuMemAddressReserve", ctypes.byref(address), size, NOTHING, NOTHING, NOTHING)
        driver.call("cuMemMap", address, size, NOTHING, handle, NOTHING)
        driver.call("cuMemSetAccess", address, size, READ_WRITE, ctypes.c_size_t(1))
        driver.call("cuMemUnmap", address, size)
        driver.call("cuMemRelease", handle)
        driver.call("cuMemAddressFree", address, size)


def rounds():
    block = ctypes.c_uint64()
    driver.use(0)
    for _ in range(200):
        driver.call("cuMemAllocAsync", ctypes.byref(block), ctypes.c_size_t(64 * MIB), None)
        driver.call("cuMemFreeAsync", block, None)
        driver.call("cuCtxSynchronize")


def pages():
    """Prints the driver's mappings in each step. Some tensors stay, so the pages come out of order."""
    staying = [torch.empty(20) for _ in range(6)][::2]
    for length in (5, 5, 5, 5, 2, 5, 2):
        before = driver.library().sim_calls(b"cuMemMap")
        tensors = [torch.empty(size) for size in (60, 20, 100, 20, 40)[:length]]
        del tensors
        torch.empty_cache()
        print(driver.library().sim_calls(b"cuMemMap") - before)
    return staying


globals()[sys.argv[1]]()
if "waits" in sys.argv:
    print("ready", flush=True)
    sys.stdin.read()
