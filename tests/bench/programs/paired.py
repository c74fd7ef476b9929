"""Usage: paired PROCESSES PAIRS MODULE:FUNCTION[:ARGUMENT]...

Times each work with and without the preloaded gpupool, by turns in one process. Several processes
take each turn together. Each line printed is "WORK bare|ours MICROSECONDS RESULT".
"""

import contextlib
import importlib
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.synchronize import Barrier

from tests.bench.programs.bypass import Bypass
from tests.bench.programs.turns import Work

LONGEST_TURN = 300  # seconds


def take_turns(works: dict[str, Callable[[], Work]], pairs: int, barrier: Barrier) -> None:
    answers = os.dup(1)
    os.dup2(2, 1)  # for what libraries print
    bypass = Bypass()
    for name, make in works.items():
        work = make()
        # The first pair warms up, and the order within the pairs alternates.
        for turn in range(-2, 2 * pairs):
            is_bare = turn % 4 in (1, 2)
            with bypass.applied() if is_bare else contextlib.nullcontext():
                work.prepare()
                barrier.wait(LONGEST_TURN)
                start = time.perf_counter()
                work.step()
                barrier.wait(LONGEST_TURN)
                microseconds = (time.perf_counter() - start) * 1e6
                line = f"{name} {'bare' if is_bare else 'ours'} {microseconds} {work.result()}\n"
            if turn >= 0:
                os.write(answers, line.encode())
        del work


def maker_of(name: str) -> Callable[[], Work]:
    module, function, *arguments = name.split(":")
    found = getattr(importlib.import_module(f"tests.bench.programs.{module}"), function)
    return partial(found, *arguments)


def main() -> int:
    count, pairs = map(int, sys.argv[1:3])
    works = {name: maker_of(name) for name in sys.argv[3:]}
    forking = multiprocessing.get_context("fork")
    barrier = forking.Barrier(count)
    processes = [
        forking.Process(target=take_turns, args=(works, pairs, barrier)) for _ in range(count)
    ]
    for process in processes:
        process.start()
    # One that fails would leave the others waiting for it.
    while any(process.is_alive() for process in processes):
        if any(process.exitcode for process in processes):
            barrier.abort()
        time.sleep(0.5)
    return int(any(process.exitcode for process in processes))


if __name__ == "__main__":
    sys.exit(main())
