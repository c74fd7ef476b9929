"""Usage: habits.py NAME [changed]. Ways to waste time; `changed` follows the advice."""

import ctypes
import sys

from tests.python.driver import MIB, allocate, call, free, use


def pin(size):
    block = ctypes.c_void_p()
    call("cuMemAllocHost_v2", ctypes.byref(block), ctypes.c_size_t(size))
    return block


def churns():
    for _ in range(1000):
        free(allocate(64 * MIB))


def pins():
    for _ in range(40):
        call("cuMemFreeHost", pin(64 * MIB))


def frees_after_work():
    target = allocate(1024 * MIB)
    for _ in range(1000):
        temporary = allocate(MIB)
        call("cuMemsetD8Async", target, 0, ctypes.c_size_t(1024 * MIB), None)
        free(temporary)


def copies():
    size = 256 * MIB
    target, source = allocate(size), pin(size) if "changed" in sys.argv else bytes(size)
    for _ in range(20):
        call("cuMemcpyHtoD_v2", target, source, ctypes.c_size_t(size))


use(0)
globals()[sys.argv[1]]()
