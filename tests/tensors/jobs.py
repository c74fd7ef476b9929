"""Usage: jobs.py NAME [WORD...]. Small jobs on the stand-in, for a card of 1000 MiB.

A word is a change that a user has made. Tests find lines by their comments.
"""

import code
import contextlib
import ctypes
import functools
import gc
import json
import os
import random
import sys
import threading
import time

import torch
import transformers
from libraries import load, take
from torch.nn.modules.module import Module

from tests.python import driver

WORDS = sys.argv[2:]


def cupy(size):
    take("cupy_backends/runtime.so", size)


def need():
    torch.empty(500)  # a temporary
    kept = [torch.empty(16) for _ in range(40)]  # holds everything
    return kept, torch.empty(250 if "smaller" in WORDS else 500)  # asks


def too_large():
    torch.empty(600 if "smaller" in WORDS else 3000)


def fragments():
    torch.empty(600)
    pinning = torch.empty(20)
    return pinning, cupy(620) if "cupy" in WORDS else torch.empty(620)


def graph():
    if "eager" not in WORDS:
        torch.native.tensor_capture(True)
        torch.empty(600)
        torch.native.tensor_capture(False)
    cupy(620) if "cupy" in WORDS else torch.empty(620)


def leak():
    model, kept = transformers.Model(4), []
    weights = torch.empty(300)  # weights
    for _ in range(100):
        activations = model(10)  # forward
        result = torch.empty(20)  # the leak
        torch.backward(30)
        del activations
        kept += [result] * ("dropped" not in WORDS)
    return weights


def leak_behind_five_lines():
    five = [
        torch.empty(150),
        torch.empty(150),
        torch.empty(150),
        torch.empty(150),
        torch.empty(150),
    ]
    for _ in range(100):
        torch.empty(100)
        five.append(torch.empty(10))  # the small leak


def concatenation():
    model, gathered = transformers.Model(1), None
    for step in range(1, 100):
        model(2)
        gathered = torch.empty(20 * step)  # gathers
    return gathered


def trainer():
    transformers.train(transformers.Model(2), 300, leaks=True)  # trains


def slow_leak():
    transformers.train(transformers.Model(2), 30, leaks="dropped" not in WORDS)  # trains briefly


class Deep(Module):
    def forward(self):
        kept = []
        for _ in range(100):
            scores = torch.empty(20)
            kept.append(torch.empty(20))
            del scores


def deep_model():
    Deep()()


def constructor():
    weights = []
    for _ in range(100):
        weights.append(torch.empty(16))
        weights.append(torch.empty(4))


def generation():
    transformers.generate(100)


def varying_batches():
    chance, model = random.Random(int(WORDS[0])), transformers.Model(1)
    for _ in range(chance.randrange(5, 60)):
        output = model(chance.randrange(1, 60))[-1]
        torch.backward(2)
    return output, torch.empty(999)


def full_buffer():
    replay = []
    for step in range(200):
        torch.empty(50)
        if step < 40:
            replay.append(torch.empty(10))
        torch.empty(2)
    torch.empty(700)


def buffer_of_each_epoch():
    for length in (60, 200):
        results = []
        for _ in range(length):
            torch.empty(50)
            results.append(torch.empty(10))


def large_forward():
    weights = torch.empty(100)
    return weights, transformers.Model(40)(10)  # one line


def everything():
    take("libcublas.so.13", 32)
    kept = [
        torch.empty(10),
        torch.empty(10),
        torch.empty(10),
        torch.empty(10),
    ]
    return kept, transformers.Model(40)(10)


def host_faults():
    """Each of gpupool's own allocations fails in turn, under a library that allows for that."""
    kept = [torch.empty(2)]
    host = (ctypes.c_long * 4).in_dll(ctypes.CDLL(None), "host_allocator")
    for count in (1, 1 << 30):
        for first in range(25):
            host[2:] = host[0] + first, host[0] + first + count
            exec(compile("kept.append(torch.empty(4))", f"/own/{count}-{first}.py", "exec"))
            with contextlib.suppress(torch.OutOfMemoryError):
                torch.empty(2000)
    host[2:] = 0, 0
    del kept[1:]
    need()


def then_cupy():
    torch.empty(600)
    if "emptied" in WORDS:
        torch.empty_cache()
    cupy(1001 if "larger" in WORDS else 500)  # CuPy asks


def full_then_cupy():
    kept = torch.empty(600)
    torch.empty(300)
    torch.empty_cache()
    cupy(500)
    return kept


def after_cupy():
    cupy(100 if "freed" in WORDS else 600)  # CuPy takes
    if "captured" in WORDS:
        torch.native.tensor_capture(True)
        torch.native.tensor_capture(False)
    take("libcublas.so.13", 32)
    torch.empty(500)


def after_jax():
    preallocates = os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") != "false"
    take("jax_plugins/xla.so", 750 if preallocates or "needed" in WORDS else 50)
    torch.empty(500)


