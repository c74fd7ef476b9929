"""The rows of stock PyTorch, whose contenders take their turns in one process."""

import contextlib
import functools
import importlib.util
import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.results import Cell
from tests.bench.rows import BARE, SUMMARY, SYNC, Row, program
from tests.support import LIBRARY, ROOT, environment

# The row, what it needs, and its work in `programs`.
COPYING = [
    ("accelerate's cpu_offload", "accelerate", "weights:offload"),
    ("diffusers' model offloading", "diffusers", "diffusion:offload"),
    ("model.cpu()", "accelerate", "weights:to_host"),
    ("model.cuda()", "accelerate", "weights:to_card"),
    ("from_pretrained", "accelerate", "weights:load"),
    ("ResNet-18, unpinned batches", "torchvision", "resnet:from_pageable"),
]
# The host's speed drifts by more than these rows' targets, so they take many short turns.
HOST_PACED = [
    ("GPT-2 decoding", "transformers", "decode:decoding:short"),
    ("fine-tune", "transformers", "finetune:tuning:short"),
]
BUSY, TWO_CPUS, EIGHT = "all CPUs busy", "two CPUs", "eight processes"
MAY_SPILL = "GPUPOOL_SPILL set"


@contextlib.contextmanager
def busy_cpus() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for cpu in os.sched_getaffinity(0):
            spinner = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.enter_context(spinner)
            stack.callback(spinner.kill)
            # Otherwise two of them share a CPU now and then, and leave one to the job.
            os.sched_setaffinity(spinner.pid, {cpu})
        yield


@contextlib.contextmanager
def two_cpus() -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:2])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def parse_turns(printed: str, processes: int, ours: str) -> dict[str, dict[str, Cell]]:
    """By work. Every process prints each turn, with about the same time."""
    lines: dict[tuple[str, str], list[list[str]]] = {}
    for work, side, *figures in map(str.split, printed.splitlines()):
        lines.setdefault((work, BARE if side == "bare" else ours), []).append(figures)
    works: dict[str, dict[str, Cell]] = {}
    for (work, contender), its in lines.items():
        times = [float(time) for time, _ in its]
        turns = [statistics.median(times[n : n + processes]) for n in range(0, len(its), processes)]
        works.setdefault(work, {})[contender] = Cell(turns, sorted({result for _, result in its}))
    return works


@dataclass
class PairedRun:
    """One run of `programs/paired.py`, which measures several rows, since imports take long."""

    works: list[str]
    pairs: int
    ours: str = SYNC
    variables: dict[str, str] = field(default_factory=dict)
    processes: int = 1
    condition: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext

    @functools.cached_property
    def done(self) -> subprocess.CompletedProcess[str]:
        command = program("paired", str(self.processes), str(self.pairs), *self.works)
        variables = environment([LIBRARY], False, self.variables)
        with self.condition():
            return subprocess.run(
                command, env=variables, cwd=ROOT, capture_output=True, text=True, check=False
            )

    def cells(self, work: str) -> dict[str, Cell]:
        cells = parse_turns(self.done.stdout, self.processes, self.ours).get(work, {})
        if [len(cell.microseconds) for cell in cells.values()] == [self.pairs] * 2:
            return cells
        last_words = self.done.stderr.strip().splitlines() or ["it ended early"]
        return {name: Cell(failure=last_words[-1]) for name in (BARE, self.ours)}


def stock_rows(scratch: Path, repeats: int, is_wanted: Callable[[str], object]) -> list[Row]:
    """Only those that are wanted, since one run measures all its rows."""
    summary = {"GPUPOOL_LOG": str(scratch / "log.jsonl"), "GPUPOOL_LOG_DETAIL": "summary"}
    spill = {"GPUPOOL_SPILL": "16G"}
    small = [(name, module, f"{work}:small") for name, module, work in COPYING]
    rows = []
    for suffix, works, paired in (
        ("", COPYING, PairedRun([], repeats + 1)),
        ("", HOST_PACED, PairedRun([], 80 * repeats)),
        (f", {SUMMARY}", HOST_PACED, PairedRun([], 40 * repeats, SUMMARY, summary)),
        (f", {MAY_SPILL}", HOST_PACED, PairedRun([], 80 * repeats, variables=spill)),
        (f", {BUSY}", small, PairedRun([], 2 * repeats, condition=busy_cpus)),
        (f", {TWO_CPUS}", small, PairedRun([], 2 * repeats, condition=two_cpus)),
        (f", {EIGHT}", small, PairedRun([], 2 * repeats, processes=8)),
    ):
        for name, module, work in works:
            row = f"stock, {name}{suffix}"
            if is_wanted(row) and importlib.util.find_spec(module):
                paired.works.append(work)
                rows.append(Row(row, {}, measure_itself=functools.partial(paired.cells, work)))
    return rows if platform.machine() == "x86_64" else []
