"""Starts the real runtime that its argument names, and prints the driver functions that it kept.

It keeps them although it then fails to start, as it does on the simulated driver.
"""

import ctypes
import os
import struct
import sys

process = ctypes.CDLL(None)


class Symbol(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def symbol_at(address):
    symbol = Symbol()
    return symbol if process.dladdr(ctypes.c_void_p(address), ctypes.byref(symbol)) else None


def writable_pages(path):
    """The library's data, and the unnamed pages after them that the loader counts as its own."""
    with open("/proc/self/maps") as maps:
        rows = [line.split() for line in maps]
    for span, permissions, *_ in rows:
        page, end = (int(bound, 16) for bound in span.split("-"))
        while "w" in permissions and page < end and (own := symbol_at(page)) and own.file == path:
            yield ctypes.string_at(page, 4096)
            page += 4096


ctypes.CDLL("libcuda.so.1")  # or the runtime would unload it on failing
ctypes.CDLL(sys.argv[1]).cudaFree(None)
for contents in writable_pages(os.fsencode(sys.argv[1])):
    for (word,) in struct.iter_unpack("P", contents):
        if (kept := symbol_at(word)) and kept.address == word and kept.name.startswith(b"cu"):
            print(kept.name.decode(), os.path.basename(kept.file.decode()))
