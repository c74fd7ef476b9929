"""Usage: reuse.py NAME. Loops that give back what the newer allocators gave, and take it again."""

import ctypes
import random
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


def read_byte(tensor):
    byte = ctypes.c_ubyte()
    address = ctypes.c_uint64(tensor.address)
    driver.call("cuMemcpyDtoH_v2", ctypes.byref(byte), address, ctypes.c_size_t(1))
    return byte.value


def pages():
    """Prints the driver's mappings in each step. Some tensors stay, as gradients do."""
    chance, staying = random.Random(0), []
    for step in range(30):
        before = driver.library().sim_calls(b"cuMemMap")
        tensors = [
            torch.empty(chance.choice((20, 40, 80)) if step else 700)
            for _ in range(5 if step else 1)
        ]
        for mark, tensor in enumerate(tensors, 8 * step):
            driver.call("cuMemsetD8_v2", ctypes.c_uint64(tensor.address), mark, ctypes.c_size_t(1))
            tensor.mark = mark
        assert all(read_byte(tensor) == tensor.mark for tensor in staying + tensors)
        staying = chance.sample(tensors, 2) if step else []
        del tensors, tensor
        torch.empty_cache()
        print(driver.library().sim_calls(b"cuMemMap") - before)


def retained_page():
    """As NCCL takes a tensor's handle."""
    handle, tensor = ctypes.c_uint64(), torch.empty(20)
    before = driver.library().sim_calls(b"cuMemRelease")
    driver.call(
        "cuMemRetainAllocationHandle", ctypes.byref(handle), ctypes.c_uint64(tensor.address)
    )
    driver.call("cuMemRelease", handle)
    del tensor
    torch.empty_cache()
    assert driver.library().sim_calls(b"cuMemRelease") == before + 2


globals()[sys.argv[1]]()
if "waits" in sys.argv:
    print("ready", flush=True)
    sys.stdin.read()