def graph_that_allocates():
    stream, graph, executable = (ctypes.c_void_p() for _ in range(3))
    driver.use(0)
    driver.call("cuStreamCreate", ctypes.byref(stream), 1)
    driver.call("cuStreamBeginCapture_v2", stream, 2)
    driver.call("cuMemAllocAsync", ctypes.byref(graph), ctypes.c_size_t(500 << 20), stream)
    driver.call("cuStreamEndCapture", stream, ctypes.byref(graph))
    driver.call("cuGraphInstantiateWithFlags", ctypes.byref(executable), graph, ctypes.c_uint64())
    cupy(400)
    driver.call("cuGraphLaunch", executable, stream)


def capped():
    torch.native.tensor_set_cap((600 if "raised" in WORDS else 100) << 20)
    torch.empty(500)


def modest():
    torch.empty(500)


def skips_batches():
    for step in range(50):
        try:
            torch.empty(2000 + step)
        except torch.OutOfMemoryError:
            [torch.empty(1) for _ in range(100)]
    if "then_fails" in WORDS:
        need()


def flushes():
    torch.empty(600)
    torch.empty(700)


def small_tensors():
    many = [torch.empty(0.25) for _ in range(1600)]  # many small
    fewer = [torch.empty(0.125) for _ in range(1600)]  # fewer small
    exact = torch.empty(1)  # just exact
    return many, fewer, exact, torch.empty(500)


def make_tensors_fast():
    for _ in range(5000):
        torch.empty(2)


def busy():
    weights = [torch.empty(3) for _ in range(10)]  # before the loop
    make_tensors_fast()
    many = [torch.empty(4) for _ in range(1500)]  # many after it
    fewer = [torch.empty(3) for _ in range(1000)]  # fewer after it
    return weights, many, fewer, torch.empty(8), torch.empty(9000)  # large after it


def busy_fragments():
    make_tensors_fast()
    whole = [torch.empty(1000) for _ in range(12)]
    pinning = []
    while whole:
        whole.pop()
        pinning += [torch.empty(5), torch.empty(995)]
    del pinning[1::2]
    cupy(8000)


def busy_leak():
    kept = []
    make_tensors_fast()
    while True:
        torch.empty(50)
        kept.append(torch.empty(6))  # leaks in a busy job


def code_in_the_place_of_other_code():
    kept = []
    for line in range(1, 7):
        exec(compile("\n" * (line - 1) + "kept.append(torch.empty(100))", "made.py", "exec"))
    return kept, torch.empty(999)


def short_lived_threads():
    kept = []

    def work():
        kept.append(torch.empty(1 / 1024))  # each thread's first
        kept.extend(torch.empty(0.5) for _ in range(4))  # each thread's rest

    for _ in range(200):
        (thread := threading.Thread(target=work)).start()
        thread.join()
    return kept, torch.empty(999)


def fails_now_and_then():
    chance, kept = random.Random(3), []
    for _ in range(600):
        try:
            kept.append(torch.empty(chance.choice([0.01, 2, 9, 40, 120])))
        except torch.OutOfMemoryError:
            print("failed")
            kept.clear()
        if len(kept) > 25:
            kept.pop(chance.randrange(len(kept)))


def generated():
    kept = []
    for name in WORDS:
        exec(compile("kept.append(torch.empty(100))", name, "exec"))  # runs it
    return kept, torch.empty(999)


def many_lines():
    kept = []
    for line in range(20000):
        exec(compile("kept[:] = [torch.empty(20)]", f"/own/{line}.py", "exec"))
    return kept, torch.empty(990)


def totals():
    """Prints PyTorch's own figures as it ends, with tensors still live."""
    chance, kept, peaks = random.Random(1), {}, [0, 0]
    torch.native.tensor_use_device(1)
    for _ in range(600):
        made = torch.empty(chance.choice([0.01, 0.9, 1, 7, 30]))
        peaks = list(map(max, peaks, [torch.memory_allocated(), torch.memory_reserved()]))
        kept[chance.randrange(20)] = made
    torch.native.tensor_report_one_on_cpu(1 << 30)
    torch.empty_cache()
    assert torch.native.profiler_checksum() == torch.native.tensor_checksum()
    print(json.dumps([torch.memory_allocated(), torch.memory_reserved(), *peaks]))
    for tensor in (made, *kept.values()):
        tensor.address = 0


def peak_then_less():
    early = torch.empty(400)  # at the peak
    gradient = torch.backward(50)
    del early, gradient
    return [torch.empty(100) for _ in range(3)]  # later


def threads_and_forks():
    def work():
        for _ in range(300):
            torch.empty(2)

    inherited = torch.empty(4)
    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if os.fork() == 0:
        del inherited
        os._exit(0)
    assert os.wait()[1] == 0


