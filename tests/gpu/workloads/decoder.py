"""Fills the card, frees it, and makes a video decoder, whose memory no hook sees."""

import ctypes
from ctypes import byref, c_int, c_short, c_size_t, c_ulong, c_void_p

driver, video = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnvcuvid.so.1")
H264, CHROMA_420 = 4, 1


class Description(ctypes.Structure):
    """CUVIDDECODECREATEINFO"""

    _fields_ = (
        ("size", c_ulong * 2),
        ("surfaces", c_ulong),
        ("format", c_int * 2),
        ("options", c_ulong * 6),
        ("display_area", c_short * 4),
        ("output_format", c_int * 2),
        ("target_size", c_ulong * 2),
        ("output_surfaces", c_ulong),
        ("rest", c_ulong * 7),
    )


def fill_and_free():
    blocks, block = [], c_void_p()
    for size in (4 << 30, 256 << 20, 16 << 20):
        while driver.cuMemAlloc_v2(byref(block), c_size_t(size)) == 0:
            blocks.append(block.value)
    for address in blocks:
        driver.cuMemFree_v2(c_void_p(address))


context, decoder = c_void_p(), c_void_p()
driver.cuInit(0)
driver.cuDevicePrimaryCtxRetain(byref(context), 0)
driver.cuCtxSetCurrent(context)
fill_and_free()
fill_and_free()
frame = (3840, 2160)
description = Description(frame, 20, (H264, CHROMA_420), target_size=frame, output_surfaces=2)
print(video.cuvidCreateDecoder(byref(decoder), byref(description)))
