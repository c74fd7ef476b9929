"""Usage: spikes.py NAME [WORD...]. Jobs that need more than the card of 1000 MiB, for a while."""

import contextlib
import ctypes
import importlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import gpupool
import libraries
import torch

from tests.python import driver

WORDS = sys.argv[2:]
CUBLAS = "libcublas.so.13"


def spilled():
    return gpupool.stats(0).spilled >> 20


def pinned():
    driver.library().sim_pinned_bytes.restype = ctypes.c_size_t
    return driver.library().sim_pinned_bytes() >> 20


def step(size, empty=torch.empty):
    """Its tensors live for all but a moment, so a flush at any other time frees nothing."""
    kept = [empty(size), empty(size)]
    driver.launch(0.001)
    time.sleep(0.005)
    return len(kept)


def await_true(condition, meanwhile=lambda: time.sleep(0.01)):
    end = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < end
        meanwhile()


def go_on_until_nothing_is_spilled():
    await_true(lambda: not spilled(), lambda: step(300))


def spike():
    weights = torch.empty(300)
    for _ in range(0 if "at_once" in WORDS else 10):
        step(300)
    step(640 if "huge" in WORDS else 450)
    go_on_until_nothing_is_spilled()
    return weights


def spike_and_wait():
    weights = spike()
    time.sleep(1.4)
    assert "unflushed" not in WORDS or torch.flushed_devices == []
    print("after", file=sys.stderr)
    return weights


def runs_ahead():
    """As in PyTorch, the host is done with a step long before the device, which spilling slows."""

    def queue_and_wait(size, seconds):
        kept = [torch.empty(size), torch.empty(size)]
        driver.launch(seconds)
        del kept
        driver.call("cuStreamSynchronize", None)

    weights = torch.empty(300)
    queue_and_wait(450, 3)
    queue_and_wait(300, 1.3 if spilled() else 0)
    assert not spilled()
    return weights


def spills_late_in_each_step():
    """Mostly no tensor is in host memory, but the first one holds a segment that is too large."""

    def slow_step():
        first = torch.empty(300)
        time.sleep(0.1)
        return first, torch.empty(300)

    weights = torch.empty(300)
    step(450)
    await_true(lambda: not spilled(), slow_step)
    assert torch.flushed_devices == [0]
    return weights


def two_spikes():
    weights = torch.empty(300)
    step(450)
    go_on_until_nothing_is_spilled()
    kept = pinned()
    assert kept > 0
    driver.library().sim_fail(b"cuMemHostAlloc", 0, 9, 2)
    step(450)
    assert gpupool.stats(0).peak_spilled
    assert pinned() <= kept
    go_on_until_nothing_is_spilled()
    torch.empty_cache()
    gpupool.trim(0)
    assert pinned() == 0
    return weights


def host_runs_short():
    def leave(mebibytes):
        with open(os.environ["OTHER_MEMINFO"] + ".new", "w") as file:
            print(f"MemTotal: {10000 << 10} kB\nMemAvailable: {mebibytes << 10} kB", file=file)
        os.replace(file.name, os.environ["OTHER_MEMINFO"])

    weights = torch.empty(900)
    leave(1000)
    with contextlib.suppress(torch.OutOfMemoryError):
        torch.empty(400)
    assert pinned() == 0
    leave(1500)
    torch.empty(400)
    torch.empty_cache()
    assert pinned() > 0
    leave(1000)
    await_true(lambda: not pinned())
    return weights


def always_too_large():
    weights, end = torch.empty(300), time.monotonic() + 1.2
    while time.monotonic() < end:
        step(450)
    assert torch.flushed_devices == []
    return weights


def in_numba():
    """Prints the most that was spilled, while its frames fit and after one that does not."""
    array = importlib.import_module("numba.cuda.cudadrv.driver").Array
    for _ in range(4):
        array(600)
    print(gpupool.stats(0).peak_spilled >> 20)
    kept = [array(600), array(500)]
    print(gpupool.stats(0).peak_spilled >> 20)
    return kept


def in_mem_pool():
    kept = torch.empty(600)
    if "cached" in WORDS:
        del kept
    torch.native.tensor_use_mem_pool(True)
    torch.empty(700)


def beside_an_endless_kernel():
    """Prints how often in 60 seconds, of a fast clock, the job was held up for one."""

    def launch_on():
        gate, held = ctypes.c_int(), 0
        driver.use(0)
        [torch.empty(450), torch.empty(450)].clear()
        driver.launch(1000, gate)
        end = time.monotonic() + 60
        while (began := time.monotonic()) < end:
            driver.launch(0)
            ctypes.CDLL(None).usleep(5000)  # Python's own sleep goes by the clock
            held += time.monotonic() - began > 0.9
        gate.value = 1
        return held

    weights = torch.empty(300)
    with ThreadPoolExecutor() as pool:
        print(pool.submit(launch_on).result())
    return weights


def own_flush_first():
    kept = torch.empty(600)
    with contextlib.suppress(torch.OutOfMemoryError):
        torch.empty(3000)
    spilled_before = gpupool.stats(0).peak_spilled
    del kept
    for empty in (torch.empty, importlib.import_module("cupy").empty):
        for size in (700, 800):
            kept = empty(size)
            assert not spilled()
            del kept
    assert gpupool.stats(0).peak_spilled == spilled_before


def one_tensor_lives_on():
    weights = torch.empty(900)
    kept = torch.empty(200)
    torch.empty(400)
    del weights
    await_true(lambda: spilled() == 200)
    return kept


def in_cupy():
    pool = importlib.import_module("cupy")
    weights = pool.empty(300)
    step(450, pool.empty)
    assert spilled() == 450
    await_true(lambda: not spilled())
    return weights


def off_the_main_thread():
    """gpupool cannot pause it between steps, so it relies on the job's own pauses."""

    def train():
        weights = torch.empty(300)
        step(450)
        await_true(lambda: not spilled(), lambda: (step(300), time.sleep(0.1)))
        return weights

    ThreadPoolExecutor().submit(train).result()


def never_retries():
    libraries.take(CUBLAS, 900)
    libraries.take(CUBLAS, int(WORDS[0]))
    print("ready", flush=True)
    sys.stdin.read()


def larger_than_the_card():
    torch.empty(1500)


def many_times():
    library = libraries.load(CUBLAS)
    libraries.take(CUBLAS, 900)
    for _ in range(20):
        library.library_free(libraries.take(CUBLAS, 200))
        ctypes.CDLL(None).usleep(40000)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
