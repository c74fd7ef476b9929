"""The rows about copies."""

import functools
import re
import subprocess
from collections.abc import Callable

from tests.bench.build import PREFETCH
from tests.bench.results import Cell
from tests.bench.rows import BARE, STAGES, SYNC, Row
from tests.support import BUILD, LIBRARY, MIB, environment

COPIES = BUILD / "tests/bench/copies"
QUEUED = BUILD / "tests/bench/queued"
QUEUED_CALLS = {
    "to the device": "cuMemcpyHtoDAsync_v2",
    "to the host": "cuMemcpyDtoHAsync_v2",
    "on the device": "cuMemcpyDtoDAsync_v2",
    "as a memset": "cuMemsetD8Async",
}
SIZES = {"256 B": 256, "64 KiB": 1 << 16} | {f"{n} MiB": n * MIB for n in (1, 2, 4, 8, 16, 64, 256)}
PREFETCH_RUNS = 3


def output_of(command: list[str]) -> str:
    preloaded = environment([LIBRARY], False, {})
    return subprocess.run(command, env=preloaded, capture_output=True, text=True, check=True).stdout


def cells_or_failure(names: list[str], times: Callable[[], list[list[float]]]) -> dict[str, Cell]:
    try:
        return {name: Cell(its) for name, its in zip(names, times(), strict=True)}
    except subprocess.CalledProcessError as error:
        failure = error.stderr.strip() or f"exit status {error.returncode}"
        return {name: Cell(failure=failure) for name in names}


@functools.cache
def copy_turns() -> list[list[str]]:
    """One process has both contenders, since two would differ by more than the target allows."""
    printed = output_of([str(COPIES), *map(str, SIZES.values())])
    return [line.split() for line in printed.splitlines()]


def copy_times(size: int, way: str) -> list[list[float]]:
    turns = [turn[2:] for turn in copy_turns() if turn[:2] == [str(size), way]]
    return [[float(time) for time in times] for times in zip(*turns, strict=True)]


@functools.cache
def queued_turns() -> list[list[str]]:
    return [line.split() for line in output_of([str(QUEUED)]).splitlines()]


def queued_times(symbol: str) -> list[list[float]]:
    return [[float(turn[who]) for turn in queued_turns() if turn[0] == symbol] for who in (1, 2)]


def prefetch_times() -> list[list[float]]:
    printed = "".join(output_of([str(PREFETCH)]) for _ in range(PREFETCH_RUNS))
    return [[1000 * float(ms) for ms in re.findall(f"{name}: (.*) ms", printed)] for name in STAGES]


def self_timed(name: str, contenders: list[str], times: Callable[[], list[list[float]]]) -> Row:
    return Row(name, {}, measure_itself=lambda: cells_or_failure(contenders, times))


def transfer_rows() -> list[Row]:
    rows = [
        self_timed(
            f"copy {way} device, {name}", [BARE, SYNC], functools.partial(copy_times, size, way)
        )
        for way in ("to", "from")
        for name, size in SIZES.items()
        if COPIES.exists()
    ]
    rows += [
        self_timed(f"copy, queued {name}", [BARE, SYNC], functools.partial(queued_times, symbol))
        for name, symbol in QUEUED_CALLS.items()
        if QUEUED.exists()
    ]
    if PREFETCH.exists():
        rows.append(self_timed("copy, prefetch example", STAGES, prefetch_times))
    return rows
