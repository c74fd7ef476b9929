"""Figures, verdicts, trimming and scopes, for a script under `gpupool run -- python train.py`.

Nothing here starts CUDA, so it is safe before a fork, or before CUDA_VISIBLE_DEVICES is set.
"""

import contextlib
import ctypes
import dataclasses
import operator
import os
from collections.abc import Iterator

from . import _native
from ._native import Error

__all__ = [
    "Error",
    "Holder",
    "Stats",
    "Verdict",
    "holders",
    "is_loaded",
    "library_path",
    "scope",
    "stats",
    "trim",
    "verdict",
]


@dataclasses.dataclass(frozen=True)
class Stats:
    """One device's figures in this process, as in `gpupool_statistics`. Sizes are in bytes."""

    live: int
    held: int
    pending: int
    cached: int
    stranded: int
    peak_live: int
    peak_held: int
    allocations: int
    hits: int
    frees: int
    retries: int
    failures: int
    pinned_live: int
    pinned_held: int
    pinned_cached: int
    staged_copies: int
    staged_bytes: int
    unpooled: int = 0
    tensors: int = 0
    peak_tensors: int = 0
    framework_cached: int = 0
    tensor_failures: int = 0
    spilled: int = 0
    peak_spilled: int = 0


@dataclasses.dataclass(frozen=True)
class Holder:
    """What one line has in use through one library, as in `gpupool_holder`."""

    line: str | None
    library: str | None
    bytes: int
    growth: int
    is_sampled: bool
    is_reserved: bool


@dataclasses.dataclass(frozen=True)
class Verdict:
    """Why memory ran out, as in `gpupool_explanation`. What is not known is None."""

    cause: str
    why: str
    remedy: str
    text: str
    roles: dict[str, int] | None
    needed_bytes: int | None
    fitting_batch: int | None


def library_path() -> str:
    """The library that came with this package, for LD_PRELOAD."""
    return os.path.join(os.path.dirname(os.path.realpath(__file__)), "libgpupool.so")


def is_loaded() -> bool:
    """Whether this process was started with gpupool."""
    return _native.is_loaded


def stats(device: int | None = None) -> Stats:
    """The figures of a device, by default the thread's current one. All 0 until CUDA starts."""
    figures = (ctypes.c_uint64 * len(dataclasses.fields(Stats)))()
    ordinal = _started_device(device)
    if ordinal is not None:
        _native.call("gpupool_stats", ordinal, figures, ctypes.c_size_t(ctypes.sizeof(figures)))
    return Stats(*figures)


def holders(device: int | None = None) -> list[Holder]:
    """The lines that have most in use on a device now, largest first. The rest are summed."""
    rows = (_native.Holder * 100)()
    count = ctypes.c_size_t(len(rows))
    ordinal = _started_device(device)
    if ordinal is None:
        return []
    _native.call("gpupool_holders", ordinal, rows, ctypes.byref(count))
    return [
        Holder(
            row.line and row.line.decode(),
            row.library and row.library.decode(),
            row.bytes,
            row.growth,
            bool(row.is_sampled),
            bool(row.is_reserved),
        )
        for row in rows[: count.value]
    ]


def verdict() -> Verdict | None:
    """The verdict on the last out-of-memory, or None where there has been none."""
    _require_library()
    found = _native.Explanation()
    _native.call("gpupool_verdict", ctypes.byref(found), ctypes.c_size_t(ctypes.sizeof(found)))
    if found.cause is None:
        return None
    roles = {role: getattr(found, role) for role in _native.ROLES}
    return Verdict(
        found.cause.decode(),
        found.why.decode(errors="replace"),
        found.remedy.decode(errors="replace"),
        found.text.decode(errors="replace"),
        roles if any(roles.values()) else None,
        found.needed or None,
        found.fitting_batch or None,
    )


def trim(device: int | None = None) -> int:
    """Gives a device's cache back to the driver, by default every device's. Returns the bytes."""
    named = _ordinal(device)
    if not is_loaded() or _native.current_device() is None:
        return 0
    total = 0
    for ordinal in range(_device_count()) if named is None else [named]:
        released = ctypes.c_size_t()
        _native.call("gpupool_trim", ordinal, ctypes.byref(released))
        total += released.value
    return total


@contextlib.contextmanager
def scope(name: str) -> Iterator[None]:
    """Names this thread's allocations in the log, in a `with` block or a decorated function.

    Scopes nest, as in "train/forward". Without gpupool they do nothing.
    """
    if not isinstance(name, str):
        raise TypeError(f"a scope's name must be a str, not {type(name).__name__}")
    if not name or "\0" in name:
        raise ValueError("a scope's name must not be empty, or hold a null character")
    if not is_loaded():
        yield
        return
    _native.call("gpupool_scope_push", name.encode(errors="backslashreplace"))
    try:
        yield
    finally:
        _native.call("gpupool_scope_pop")


def _require_library() -> None:
    if not is_loaded():
        raise Error("gpupool is not loaded: start the program with `gpupool run -- python ...`")


def _ordinal(device: int | None) -> int | None:
    """Checked here, because ctypes would wrap a large number round to another device."""
    if device is None:
        return None
    ordinal = operator.index(device)
    if not 0 <= ordinal < 2**31:
        raise Error(f"there is no device {ordinal}")
    return ordinal


def _started_device(device: int | None) -> int | None:
    """That device, or else the thread's current one. None until CUDA starts."""
    named = _ordinal(device)
    _require_library()
    current = _native.current_device()
    if current is None or (named is None and _device_count() == 0):
        return None
    return current if named is None else named


def _device_count() -> int:
    count = ctypes.c_int()
    _native.call("gpupool_device_count", ctypes.byref(count))
    return count.value
