"""Usage: rescues.py NAME [WORD...]. Jobs in which one library needs what another has cached."""

import contextlib
import ctypes
import importlib
import os
import random
import signal
import sys
import threading
import time

import gpupool
import libraries
import torch

from tests.python import driver

WORDS = sys.argv[2:]
CUBLAS = "libcublas.so.13"
SIZE = 512 << 20


def cupy():
    return importlib.import_module("cupy")


def fill_pytorchs_cache():
    torch.empty(600)
    assert torch.memory_reserved() >= 600 << 20


def gets(size, **how):
    with contextlib.suppress(MemoryError):
        return libraries.load(CUBLAS).library_free(libraries.take(CUBLAS, size, **how))
    return False


def in_thread(work):
    def run():
        driver.use(0)
        work()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def cupy_after_pytorch():
    kept = torch.empty(100)
    fill_pytorchs_cache()
    cupy().empty(500)
    assert (torch.flushed_devices, cupy().flushed_devices) == ([0], [])
    return kept


def pytorch_after_cupy():
    torch.empty(2)
    cupy().empty(600)
    torch.empty(500)
    assert (torch.flushed_devices, cupy().flushed_devices) == ([], [0])


@contextlib.contextmanager
def capturing():
    stream = ctypes.c_void_p()
    driver.call("cuStreamCreate", ctypes.byref(stream), 1)
    driver.call("cuStreamBeginCapture_v2", stream, 2)
    yield
    driver.call("cuStreamEndCapture", stream, ctypes.byref(ctypes.c_void_p()))
    driver.call("cuStreamDestroy_v2", stream)


def cache_in_a_graph():
    """The graph has the address of a temporary, which its framework takes for free."""
    owner = torch if "pytorch" in WORDS else cupy()
    driver.use(0)
    if "warm" in WORDS:
        owner.empty(600)
    with capturing():
        owner.empty(600)
    gets(500)
    with contextlib.suppress(MemoryError, torch.OutOfMemoryError):
        (cupy() if owner is torch else torch).empty(500)
    assert owner.flushed_devices == []
    return owner


def cache_after_a_graph():
    cache_in_a_graph().get_default_memory_pool().free_all_blocks()
    torch.empty_cache()
    cupy().empty(600)
    assert gets(500)


def own_retry_first():
    asker, other = (torch, cupy()) if "pytorch" in WORDS else (cupy(), torch)
    other.empty(200)
    asker.empty(500)
    asker.empty(600)
    assert other.flushed_devices == []


def after_both():
    torch.empty(400)
    cupy().empty(400)
    libraries.take(CUBLAS, 900)


def second_device():
    torch.native.tensor_use_device(1)
    fill_pytorchs_cache()
    libraries.take(CUBLAS, 500)
    assert torch.flushed_devices == [1]


def unpooled():
    """Each of the driver's other ways of taking memory, from a library that does not retry."""
    out = ctypes.c_uint64()
    properties = (ctypes.c_int * 8)(1, 0, 1)
    shape = (ctypes.c_size_t * 3)(8192, 4096, 4 << 32 | 0x20)
    image = ctypes.create_string_buffer(b".global .align 4 .b8 table[%d];" % SIZE)
    arguments = {
        "cuMemAllocAsync": (SIZE, 0, 0),
        "cuMemCreate": (SIZE, ctypes.addressof(properties), 0),
        "cuArrayCreate_v2": (ctypes.addressof(shape), 0, 0),
        "cuModuleLoadData": (ctypes.addressof(image), 0, 0),
    }[WORDS[0]]
    fill_pytorchs_cache()
    words = (ctypes.c_size_t * 4)(ctypes.addressof(out), *arguments)
    assert libraries.load(CUBLAS).library_call(driver.library()[WORDS[0]], words)


def not_imported():
    libraries.take("cupy_backends/runtime.so", 600)
    assert not gets(500)
    assert "cupy" not in sys.modules


def hopeless():
    fill_pytorchs_cache()
    assert not gets(1001)
    assert torch.flushed_devices == []


def raising():
    fill_pytorchs_cache()
    torch._C._cuda_emptyCache = lambda: 1 / 0
    assert not gets(500)
    del torch._C._cuda_emptyCache
    assert gets(500)


def asker_has_the_gil():
    fill_pytorchs_cache()
    assert not gets(500, keeping_gil=True)
    time.sleep(0.1)
    assert torch.memory_reserved() > 0, "a flush that was given up must not happen later"
    assert gets(500)


def another_thread_has_the_gil():
    """And gives it up only once the allocation has returned."""
    path = os.path.join(os.path.dirname(os.environ["STAND_IN_C10"]), "../stacks/libextension.so")
    fill_pytorchs_cache()
    library = ctypes.CDLL(path)
    thread = in_thread(lambda: library.extension_allocate_once_held(ctypes.c_size_t(SIZE)))
    while not library.extension_is_waiting():
        time.sleep(0.001)
    ctypes.PyDLL(path).extension_hold_until_allocated()
    thread.join()
    assert torch.memory_reserved() > 0


def asker_has_pytorchs_lock():
    fill_pytorchs_cache()
    torch.native.tensor_hold_lock(True)
    assert not gets(500)
    driver.launch(0)
    torch.native.tensor_hold_lock(False)
    assert any(gets(500) or time.sleep(0.01) for _ in range(500))


