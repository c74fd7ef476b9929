"""The program's side of the protocol in ../worker.py."""

import statistics
import sys
import time
from collections.abc import Callable


def serve(
    step: Callable[[], object], steps: int, result: Callable[[], object], rewarm: bool = True
) -> None:
    """Each turn gives the median time of some steps, after one that may refill an idle cache."""
    print("ready", flush=True)
    while sys.stdin.read(1):
        if rewarm:
            step()
        seconds = []
        for _ in range(steps):
            start = time.perf_counter()
            step()
            seconds.append(time.perf_counter() - start)
        print(statistics.median(seconds) * 1e6, result(), flush=True)
