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
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.synchronize import Barrier

from tests.bench.programs.bypass import Bypass
from tests.bench.programs.turns import Work

LONGEST_TURN = 300  # seconds


def maker_of(name: str) -> Callable[[], Work]:
    module, function, *arguments = name.split(":")
    found = getattr(importlib.import_module(f"tests.bench.programs.{module}"), function)
    return partial(found, *arguments)


def take_turns(work: Work, pairs: int, barrier: Barrier, bypass: Bypass) -> Iterator[str]:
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
            result = work.result()
        if turn >= 0:
            yield f"{'bare' if is_bare else 'ours'} {microseconds} {result}"


def measure(names: list[str], pairs: int, barrier: Barrier) -> None:
    answers = os.dup(1)
    os.dup2(2, 1)  # for what libraries print
    # Only after the fork, because some packages start CUDA as they are imported.
    makers = [maker_of(name) for name in names]
    bypass = Bypass()
    for name, make in zip(names, makers, strict=True):
        for line in take_turns(make(), pairs, barrier, bypass):
            os.write(answers, f"{name} {line}\n".encode())


def main() -> int:
    count, pairs = map(int, sys.argv[1:3])
    forking = multiprocessing.get_context("fork")
    barrier = forking.Barrier(count)
    processes = [
        forking.Process(target=measure, args=(sys.argv[3:], pairs, barrier)) for _ in range(count)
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