def waits():
    """Holds some memory, and then does as it is told: each line is a statement."""
    torch.empty(400)
    kept = [torch.empty(300)]  # the largest
    kept.append(torch.empty(50))  # the second
    take("libcublas.so.13", 32)
    print("ready", flush=True)
    for statement in sys.stdin:
        exec(statement)
        print("done", flush=True)
    return kept


def grow(kept, size, steps):
    for _ in range(steps):
        torch.empty(4)
        kept.append(torch.empty(size))  # grows


def week():
    """Under a fast clock. Many lines with long names, and failures, until a week has gone by."""
    kept, end, step = {}, time.monotonic() + 7 * 24 * 3600, 0
    while time.monotonic() < end:
        step += 1
        source = f"kept[{step % 40}] = torch.empty({1 + step % 7})"
        exec(compile(source, f"/own/{step % 300:0>110}.py", "exec"))
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(2000 * (step % 50 == 0) + 1)
    return kept, torch.empty(990)


def idles_on_its_cache():
    kept = torch.empty(100)
    torch.empty(600)
    time.sleep(float(WORDS[0]))
    print("ready", flush=True)
    return kept, sys.stdin.read()


def asleep():
    """An engine's own allocator serves a tensor, and gives its memory back."""
    kept = torch.empty(600)
    torch.native.tensor_report_plugged_in(800)
    return kept, torch.empty(500)


def tries_a_plan():
    assert not torch.native.tensor_allocate(2000 << 20)
    if "last" not in WORDS:
        torch.empty(1)
        torch.tell_of_error()  # of another kind


def skip(size):
    try:
        torch.empty(size)
    except torch.OutOfMemoryError:
        pass


def serves():
    kept = torch.empty(600)
    for size in (2000, 500, 501, 2001):
        thread = threading.Thread(target=skip, args=[size])
        thread.start()
        thread.join()
    print("ready", flush=True)
    return kept, sys.stdin.read()


def console():
    shell = code.InteractiveConsole(globals())
    shell.push("torch.empty(2000)")
    shell.push("torch.empty(2000)")
    print("ready", flush=True)
    sys.stdin.read()


def prints_its_traceback_slowly():
    def show(*_):
        os.write(2, b"the start of a traceback, ")
        time.sleep(0.3)
        os.write(2, b"and its end\n")
        if "abruptly" in WORDS:
            os._exit(1)

    sys.excepthook = show
    torch.empty(2000)


def ends_abruptly():
    skip(2000)
    os._exit(1)


def cached_by_cupy():
    from cupy import empty

    empty(600)
    torch.empty(500)


def catches_cupys():
    """CuPy raises from compiled code, so no Python runs between the failure and the handler."""
    allocate = functools.partial(load("cupy_backends/runtime.so").library_allocate, 2000 << 20)
    try:
        raise MemoryError
    except MemoryError:
        allocate()
        torch.empty(1)


def watches_the_collector():
    """The inspector makes thousands of objects as it is loaded, which would start a collection."""
    gc.collect()
    gc.set_threshold(300)
    settings = collectors_settings()
    collections = []
    gc.callbacks.append(lambda *_: collections.append(threading.get_ident()))
    assert not torch.native.tensor_allocate(2000 << 20)
    torch.tell_of_error()
    assert collectors_settings() == settings and set(collections) <= {threading.get_ident()}


@contextlib.contextmanager
def an_inspection():
    """Its body starts while another thread's error is being inspected."""
    many = [[] for _ in range(300_000)]
    sys.setswitchinterval(0.0001)
    failing = threading.Thread(target=lambda: (driver.use(0), skip(2000)))
    failing.start()
    while "<gpupool>" not in {each.f_code.co_filename for each in sys._current_frames().values()}:
        assert failing.is_alive(), "the inspection was missed"
    yield many
    failing.join()


def collectors_settings():
    return gc.isenabled(), gc.get_threshold()


def child_has(settings):
    if os.fork() == 0:
        os._exit(collectors_settings() != settings)
    return os.wait()[1] == 0


def forks_during_an_inspection():
    """The inspector's thread does not come along to let the child collect again."""
    settings = collectors_settings()
    with an_inspection():
        assert child_has(settings)
    gc.disable()
    gc.set_threshold(1234)
    assert child_has(collectors_settings()), "the program's own choice must stand"


def sets_the_collector_during_an_inspection():
    older = gc.get_threshold()[1:]
    with an_inspection():
        gc.disable()
        gc.set_threshold(1234)
    assert collectors_settings() == (False, (1234, *older)), collectors_settings()


def asks_for_the_verdict():
    import gpupool

    tries_a_plan()
    assert gpupool.verdict() is None
    kept = torch.empty(600)
    skip(500)
    tries_a_plan()
    verdict = gpupool.verdict()
    assert (verdict.cause, verdict.roles, verdict.fitting_batch) == ("need", None, None), verdict
    assert "500 MiB" in verdict.why
    assert verdict.text.endswith(f"Cause: {verdict.why}\nTo do: {verdict.remedy}\n"), verdict
    return kept


globals()[sys.argv[1]]()
