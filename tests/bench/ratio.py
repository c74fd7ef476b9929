"""The ratio of two contenders' times, from turns that were taken side by side."""

import math
import statistics
from collections.abc import Callable
from dataclasses import astuple, dataclass

from tests.bench.results import Cell

_MOST_GROUPS = 10
# Student's t for a 95% interval, by the number of groups. With more groups the last is too wide.
_T = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36, 9: 2.31, _MOST_GROUPS: 2.26}


@dataclass
class Estimate:
    """A figure, and its 95% interval."""

    value: float
    low: float
    high: float

    @staticmethod
    def exact(value: float) -> "Estimate":
        return Estimate(value, value, value)

    def mapped(self, rising: Callable[[float], float]) -> "Estimate":
        return Estimate(rising(self.value), rising(self.low), rising(self.high))


def extreme(pick: Callable[..., float], estimates: list[Estimate]) -> Estimate:
    """The least or the greatest of several."""
    return Estimate(*map(pick, zip(*map(astuple, estimates), strict=True)))


def ratio(over: Cell, under: Cell) -> Estimate:
    """The host's speed drifts, so each turn is compared only with the other's of the same round.

    Turns that follow each other are alike, and so are those of one process. So the samples are
    the medians of whole processes, or of runs of turns where there is only one process.
    """
    logs = [math.log(a / b) for a, b in zip(over.microseconds, under.microseconds, strict=True)]
    count = over.processes if over.processes > 1 else min(len(logs), _MOST_GROUPS)
    groups = [
        statistics.median(logs[len(logs) * n // count : len(logs) * (n + 1) // count])
        for n in range(count)
    ]
    mean, margin = statistics.fmean(groups), math.inf
    if count > 1:
        margin = _T[min(count, _MOST_GROUPS)] * statistics.stdev(groups) / math.sqrt(count)
    return Estimate(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))
