"""Moves large tensors and arrays both ways, and prints what arrives."""

import zlib

import cupy
import numpy
import torch

words = numpy.random.default_rng(0).integers(1 << 31, size=(17 << 20) + 3, dtype=numpy.int32)
for non_blocking, stream in ((False, torch.cuda.default_stream()), (True, torch.cuda.Stream())):
    with torch.cuda.stream(stream):
        source = torch.from_numpy(words[1:].copy())
        tensor = source.to("cuda", non_blocking=non_blocking)
        source.zero_()
        print(zlib.crc32((tensor + 1)[1:].cpu().numpy()))
print(zlib.crc32((cupy.asarray(words) + 1).get()))
