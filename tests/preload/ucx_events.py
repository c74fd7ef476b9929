"""Usage: ucx_events.py FOLDER. Has the UCX in that folder follow CUDA's memory, and allocates."""

import ctypes
import sys

from tests.python import driver

MEMORY_FREE = 1 << 21  # UCM_EVENT_MEM_TYPE_FREE

driver.use(0)
ucm = ctypes.CDLL(f"{sys.argv[1]}/libucs.so.0", ctypes.RTLD_GLOBAL)
frees = []


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64), ctypes.c_void_p)
def note_free(_kind, event, _argument):
    frees.append((event[0], event[1]))


assert ucm.ucm_set_event_handler(MEMORY_FREE, 0, note_free, None) == 0, "UCX has no hooks"
made = []
for size in [4096, 4096, 3 << 20, 8 << 20] * 3:
    block = driver.allocate(size)
    made.append((block.value, size))
    driver.free(block)
assert frees == made, frees
