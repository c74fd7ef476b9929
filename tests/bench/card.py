"""The card as an onlooker without gpupool sees it."""

import contextlib
import ctypes
from collections.abc import Iterator


class Card:
    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self._call("cuCtxSetCurrent", context)

    def _call(self, symbol: str, *arguments: object) -> None:
        if result := getattr(self.driver, symbol)(*arguments):
            raise OSError(f"{symbol} returned {result}")

    def name(self) -> str:
        text = ctypes.create_string_buffer(100)
        self._call("cuDeviceGetName", text, len(text), 0)
        return text.value.decode()

    def free_bytes(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self._call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value

    @contextlib.contextmanager
    def filled_but_for(self, left: int) -> Iterator[None]:
        block = ctypes.c_uint64()
        self._call("cuMemAlloc_v2", ctypes.byref(block), ctypes.c_size_t(self.free_bytes() - left))
        try:
            yield
        finally:
            self._call("cuMemFree_v2", block)
