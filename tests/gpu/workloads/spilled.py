"""Usage: spilled.py NAME [SECONDS|SEED]. Work on memory that a limit has sent to the host."""

import contextlib
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cupy
import torch

MIB = 1 << 20


def fill_the_card():
    return torch.empty(torch.cuda.mem_get_info()[0] - 24 * MIB, dtype=torch.uint8, device="cuda")


def texture():
    fetch = cupy.RawKernel(
        """extern "C" __global__ void fetch(cudaTextureObject_t from, float *to)
           { to[threadIdx.x] = tex1Dfetch<float>(from, threadIdx.x); }""",
        "fetch",
    )
    fetched, ballast = cupy.zeros(256, "f"), fill_the_card()
    source = cupy.arange(16 * MIB, dtype="f")
    kinds, textures = cupy.cuda.runtime, cupy.cuda.texture
    resource = textures.ResourceDescriptor(
        kinds.cudaResourceTypeLinear,
        arr=source,
        chDesc=textures.ChannelFormatDescriptor(32, 0, 0, 0, kinds.cudaChannelFormatKindFloat),
        sizeInBytes=source.nbytes,
    )
    reading = textures.TextureDescriptor(readMode=kinds.cudaReadModeElementType)
    fetch((1,), (256,), (textures.TextureObject(resource, reading), fetched))
    assert fetched.tolist() == list(range(256))
    return ballast


def graph():
    """Kernels, a copy and a memset, captured on memory that was spilled beforehand."""
    ballast = fill_the_card()
    first, second = (torch.ones(16 * MIB, device="cuda") for _ in range(2))
    recorded = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recorded):
        first += 1
        second.copy_(first)
        second[:4].zero_()
    for _ in range(3):
        recorded.replay()
    assert second[3:5].tolist() == [0, 4]
    return ballast


def between_frameworks():
    ballast = fill_the_card()
    made = torch.full((16 * MIB,), 3.0, device="cuda")
    assert cupy.asarray(made)[-1].item() == 3
    assert torch.as_tensor(cupy.from_dlpack(made), device="cuda").data_ptr() == made.data_ptr()
    return ballast


def in_turn():
    first, second = cupy.zeros(150 * MIB, "i"), cupy.zeros(150 * MIB, "i")
    for _ in range(50):
        second += 1
    assert (second.min(), second.max(), first.max()) == (50, 50, 0)


def churn():
    """Every word of every tensor is checked, though each is changed just before its turn ends."""
    seed = int(sys.argv[2])
    capturing = threading.Lock()  # PyTorch empties its cache for a capture, and forbids that in one

    def filled(chance):
        start, length = chance.randrange(1000), chance.randrange(MIB // 2, 30 * MIB)
        return [torch.arange(start, start + length, dtype=torch.int32, device="cuda"), start]

    def work(chance):
        with torch.cuda.stream(torch.cuda.Stream()):
            kept = []
            for _ in range(200):
                with capturing:
                    kept.append(filled(chance))
                changed = chance.choice(kept)
                changed[0].add_(3)
                changed[1] += 3
                if len(kept) > chance.randrange(10, 20):
                    tensor, start = kept.pop(chance.randrange(len(kept)))
                    with capturing:
                        assert bool((tensor.diff() == 1).all()) and int(tensor[0]) == start

    def replay(chance):
        for _ in range(4):
            with capturing:
                (source, start), graph = filled(chance), torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                    result = ((source + 1) * 2 - source * 2).sum() + source[0]
            for _ in range(10):
                time.sleep(0.03)
                with capturing:
                    graph.replay()
                    assert int(result) == 2 * len(source) + start
            if os.fork() == 0:
                os._exit(0)
            assert os.wait()[1] == 0

    torch.ones(1, device="cuda")
    with ThreadPoolExecutor(5) as pool:
        jobs = enumerate([work] * 4 + [replay])
        for job in [pool.submit(job, random.Random(10 * seed + n)) for n, job in jobs]:
            job.result()


def stress():
    end = time.monotonic() + float(sys.argv[2])

    def in_pytorch(size):
        assert torch.full((size * MIB,), 7, dtype=torch.uint8, device="cuda")[-1].item() == 7

    def in_cupy(size):
        assert cupy.full(size * MIB, 9, "B")[-1].item() == 9

    def capture(_):
        stream = cupy.cuda.Stream(non_blocking=True)
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeRelaxed)
        time.sleep(0.001)
        stream.end_capture()
        time.sleep(0.05)

    def fork(_):
        if os.fork() == 0:
            os._exit(0)
        assert os.wait()[1] == 0
        time.sleep(0.5)

    def repeat(step):
        chance = random.Random(step.__name__)
        while time.monotonic() < end:
            with contextlib.suppress(MemoryError, torch.OutOfMemoryError):
                step(chance.randrange(100, 800))

    threading.excepthook = lambda failure: (print(failure, file=sys.stderr), os._exit(1))
    threads = [threading.Thread(target=repeat, args=[s]) for s in (in_pytorch, in_cupy, capture)]
    for thread in threads:
        thread.start()
    repeat(fork)
    for thread in threads:
        thread.join()


globals()[sys.argv[1]]()
