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


class Fill(ctypes.Structure):
    """What the simulated driver's one kernel takes."""

    _fields_ = (
        ("target", ctypes.c_uint64),
        ("gate", ctypes.POINTER(ctypes.c_int)),
        ("nanoseconds", ctypes.c_uint64),
        ("words", ctypes.c_uint),
        ("value", ctypes.c_uint),
    )


def use_in_kernel(name, addresses, value=None, stream=None):
    """In simulation only: a kernel with those pointers. It may soon write to the first."""
    fill = Fill(addresses[0], None, 500_000, 1, value) if value is not None else Fill()
    pointers = [fill, *map(ctypes.c_uint64, addresses)]
    arguments = (ctypes.c_void_p * len(pointers))(*map(ctypes.addressof, pointers))
    call("cuLaunchKernel", _ptx(name, len(addresses)), *[1] * 6, 0, stream, arguments, None)


@functools.cache
def _ptx(name, pointers):
    return f".entry {name}(.param fill{', .param pointer' * pointers})".encode()


def read_word(address):
    word = ctypes.c_uint()
    call("cuMemcpyDtoH_v2", ctypes.byref(word), ctypes.c_uint64(address), ctypes.c_size_t(4))
    return word.value


def launch(seconds, gate=None, keeping_gil=False):
    """In simulation only: a kernel that runs for so long, or until the integer `gate` is set."""
    fill = Fill(0, gate if gate is None else ctypes.pointer(gate), int(seconds * 1e9))
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(fill))
    driver = ctypes.PyDLL("libcuda.so.1") if keeping_gil else library()
    assert driver.cuLaunchKernel(b"", 1, 1, 1, 1, 1, 1, 0, None, arguments, None) == 0
