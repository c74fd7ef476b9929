"""The floors that a run must reach, and the goals beyond them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tests.bench.newer_allocators import EXPANDABLE, JAX_DROPPED, JAX_EXPRESSION, JAX_STEP, ROUNDS
from tests.bench.ratio import Estimate, extreme, ratio
from tests.bench.results import Results
from tests.bench.rows import (
    ASYNC,
    BARE,
    CUB,
    DEFERRED,
    FAST,
    HISTORY,
    LOGGED,
    LOGGED_WITHOUT_CUPTI,
    OF_OTHERS,
    OWN,
    RMM,
    SIZES,
    STACKS,
    STAGES,
    SUMMARY,
    SYNC,
    WITHOUT_COPIES,
)
from tests.bench.stock import BUSY, COPYING, EIGHT, HOST_PACED, MAY_SPILL, TWO_CPUS
from tests.support import MIB

# A plain number is a count or a size, which has no interval.
Figure = Callable[[Results], Estimate | float]


@dataclass
class Target:
    name: str
    figure: Figure  # raises KeyError where the run lacks what it needs
    bound: float
    unit: str = "x"
    is_ceiling: bool = False
    is_goal: bool = False

    def is_met_by(self, figure: Estimate) -> bool | None:
        """None where the interval lies on both sides of the bound."""
        ends = {
            end <= self.bound if self.is_ceiling else end >= self.bound
            for end in (figure.low, figure.high)
        }
        return ends.pop() if len(ends) == 1 else None


def time_ratio(results: Results, row: str, over: str, under: str) -> Estimate:
    return ratio(results.finished(row)[over], results.finished(row)[under])


def speed(row: str, ours: str, other: str, bound: float, is_goal: bool = False) -> Target:
    def figure(results: Results) -> Estimate:
        return time_ratio(results, row, other, ours)

    return Target(f"{row}: {ours} against {other}", figure, bound, is_goal=is_goal)


def against_best_peer(row: str, bound: float, is_goal: bool = False) -> Target:
    def figure(results: Results) -> Estimate:
        return extreme(min, [time_ratio(results, row, peer, FAST) for peer in (ASYNC, CUB, RMM)])

    return Target(f"{row}: {FAST} against the best peer", figure, bound, is_goal=is_goal)


def held_when_fast(trace: str, times: float, more: int) -> Target:
    def figure(results: Results) -> float:
        row = f"trace {trace}"
        return float((results.finished(row)[FAST].held - more * MIB) / results.peak_live[row])

    name = f"trace {trace}: {FAST}, held less {more} MiB over peak live"
    return Target(name, figure, times, is_ceiling=True)


def held_against_stock(row: str) -> Target:
    def figure(results: Results) -> float:
        return results.finished(row)[FAST].held / results.finished(row)[OWN].held

    return Target(f"{row}: {FAST}, held over {OWN}", figure, 1, is_ceiling=True)


def left_by_jax(results: Results) -> float:
    cells = results.finished(JAX_DROPPED)
    return float((cells[SYNC].held - cells[BARE].held) / MIB)


def hits(trace: str, bound: float, is_goal: bool = False) -> Target:
    def figure(results: Results) -> float:
        return results.finished(f"trace {trace}")[SYNC].hit_rate or 0

    return Target(f"trace {trace}: hits", figure, bound, "%", is_goal=is_goal)


def slowdown_with_many_blocks(results: Results) -> float:
    """Of two rows, whose turns cannot be paired."""
    many, few = (results.finished(f"random, {n:,} live")[SYNC].median for n in (100000, 1000))
    return many / few


def fullest_trace(results: Results) -> float:
    shares: list[float] = [
        results.finished(row)[SYNC].held / (1.5 * peak + 64 * MIB)
        for row, peak in results.peak_live.items()
    ]
    if not shares:
        raise KeyError("no trace")
    return 100 * max(shares)


def added_time(row: str, ours: str, other: str, calls: int = 1) -> Figure:
    def figure(results: Results) -> Estimate:
        each = results.finished(row)[other].median / calls
        return time_ratio(results, row, ours, other).mapped(lambda times: (times - 1) * each)

    return figure


def percent_slower(results: Results, row: str, ours: str, other: str) -> Estimate:
    return time_ratio(results, row, ours, other).mapped(lambda times: 100 * (times - 1))


def slowdown(row: str, ours: str, other: str, bound: float) -> Target:
    def figure(results: Results) -> Estimate:
        return percent_slower(results, row, ours, other)

    return Target(f"{row}: {ours}, slower by", figure, bound, "%", is_ceiling=True)


def worst_slowdown(*prefixes: str) -> Figure:
    def figure(results: Results) -> Estimate:
        rows = [row for row in results.rows if row.startswith(prefixes)]
        if not rows:
            raise KeyError(prefixes)
        return extreme(max, [percent_slower(results, row, SYNC, BARE) for row in rows])

    return figure


def hidden_by_prefetching(results: Results) -> float:
    cells = results.finished("copy, prefetch example")
    copying, computing, _, prefetched = (cells[stage].median for stage in STAGES)
    return 100 * (1 - (prefetched - computing) / copying)


GPT_2_TRACES = ("gpt2-decode", "gpt2-train", "gpt2-empty-cache")
TRAINING = ("ResNet-18", "GPT-2 training", "GPT-2 training, varied lengths")
STOCK_GAINS = (3, 2, 4, 2.5, 1.8, 1.2)
TARGETS = [
    *(
        speed(f"stock, {name}", SYNC, BARE, gain)
        for (name, _, _), gain in zip(COPYING, STOCK_GAINS, strict=True)
    ),
    *(
        speed(f"stock, {name}, {load}", SYNC, BARE, 0.98)
        for load in (BUSY, TWO_CPUS, EIGHT)
        for name, _, _ in COPYING
    ),
    *(slowdown(f"stock, {name}", SYNC, BARE, 1) for name, _, _ in HOST_PACED),
    *(slowdown(f"stock, {name}, {SUMMARY}", SUMMARY, BARE, 2) for name, _, _ in HOST_PACED),
    *(slowdown(f"stock, {name}, {MAY_SPILL}", SYNC, BARE, 1) for name, _, _ in HOST_PACED),
    speed("pair, 4 MiB", SYNC, BARE, 100),
    speed("pair, 4 MiB", SYNC, ASYNC, 1),
    speed("pair, 4 MiB pinned", SYNC, BARE, 500),
    speed("random, 100,000 live", SYNC, RMM, 1),
    Target("random: time at 100,000 live over 1,000", slowdown_with_many_blocks, 2, "x", True),
    Target("host memory for each live block", lambda r: r.host["metadata"], 200, " B", True),
    speed("Thrust sort", SYNC, BARE, 2),
    speed("Thrust sort, 4 threads", SYNC, BARE, 2.5),
    speed("CuPy, pool off", SYNC, BARE, 3.5),
    speed("ResNet-18, cache off", SYNC, BARE, 1.9),
    speed("ResNet-18, empty_cache", SYNC, OWN, 0.97),
    speed(JAX_STEP, SYNC, BARE, 1.6),
    speed(JAX_EXPRESSION, SYNC, BARE, 3.5),
    *(slowdown(row, SYNC, OWN, 25) for row in (JAX_STEP, JAX_EXPRESSION)),
    Target(f"{JAX_DROPPED}: held beyond the {BARE}", left_by_jax, 0, " MiB", True),
    slowdown(EXPANDABLE, SYNC, OWN, 3),
    *(slowdown(row, SYNC, ASYNC, 10) for row in ROUNDS),
    speed("log, stacks of ResNet-18", STACKS, HISTORY, 1),
    speed("log, stacks of the fine-tune", STACKS, HISTORY, 1),
    speed("log, stacks of GPT-2 decoding", STACKS, HISTORY, 1),
    speed("GPT-2 decoding, cache off", DEFERRED, OWN, 0.95),
    hits("gpt2-decode", 98),
    hits("cupy-mix", 98),
    hits("gpt2-train", 88),
    hits("gpt2-train, no budget", 98),
    hits("gpt2-empty-cache, no budget", 85),
    Target("traces: most held, of 1.5 x peak live + 64 MiB", fullest_trace, 100, "%", True),
    Target("later start of a process without CUDA", lambda r: r.host["start"], 1, " ms", True),
    Target(
        "log: an event, without CUPTI",
        added_time("log, 4 MiB pair", LOGGED_WITHOUT_CUPTI, SYNC, calls=2),
        1,
        " us",
        True,
    ),
    *(slowdown("log, ResNet-18", ours, OWN, 1) for ours in (SYNC, SUMMARY)),
    *(slowdown("log, ResNet-18", ours, OWN, 2) for ours in (WITHOUT_COPIES, LOGGED)),
    Target(
        "log: a stack of 50 Python frames",
        added_time("log, stacks of one tensor", STACKS, LOGGED),
        10,
        " us",
        True,
    ),
    speed("copy to device, 256 MiB", SYNC, BARE, 2),
    speed("copy from device, 256 MiB", SYNC, BARE, 1.5),
    Target(
        "copy: the worst size, slower by",
        worst_slowdown("copy to", "copy from"),
        3,
        "%",
        True,
    ),
    Target("copy: queued, slower by", worst_slowdown("copy, queued"), 2, "%", True),
    Target("copy: time hidden by the prefetch example", hidden_by_prefetching, 90, "%"),
    *(against_best_peer(f"trace {name}", 1) for name in ("cupy-mix", *GPT_2_TRACES)),
    held_when_fast("cupy-mix", 1.35, 0),
    *(held_when_fast(name, 1.15, 64) for name in GPT_2_TRACES),
    *(against_best_peer(f"pair, {size}", 1) for size in SIZES),
    *(against_best_peer(f"pairs, {threads} threads", 1) for threads in (2, 4, 8, 16)),
    *(speed(f"pair, {size}", SYNC, RMM, 1) for size in SIZES),
    against_best_peer("Thrust sort, 4 threads", 1),
    *(speed(f"{name}, cache off", FAST, OWN, 1) for name in TRAINING),
    *(held_against_stock(f"{name}, cache off") for name in TRAINING),
    *(speed(row, ours, BARE, 0.98) for row, _, _ in OF_OTHERS for ours in (SYNC, FAST)),
    *(against_best_peer(f"trace {name}", 1.3, True) for name in ("cupy-mix", *GPT_2_TRACES)),
    speed("copy to device, 256 MiB", SYNC, BARE, 3, is_goal=True),
    speed("pair, 4 MiB", DEFERRED, ASYNC, 2, is_goal=True),
    hits("gpt2-train", 99, is_goal=True),
    hits("gpt2-empty-cache", 99, is_goal=True),
]


def judge(results: Results) -> Iterator[tuple[Target, Estimate | None]]:
    for target in TARGETS:
        try:
            figure = target.figure(results)
        except KeyError:
            yield target, None
        else:
            yield target, figure if isinstance(figure, Estimate) else Estimate.exact(figure)
