"""Runs a row's contenders in turns, and the measurements that need no GPU."""

import itertools
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from tests.bench.results import Cell
from tests.bench.rows import Entry, Row
from tests.bench.worker import Worker, WorkerFailed
from tests.support import BUILD, LIBRARY, environment, summary_counts

# For each contender. More would not fit on a card of 80 GB.
PROCESSES_AT_ONCE = 3


def start(entry: Entry) -> Worker:
    stats = {"GPUPOOL_STATS": "on"} if entry.preloaded else {}
    preload = [entry.library] if entry.preloaded else []
    return Worker(entry.command, environment(preload, False, entry.variables | stats))


def memory_turn(worker: Worker, cell: Cell, free_bytes: Callable[[], int]) -> None:
    """Its time is not kept, because watching the card slows it down."""
    before = least = free_bytes()

    def watch() -> None:
        nonlocal least
        least = min(least, free_bytes())

    worker.turn(watch)
    watch()
    cell.held = before - least


def run_processes(
    row: Row, cells: dict[str, Cell], turns: range, free_bytes: Callable[[], int]
) -> None:
    """Turn 0 is for memory. The order moves on by one contender at each turn."""
    with ExitStack() as stack:
        names = [name for name in row.entries if not cells[name].failure]
        workers = [
            (cells[name], stack.enter_context(start(row.entries[name])))
            for name in names * row.processes
        ]
        taken: dict[Worker, list[tuple[float, str]]] = {worker: [] for _, worker in workers}

        def take_turn(cell: Cell, worker: Worker, turn: int) -> None:
            if turn == 0:
                memory_turn(worker, cell, free_bytes)
            else:
                taken[worker].append(worker.turn())
            if row.cold:
                for _, rate in summary_counts(worker.finish()):
                    cell.hit_rate = min(rate, 100 if cell.hit_rate is None else cell.hit_rate)

        for turn in (None, *turns):
            first = (turn or 0) % max(len(workers), 1)
            for cell, worker in workers[first:] + workers[:first]:
                try:
                    if turn is None:
                        worker.await_ready()
                    elif not cell.failure:
                        take_turn(cell, worker, turn)
                except WorkerFailed as failure:
                    cell.failure = str(failure)
        for cell, worker in workers:
            cell.processes += bool(taken[worker] and cell.microseconds)
            cell.microseconds += [microseconds for microseconds, _ in taken[worker]]
            cell.results += [result for _, result in taken[worker]]


def measure_row(row: Row, repeats: int, free_bytes: Callable[[], int]) -> dict[str, Cell]:
    if row.measure_itself:
        return row.measure_itself()
    cells = {name: Cell() for name in row.entries}
    if row.cold:
        # One by one, because the first allocation after any process's exit takes milliseconds more.
        for turn, (name, entry) in itertools.product(range(1 + repeats), row.entries.items()):
            alone = replace(row, entries={name: entry})
            run_processes(alone, cells, range(turn, turn + 1), free_bytes)
    else:
        for left in range(row.processes, 0, -PROCESSES_AT_ONCE):
            group = replace(row, processes=min(left, PROCESSES_AT_ONCE))
            run_processes(group, cells, range(1 + repeats * row.turns), free_bytes)
    return cells


def start_delay() -> float:
    """The milliseconds that the preload adds to `true`."""
    environments = [environment(preload, False, {}) for preload in ([], [LIBRARY])]
    seconds: list[list[float]] = [[], []]
    for _ in range(200):
        for times, variables in zip(seconds, environments, strict=True):
            began = time.perf_counter()
            subprocess.run(["true"], env=variables, check=True)
            times.append(time.perf_counter() - began)
    return (statistics.median(seconds[1]) - statistics.median(seconds[0])) * 1000


def measure_host() -> dict[str, float]:
    figures = {"start": start_delay()}
    if (metadata := BUILD / "tests/bench/metadata").exists():
        figures["metadata"] = float(subprocess.check_output([metadata]))
    return figures
