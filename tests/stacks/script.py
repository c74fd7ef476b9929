"""Usage: script.py EXTENSION CASE. Allocates, and prints the frames that Python itself sees."""

import asyncio
import atexit
import ctypes
import itertools
import json
import os
import sys
import threading
import time

extension = ctypes.CDLL(sys.argv[1])
sizes = itertools.count(1000)


def told():
    """Gives a new size, once it has printed its caller's frames."""
    size, frames, frame = next(sizes), [], sys._getframe(1)
    while frame:
        frames.append([frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno or 0])
        frame = frame.f_back
    os.write(1, json.dumps([size, frames]).encode() + b"\n")
    return size


def leaf():
    assert extension.extension_allocate(told()) == 0


class Layer:
    def __init__(self):
        leaf()

    @property
    def weight(self):
        return leaf()

    def __getitem__(self, _):
        return leaf()

    def __del__(self):
        leaf()


def batches():
    for _ in range(2):
        yield leaf()
    yield from (leaf() for _ in range(2))


async def serve():
    await asyncio.sleep(0)
    leaf()


def forms():
    # Often enough for the interpreter to specialise each call.
    for _ in range(80):
        layer = Layer()
        [layer.weight, layer[0], *batches()]
    sorted(
        [1, 2],
        key=lambda _: leaf() or 0,
    )
    try:
        raise ValueError
    except ValueError:
        leaf()
    asyncio.run(serve())
    atexit.register(leaf)


def generated():
    """Code objects that die, and leave their addresses to others that are nearly the same."""
    code = compile("leaf()", "<same>", "exec")
    for member, form in (("co_filename", str), ("co_name", str), ("co_firstlineno", int)):
        for number in range(10, 40):
            exec(code.replace(**{member: form(number)}))
    for gap in (*range(20, 40), 200, 5000, 70000):
        exec(compile("pass" + "\n" * gap + "leaf()", "<same>", "exec"))
    exec(compile("leaf(" + "\n" * 300 + "*[leaf()][1:])\nleaf()", "<backwards>", "exec"))


def names():
    class Name(str):
        pass

    for name in ("é", "数据", "😀", '"\\\n\x1b</script>', Name("plain"), Name("数")):
        exec(
            compile("def größe数(): leaf()\ngröße数()", "x", "exec").replace(co_filename=name),
            {"leaf": leaf},
        )


def traced():
    def trace(*_):
        return trace

    sys.settrace(trace)
    forms()
    sys.settrace(None)


def deep(levels=400):
    return deep(levels - 1) if levels else leaf()


def threads():
    workers = [threading.Thread(target=lambda n=n: [deep(n) for _ in range(50)]) for n in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def await_other_thread():
    while not extension.extension_is_waiting():
        time.sleep(0.001)


def while_another_has_the_gil():
    thread = threading.Thread(target=lambda: extension.extension_allocate_once_held(told()))
    thread.start()
    await_other_thread()
    ctypes.PyDLL(sys.argv[1]).extension_hold_until_allocated()
    thread.join()


def while_another_has_the_loaders_lock():
    """As threadpoolctl has it, in a callback that waits for the GIL."""
    inside, allocated = threading.Event(), threading.Event()

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
    def visit(*_):
        inside.set()
        if not allocated.wait(20):
            os._exit(1)
        return 1

    leaf()  # CUDA's start loads libraries
    thread = threading.Thread(target=ctypes.CDLL(None).dl_iterate_phdr, args=[visit, None])
    thread.start()
    inside.wait()
    sorted([0], key=lambda _: leaf())  # a native stack that is new
    allocated.set()
    thread.join()


def with_the_gil():
    ctypes.PyDLL(sys.argv[1]).extension_allocate(told())


def daemons_at_exit():
    def cycle(levels):
        return cycle(levels - 1) if levels else extension.extension_cycle()

    for _ in range(4):
        threading.Thread(target=cycle, args=[250], daemon=True).start()
    await_other_thread()


def a_daemon_after_the_last_call():
    """atexit's callbacks run backwards, so this one comes after gpupool's."""
    asked, done = threading.Semaphore(0), threading.Semaphore(0)

    def answer():
        while asked.acquire():
            leaf()
            done.release()

    def ask():
        asked.release()
        done.acquire()

    atexit.register(ask)
    threading.Thread(target=answer, daemon=True).start()
    ask()


def a_daemon_after_a_subinterpreter():
    """For CPython's own private module, which has had two names."""
    name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    interpreters = __import__(name)
    interpreters.destroy(interpreters.create())
    a_daemon_after_the_last_call()


globals()[sys.argv[2]]()
