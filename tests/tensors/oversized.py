"""Usage: oversized.py NAME [WORD...]. Jobs that are too large for a limit of 512 MiB.

The stress is for one of 96 MiB.
"""

import contextlib
import ctypes
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gpupool
import libraries
import torch

from tests.python import driver
from tests.python.driver import MIB
from tests.tensors.spikes import await_true

WORDS = sys.argv[2:]
MATMUL, OPTIMIZER, ELEMENTWISE = "gemm", "FusedOptimizer", "elementwise_kernel"
FAILING = (b"cuMemMap", b"cuMemCreate", b"cuMemSetAccess", b"cuMemAddressReserve")
FAILING += (b"cuMemcpyDtoDAsync_v2", b"cuStreamSynchronize", b"cuCtxRecordEvent")
sim = driver.library()
sim.sim_mapped_on_card.restype = sim.sim_calls.restype = ctypes.c_size_t


class Filled:
    """A tensor, or another library's block, with a word of its own in every other MiB."""

    def __init__(self, size, is_tensor=True):
        self.size = size
        self.owner = torch.empty(size) if is_tensor else libraries.take("libcublas.so.13", size)
        self.address = self.owner.address if is_tensor else self.owner
        self.value = random.getrandbits(8) | 1
        for place in self.places():
            driver.call("cuMemsetD8_v2", ctypes.c_uint64(place), self.value, ctypes.c_size_t(4))
        self.first = self.value * 0x01010101

    def places(self):
        end = self.address + self.size * MIB
        return [*range(self.address, end, 2 * MIB), end - 4]

    def check(self):
        first, *rest = map(driver.read_word, self.places())
        assert (first, set(rest)) == (self.first, {self.value * 0x01010101}), "bytes were lost"

    def on_card(self):
        return (
            sim.sim_mapped_on_card(ctypes.c_uint64(self.address), ctypes.c_size_t(self.size * MIB))
            / MIB
        )


def use(kernel, *buffers):
    driver.use_in_kernel(kernel, [each.address for each in buffers])


def assert_on_card(*buffers):
    assert [each.on_card() for each in buffers] == [each.size for each in buffers]


def allocate_async(size):
    block = ctypes.c_uint64()
    driver.call("cuMemAllocAsync", ctypes.byref(block), ctypes.c_size_t(size * MIB), None)


def copies():
    return sim.sim_calls(b"cuMemcpyDtoDAsync_v2")


def other_kernels(count=40):
    for _ in range(count):
        driver.launch(0)


def training_step(weights, layers, state=()):
    """Gives what was on the card of each activation, at the peak."""
    saved = []
    for _ in range(layers):
        saved.append(Filled(40))
        use(MATMUL, weights, *saved[-2:])
        assert_on_card(weights, *saved[-2:])
        other_kernels(20)
    at_peak = [each.on_card() for each in saved]
    while saved:
        gradient = Filled(20)
        use(MATMUL, weights, saved[-1], gradient)
        assert_on_card(weights, saved[-1], gradient)
        saved.pop().check()
        del gradient
        other_kernels(20)
    use(OPTIMIZER, weights, *state)
    for each in (weights, *state):
        each.check()
    return at_peak


def activations():
    def train():
        weights = Filled(100)
        for _ in range(3):
            at_peak = training_step(weights, 14)
        assert at_peak == sorted(at_peak), at_peak
        assert 148 <= 14 * 40 - sum(at_peak) <= 148 + 40, at_peak

    ThreadPoolExecutor().submit(train).result() if "thread" in WORDS else train()
    assert torch.flushed_devices == []
    print("ready", flush=True)
    if "stays" in WORDS:
        kept = [Filled(100) for _ in range(6)]
        sys.stdin.read()
        del kept


def optimizer_state():
    weights, state = Filled(100), [Filled(100), Filled(100)]

    def copies_nothing():
        before = copies()
        return training_step(weights, 8, state) == [40] * 8 and copies() == before

    await_true(copies_nothing)
    await_true(lambda: not gpupool.stats(0).spilled, lambda: training_step(weights, 2, state))
    assert_on_card(*state)


def unused_cache():
    """Each segment is kept by a tensor at its start, so that PyTorch cannot give it up."""
    keepers = []
    for _ in range(4):
        torch.empty(120)
        keepers += [Filled(4), torch.empty(116)]
    del keepers[1::2]
    large = Filled(300)
    assert_on_card(large, *keepers)
    assert copies() == 0
    reusers = [Filled(116) for _ in range(4)]
    for each in (large, *keepers, *reusers):
        each.check()


def freed_before_its_kernel():
    """An extension may take a temporary's address, and launch once the temporary has gone."""
    old = Filled(200)
    other_kernels()
    temporary, others = Filled(200), []
    other_kernels()
    others.append(Filled(200))
    temporary.owner = None
    use(MATMUL, old, *others)
    assert_on_card(old)
    temporary.check()


def freed_before_a_cut():
    """The tensor ends inside a page, whose free rest is the first to go to another allocator."""
    kept, temporary = Filled(308), Filled(202)
    other_kernels()
    temporary.owner = None
    allocate_async(2)
    assert (kept.on_card(), temporary.on_card(), gpupool.stats(0).held) == (308, 202, 510 * MIB)
    allocate_async(240)
    temporary.check()


def dropped_pages_are_released():
    torch.empty(400)
    keeper = Filled(4)
    large = torch.empty(420)
    assert_on_card(keeper)
    del keeper, large
    before = sim.sim_calls(b"cuMemMap")
    torch.empty_cache()
    gpupool.trim()
    assert (sim.sim_calls(b"cuMemMap"), gpupool.stats(0).held) == (before, 0)


