"""What a program offers for timing, and its side of the protocol in ../worker.py."""

import os
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Work:
    """For paired.py, which needs the same result from every turn. Only the step is timed."""

    step: Callable[[], object]
    result: Callable[[], object]
    prepare: Callable[[], object] = lambda: None


def digest(array: Any) -> int:
    return zlib.crc32(array.tobytes())


def serve(
    step: Callable[[], object], steps: int, result: Callable[[], object], rewarm: bool = True
) -> None:
    """Each turn gives the median time of some steps, after one that may refill an idle cache."""
    if "history" in sys.argv:  # PyTorch's own record of tensors and their stacks
        sys.modules["torch"].cuda.memory._record_memory_history(max_entries=100_000)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # for what libraries print
    print("ready", file=answers, flush=True)
    while sys.stdin.read(1):
        if rewarm:
            step()
        seconds = []
        for _ in range(steps):
            start = time.perf_counter()
            step()
            seconds.append(time.perf_counter() - start)
        print(statistics.median(seconds) * 1e6, result(), file=answers, flush=True)