def collective():
    """The kernel ends only after the allocation has returned, and the program has gone on."""
    gate = ctypes.c_int()
    fill_pytorchs_cache()
    driver.launch(100, gate)
    threading.Timer(0.05, lambda: (driver.use(0), driver.launch(0))).start()
    assert not gets(500)
    began = time.monotonic()
    assert not gets(500)
    assert time.monotonic() - began < 2, "it waited for the same kernel again"
    torch.empty(1)
    gate.value = 1
    driver.call("cuCtxSynchronize")
    assert gets(500)


def busy_device():
    fill_pytorchs_cache()
    done = threading.Event()

    def launch_on():
        while not done.is_set():
            driver.launch(0.02, keeping_gil="launches_keep_gil" in WORDS)
            time.sleep(0.015)

    driver.launch(0.1)
    thread = in_thread(launch_on)
    assert gets(500)
    done.set()
    thread.join()


def capture():
    fill_pytorchs_cache()
    torch.native.tensor_capture(True)
    assert not gets(500)
    assert torch.flushed_devices == []
    torch.native.tensor_capture(False)
    assert gets(500)


def exit_during_a_flush():
    begun = threading.Event()

    def flush_slowly():
        begun.set()
        time.sleep(0.2)
        os.write(1, b"whole\n")

    fill_pytorchs_cache()
    torch._C._cuda_emptyCache = flush_slowly
    in_thread(lambda: gets(500))
    begun.wait()


def fork_during_a_flush():
    inherited = torch.empty(1)
    fill_pytorchs_cache()
    torch._C._cuda_emptyCache = torch.native.tensor_hold_lock_briefly
    torch.native.tensor_is_locked.restype = ctypes.c_bool
    thread = in_thread(lambda: gets(500))
    while thread.is_alive() and not torch.native.tensor_is_locked():
        time.sleep(0.001)
    if os.fork() == 0:
        del inherited
        os._exit(0)
    assert os.wait()[1] == 0
    thread.join()


def fork_as_a_thread_enters_python():
    """With slow_unlock.c. The child needs the lock that guards Python's list of threads."""
    with_the_lock = ctypes.c_int.in_dll(ctypes.CDLL(None), "threads_with_the_lock")

    def fail():
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(2000)

    fill_pytorchs_cache()
    thread = in_thread(fail if "inspector" in WORDS else lambda: gets(500))
    while not with_the_lock.value:
        assert thread.is_alive(), "no thread of gpupool's took the lock"
        time.sleep(0.001)
    if (child := os.fork()) == 0:
        os._exit(0)
    if not any(os.waitpid(child, os.WNOHANG)[0] or time.sleep(0.01) for _ in range(1000)):
        os.kill(child, signal.SIGKILL)
        sys.exit("the child hangs")
    thread.join()


def notebook():
    cache_in_a_graph() if "graph" in WORDS else fill_pytorchs_cache()
    if "busy" in WORDS:
        in_thread(lambda: [(driver.launch(0), time.sleep(0.1)) for _ in range(1000)])
    print("ready", flush=True)
    sys.stdin.read()


def beside_a_notebook():
    """Prints whether it fitted at first, and after a few seconds."""
    driver.use(0)
    at_first = gets(500)
    time.sleep(float(WORDS[0]))
    print(at_first, gets(500) or any(gets(500) or time.sleep(0.1) for _ in range(int(WORDS[1]))))


def stress():
    """Three libraries fight for the card, beside launches, captures and forks."""
    pool, weights = cupy(), torch.empty(350)
    may_capture, is_over = threading.Event(), threading.Event()
    # A tensor that is made during the capture would rule out PyTorch's flushes for good.
    tensor_or_capture = threading.Lock()

    def make_tensor(size):
        with tensor_or_capture:
            torch.empty(size)

    def capture_once(_):
        # Any capture can rule out CuPy's.
        may_capture.wait()
        with tensor_or_capture, capturing():
            time.sleep(0.001)
        time.sleep(0.02)

    def fork_once(_):
        if os.fork() == 0:
            os._exit(0)
        assert os.wait()[1] == 0
        time.sleep(0.2)

    def repeat(step, chance):
        while not is_over.is_set():
            with contextlib.suppress(MemoryError, torch.OutOfMemoryError):
                step(chance.randrange(100, 700))
            time.sleep(0.001)

    def wait_for(what, has_happened):
        assert any(has_happened() or time.sleep(0.01) for _ in range(3000)), f"no {what}"

    threading.excepthook = lambda failure: (print(failure, file=sys.stderr), os._exit(1))
    steps = [make_tensor, pool.empty, gets, lambda _: driver.launch(0.0002), capture_once]
    steps += [fork_once] if "forks" in WORDS else []
    threads = [in_thread(lambda s=s: repeat(s, random.Random(steps.index(s)))) for s in steps]
    wait_for("flush of PyTorch", lambda: torch.flushed_devices)
    wait_for("flush of CuPy", lambda: pool.flushed_devices)
    if "GPUPOOL_SPILL" in os.environ:
        wait_for("spill", lambda: gpupool.stats(0).peak_spilled)
    may_capture.set()
    time.sleep(float(WORDS[0]))
    is_over.set()
    for thread in threads:
        thread.join()
    return weights


globals()[sys.argv[1]]()
