"""Usage: shortages.py NAME [changed]. Ways to run out of memory; `changed` follows the advice."""

import sys

import torch

CHANGED = "changed" in sys.argv


def tensor(mebibytes):
    return torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda")


def holds():
    tensor(1024)
    kept = [torch.zeros(16 << 20, dtype=torch.uint8, device="cuda") for _ in range(64)]  # holds
    return kept, tensor(1024)


def fragments():
    tensor(2000)
    pinning = tensor(40)
    return pinning, tensor(2020)


def too_large():
    tensor(6 << 10)


def capped():
    torch.cuda.set_per_process_memory_fraction(1.0 if CHANGED else 0.001)
    tensor(1024)


def graph():
    recorded = torch.cuda.CUDAGraph()
    if not CHANGED:
        with torch.cuda.graph(recorded):
            tensor(1500).zero_()
    tensor(1500)


def then_cupy():
    import cupy

    tensor(5 << 10)
    if CHANGED:
        torch.cuda.empty_cache()
    cupy.empty(4 << 30, "B")  # CuPy asks


def after_cupy():
    import cupy

    cupy.empty(5 << 30, "B")
    if CHANGED:
        cupy.get_default_memory_pool().free_all_blocks()
    tensor(4 << 10)


def after_jax():
    import jax.numpy

    jax.numpy.ones(4).block_until_ready()
    tensor(4 << 10)


def skips_batches():
    for size in range(20):
        try:
            tensor(4000 + size)
        except torch.OutOfMemoryError:
            [tensor(1) for _ in range(100)]


globals()[sys.argv[1]]()
