"""Usage: shortages.py NAME [changed] [full]. Ways to run out of memory.

`changed` follows the advice. `full` first takes all of the card but 8 GiB.
"""

import contextlib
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


def fragments_then_cupy():
    import cupy

    tensor(2000)
    pinning = tensor(40)
    arrays = cupy.empty(100 << 20, "B")
    return pinning, arrays, cupy.empty(1800 << 20, "B")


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


def after_cupys_graph():
    """PyTorch cannot have the memory of the graph's temporary, which CuPy's cache holds."""
    import cupy

    source, stream = cupy.ones(1 << 30, "B"), cupy.cuda.Stream(non_blocking=True)
    ((source + 3) * 2).sum().item()
    with stream:
        stream.begin_capture()
        result = (source + 3) * 2
        recorded = stream.end_capture()
    zeros = []
    with contextlib.suppress(torch.OutOfMemoryError):
        while True:
            zeros.append(tensor(1024).zero_())
    torch.cuda.synchronize()
    recorded.launch(stream)
    stream.synchronize()
    assert result[0] == 8
    assert zeros
    assert not any(each[:64].cpu().any() for each in zeros)


def fill_the_cache():
    tensor((torch.cuda.mem_get_info()[0] >> 20) - 4)


def then_cublas():
    square = torch.ones(64, 64, device="cuda")
    fill_the_cache()
    assert (square @ square)[0, 0] == 64


def then_nccl():
    summed = torch.ones(4, device="cuda")
    torch.distributed.init_process_group(
        "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    fill_the_cache()
    torch.distributed.all_reduce(summed)
    torch.cuda.synchronize()
    torch.distributed.destroy_process_group()


def notebook():
    torch.ones(1, device="cuda")
    fill_the_cache()
    print("ready", flush=True)
    sys.stdin.read()


def modest():
    tensor(4 << 10).zero_()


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


if "full" in sys.argv:
    torch.ones(1, device="cuda")
    ballast = tensor((torch.cuda.mem_get_info()[0] >> 20) - (8 << 10))
globals()[sys.argv[1]]()