def graph():
    torch.native.tensor_capture(True)
    temporary = Filled(100)
    temporary.owner = None
    torch.native.tensor_capture(False)
    kept = []
    for _ in range(3):
        kept.append(Filled(200))
        other_kernels()
    assert_on_card(temporary)
    allocate_async(480)
    assert temporary.on_card() < 100
    temporary.check()


def in_a_capture():
    old = Filled(400)
    other_kernels()
    torch.native.tensor_capture(True)
    new = Filled(200)
    torch.native.tensor_capture(False)
    assert (old.on_card(), new.on_card() < 200) == (400, True)
    del old
    await_true(lambda: new.on_card() == 200)
    new.check()


def beside_an_endless_kernel():
    old, gate = Filled(400), ctypes.c_int()
    driver.launch(1000, gate)
    new = torch.empty(200)
    assert old.on_card() == 400
    gate.value = 1
    driver.call("cuMemsetD8_v2", ctypes.c_uint64(new.address), 1, ctypes.c_size_t(200 * MIB))


def weights_over_the_card():
    """With large activations the weights take turns. In decoding they are read where they are."""
    weights = [Filled(100) for _ in range(6)]

    def forward(size):
        before = copies()
        for each in weights:
            output = torch.empty(size)
            use(MATMUL, each, output)
            assert size < 1 or each.on_card() == each.size
            other_kernels(10)
        return copies() - before

    *_, first, second = (forward(8) for _ in range(5))
    assert 0 < first + second <= 2 * 2 * 240 / 4
    forward(0.1)
    assert forward(0.1) + forward(0.1) == 0


def blocks():
    cold, hot = Filled(400, False), Filled(200, False)
    assert (cold.on_card(), hot.on_card()) == (400, 0)
    for _ in range(100):
        use(MATMUL, cold)
        use(MATMUL, hot)
    assert (cold.on_card(), hot.on_card()) == (400, 112)
    for _ in range(300):
        use(MATMUL, hot)
    assert_on_card(hot)

    def phases():
        before = copies()
        for block in [cold] * 20 + [hot] * 20:
            use(MATMUL, block)
        return copies() - before

    assert [phases() for _ in range(6)][-2:] == [0, 0]
    for each in (cold, hot):
        each.check()


def block_in_pytorchs_old_segment():
    kept = [Filled(100), Filled(400)]
    kept[0].owner = None
    other_kernels()
    kept.append(Filled(104))
    assert kept[0].on_card() < 100
    torch.empty_cache()
    block = Filled(100, False)
    kept.append(Filled(300))
    block.check()


def other_allocators():
    kept = [Filled(100) for _ in range(5)]
    other_kernels()
    allocate_async(200)
    assert 280 <= sum(each.on_card() for each in kept) <= 312
    for each in kept:
        each.check()


def for_half_a_minute():
    """Of a fast clock, by which Python's own sleep goes too."""
    kept, end = [Filled(500, False), Filled(20, False)], time.monotonic() + 30
    while time.monotonic() < end:
        ctypes.CDLL(None).usleep(1000)
    return kept


def loads_verbs():
    old = Filled(400)
    ctypes.CDLL(os.environ["VERBS"])
    time.sleep(1.2)
    other_kernels()
    new = Filled(200)
    use(MATMUL, new)
    with contextlib.suppress(RuntimeError):
        allocate_async(200)
    assert_on_card(old)


def stress():
    """Threads with streams of their own, beside captures, forks and a driver that fails."""
    seed, is_over = int(WORDS[0]), threading.Event()
    no_capture = threading.Lock()  # a tensor that is made in one would be the graph's

    def work(chance):
        stream, kept = ctypes.c_void_p(), []
        driver.use(0)
        driver.call("cuStreamCreate", ctypes.byref(stream), 1)
        for _ in range(int(WORDS[1])):
            with contextlib.suppress(torch.OutOfMemoryError), no_capture:
                kept.append(Filled(chance.randrange(3, 16)))
            used = chance.sample(kept, min(len(kept), 2))
            if used:
                used[0].first = chance.getrandbits(32)
                kernel = chance.choice((MATMUL, MATMUL, OPTIMIZER, ELEMENTWISE))
                driver.use_in_kernel(kernel, [each.address for each in used], used[0].first, stream)
            if len(kept) > chance.randrange(3, 8):
                await_true(lambda: sim.cuStreamQuery(stream) == 0, lambda: None)
                kept.pop(chance.randrange(len(kept))).check()
        await_true(lambda: sim.cuStreamQuery(stream) == 0, lambda: None)

    def disturb(chance):
        driver.use(0)
        while not is_over.wait(0.01):
            what = chance.randrange(12)
            if what == 0:
                with no_capture:
                    torch.native.tensor_capture(True)
                    time.sleep(0.002)
                    torch.native.tensor_capture(False)
            elif what == 1 and "forks" in WORDS:
                if os.fork() == 0:
                    os._exit(0)
                assert os.wait()[1] == 0
            elif what == 2:
                (torch.empty_cache if chance.randrange(2) else gpupool.trim)()
            else:
                sim.sim_fail(chance.choice(FAILING), chance.randrange(9), 1, 2)

    driver.use(0)
    with ThreadPoolExecutor(5) as pool:
        disturber = pool.submit(disturb, random.Random(seed))
        try:
            list(pool.map(work, [random.Random(10 * seed + thread) for thread in range(4)]))
        finally:
            is_over.set()
        disturber.result()
    assert copies() > int(WORDS[1])


globals()[sys.argv[1]]()
