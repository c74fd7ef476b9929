"""Takes the preloaded gpupool out of a program's way, and puts it back, while the program runs.

Two processes of one program differ by more than gpupool costs, so one process has to be both
contenders. A jump to the original function is written over the start of each hook, on x86-64.
"""

import contextlib
import ctypes
import mmap
import os
import re
import subprocess
from collections.abc import Iterator

# Frees stay hooked, because a block from gpupool may be freed in the other contender's turn.
BYPASSED = {
    "libcuda.so.1": r"cu(Launch|GraphLaunch|Memcpy|Memset|EventRecord|StreamWait|MemAlloc_v2)\w*",
    "libc10.so": r"_ZN3c10\d+reportMemoryUsage\w*",
}


def jump_to(address: int) -> bytes:
    return b"\x48\xb8" + address.to_bytes(8, "little") + b"\xff\xe0"  # through %rax


def find_jumps() -> dict[int, bytes]:
    libc = ctypes.CDLL(None)
    libc.dlvsym.restype = ctypes.c_void_p
    # The usual dlsym is gpupool's, which would give its own hooks.
    prototype = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
    dlsym = prototype(libc.dlvsym(None, b"dlsym", b"GLIBC_2.2.5"))
    library = os.environ["LD_PRELOAD"]
    exports = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True).split()
    ours = ctypes.CDLL(library)._handle
    jumps = {}
    for original, pattern in BYPASSED.items():
        with contextlib.suppress(OSError):
            theirs = ctypes.CDLL(original)._handle
            for name in filter(re.compile(pattern).fullmatch, exports):
                if target := dlsym(theirs, name.encode()):
                    jumps[dlsym(ours, name.encode())] = jump_to(target)
    return jumps


class Bypass:
    def __init__(self) -> None:
        self.jumps = find_jumps()
        self.hooks = {at: ctypes.string_at(at, len(jump)) for at, jump in self.jumps.items()}
        everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        for at in self.jumps:
            page = ctypes.c_void_p(at - at % mmap.PAGESIZE)
            if ctypes.CDLL(None).mprotect(page, 2 * mmap.PAGESIZE, everything):
                raise OSError("cannot write to gpupool's code")

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """No other thread may be calling CUDA as it begins and ends."""
        self._write(self.jumps)
        try:
            yield
        finally:
            self._write(self.hooks)

    @staticmethod
    def _write(codes: dict[int, bytes]) -> None:
        for at, code in codes.items():
            ctypes.memmove(at, code, len(code))
