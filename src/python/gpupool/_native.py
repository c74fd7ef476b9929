"""The calls of gpupool.h, in whichever copy of the library the process was started with."""

import ctypes
import os

# Loading the library here would be too late for it to pool, so it is only looked for.
_process = ctypes.CDLL(None)
is_loaded: bool = hasattr(_process, "gpupool_stats")

ROLES = ("weights", "gradients", "optimizer", "activations", "kv_cache", "other")
_CUDA_ERROR_NOT_INITIALIZED = 3

if is_loaded:
    _process.gpupool_message.restype = ctypes.c_char_p


class Error(RuntimeError):
    """gpupool is not loaded, or it refused a call."""

    __module__ = "gpupool"


class Holder(ctypes.Structure):
    _fields_ = (
        ("line", ctypes.c_char_p),
        ("library", ctypes.c_char_p),
        ("bytes", ctypes.c_uint64),
        ("growth", ctypes.c_uint64),
        ("is_sampled", ctypes.c_uint32),
        ("is_reserved", ctypes.c_uint32),
    )


class Explanation(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("cause", "why", "remedy", "text")),
        *((name, ctypes.c_uint64) for name in (*ROLES, "needed", "fitting_batch")),
    )


def call(name: str, *arguments: object) -> None:
    if _process[name](*arguments) != 0:
        raise Error(_process.gpupool_message().decode(errors="replace"))


def current_device() -> int | None:
    """0 in a thread that has none. None until the program starts CUDA, which this never does."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return None
    device = ctypes.c_int(0)
    result = driver.cuCtxGetDevice(ctypes.byref(device))
    if result == _CUDA_ERROR_NOT_INITIALIZED:
        return None
    return device.value if result == 0 else 0
