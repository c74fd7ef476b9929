"""PyTorch, CuPy and JAX in one process, passing arrays to one another without copies."""

import hashlib

import cupy
import jax.numpy as jnp
import numpy
import torch

cupy.cuda.set_allocator(None)
torch.manual_seed(0)
for step in range(30):
    # Whole numbers, so that the order of a parallel sum cannot matter.
    drawn = torch.randint(1000, (1 << (16 + step % 3 * 3),), dtype=torch.int32, device="cuda")
    ordered = cupy.sort(cupy.from_dlpack(drawn) * 3 + step)
    summed = jnp.cumsum(jnp.from_dlpack(ordered) % 7).block_until_ready()
    result = torch.from_dlpack(summed) + drawn
    print(hashlib.sha256(numpy.asarray(result.cpu())).hexdigest())
    torch.cuda.empty_cache()
print("finished")
