"""What is timed, and who takes part."""

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.build import WORKER, has_rmm
from tests.bench.results import Cell
from tests.lifetimes import TRACES, steps_of_trace
from tests.support import LIBRARY

BARE, SYNC, DEFERRED, FAST = "bare driver", "gpupool", "gpupool, deferred", "gpupool, fast"
OURS = [SYNC, DEFERRED, FAST]
ASYNC, CUB, RMM, OWN = "cudaMallocAsync", "CUB", "RMM", "framework's cache"
CONTENDERS = [BARE, *OURS, ASYNC, CUB, RMM, OWN]
PEERS = [BARE, ASYNC, CUB, RMM, OWN]
LOGGED, LOGGED_WITHOUT_CUPTI, STACKS = "logged", "logged, no CUPTI", "logged, stacks"
HISTORY = "_record_memory_history"
SUMMARY, WITHOUT_COPIES = "summary log", "logged, no copies"
LOG_CONTENDERS = [OWN, SYNC, SUMMARY, LOGGED_WITHOUT_CUPTI, WITHOUT_COPIES, LOGGED, STACKS, HISTORY]
PAIRED_CONTENDERS = [BARE, SYNC, SUMMARY]
STAGES = ["copy alone", "compute alone", "in turn", "prefetched"]
WAIT_IN_FREE = [BARE, SYNC]

SIZES = {"256 B": 1 << 8, "64 KiB": 1 << 16, "4 MiB": 1 << 22, "64 MiB": 1 << 26, "1 GiB": 1 << 30}
# Two processes of one program can differ by as much as some targets allow.
PROCESSES_FOR_CLOSE_ROWS = 6
UNCACHED = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
# The machine's own speed drifts, so calls take many short turns.
TURNS_FOR_CALLS = 2
# Programs that use others' packages as they come: the row, the package, and the program.
OF_OTHERS = [
    ("PyCUDA, conjugate gradients", "pycuda", "gradients"),
    ("CuPy, spsolve", "cupy", "sparse"),
    ("CuPy, FFT at 40 lengths", "cupy", "fourier"),
    ("XGBoost, cross-validation", "xgboost", "boosting"),
    ("ASTRA, LSQR", "astra", "tomography"),
]


@dataclass
class Entry:
    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    preloaded: bool = False
    library: Path = LIBRARY


@dataclass
class Row:
    name: str
    entries: dict[str, Entry]
    cold: bool = False  # each turn needs a new process
    peak_live: int = 0
    processes: int = 1  # for each contender
    turns: int = 1  # for each of --repeats
    measure_itself: Callable[[], dict[str, Cell]] | None = None  # in place of entries


def unchanged(command: list[str], variables: dict[str, str]) -> dict[str, Entry]:
    """One program, without gpupool and in its three modes."""
    return {
        BARE: Entry(command, variables),
        SYNC: Entry(command, variables, preloaded=True),
        DEFERRED: Entry(command, variables | {"GPUPOOL_FREE": "deferred"}, preloaded=True),
        FAST: Entry(command, variables | {"GPUPOOL_MODE": "fast"}, preloaded=True),
    }


def native(*work: object) -> dict[str, Entry]:
    def command(allocator: str) -> list[str]:
        return [str(word) for word in (WORKER, allocator, *work)]

    peers = {ASYNC: "async", CUB: "cub"} | ({RMM: "rmm"} if has_rmm() else {})
    return unchanged(command("malloc"), {}) | {n: Entry(command(peers[n])) for n in peers}


def without(entries: dict[str, Entry], *contenders: str) -> dict[str, Entry]:
    return {name: entry for name, entry in entries.items() if name not in contenders}


def peak_live(steps: list[str]) -> int:
    sizes = [int(step) for step in steps if step[0] == "+"]
    live = peak = 0
    for step in steps:
        live += int(step) if step[0] == "+" else -sizes[int(step[1:])]
        peak = max(peak, live)
    return peak


def trace_rows(scratch: Path) -> list[Row]:
    rows = []
    for path in TRACES:
        name = path.name.removesuffix(".csv.gz")
        steps = steps_of_trace(path)
        (scratch / name).write_text("\n".join(steps))
        entries = native("replay", scratch / name)
        peak = peak_live(steps)
        rows.append(Row(f"trace {name}", entries, True, peak))
        if name in ("gpt2-train", "gpt2-empty-cache"):
            free = unchanged(entries[BARE].command, {"GPUPOOL_MAX_STRANDED": "unlimited"})
            rows.append(Row(f"trace {name}, no budget", without(free, BARE, FAST), True, peak))
    return rows


def close_row(name: str, entries: dict[str, Entry]) -> Row:
    return Row(name, entries, processes=PROCESSES_FOR_CLOSE_ROWS, turns=TURNS_FOR_CALLS)


def native_rows(scratch: Path) -> list[Row]:
    pinned = unchanged([str(WORKER), "pinned", "pairs", str(SIZES["4 MiB"]), "1"], {})
    calls = {
        **{f"pair, {name}": native("pairs", size, 1) for name, size in SIZES.items()},
        "pair, 4 MiB pinned": without(pinned, DEFERRED, FAST),
        **{f"random, {n:,} live": native("churn", n) for n in (1000, 10000)},
        **{f"pairs, {n} threads": native("pairs", SIZES["4 MiB"], n) for n in (2, 4, 8, 16)},
    }
    return [
        *(close_row(name, entries) for name, entries in calls.items()),
        # Several processes for each contender would not fit on the card.
        Row(
            "random, 100,000 live",
            native("churn", 100000),
            turns=PROCESSES_FOR_CLOSE_ROWS * TURNS_FOR_CALLS,
        ),
        *trace_rows(scratch),
        close_row("Thrust sort", native("sorts", 1)),
        close_row("Thrust sort, 4 threads", native("sorts", 4)),
    ]


def program(name: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", f"tests.bench.programs.{name}", *arguments]


def with_logs(command: list[str], scratch: Path) -> dict[str, Entry]:
    log = {"GPUPOOL_LOG": str(scratch / "log.jsonl")}
    return {
        LOGGED_WITHOUT_CUPTI: Entry(command, log | {"GPUPOOL_CUPTI": "off"}, preloaded=True),
        LOGGED: Entry(command, log, preloaded=True),
    }


def stacks_row(name: str, unlogged: Entry, scratch: Path) -> Row:
    log = unlogged.variables | {"GPUPOOL_LOG": str(scratch / "log.jsonl")}
    entries = {
        SYNC: unlogged,
        LOGGED: Entry(unlogged.command, log, preloaded=True),
        STACKS: Entry(unlogged.command, log | {"GPUPOOL_STACKS": "on"}, preloaded=True),
    }
    return Row(f"log, stacks of {name}", entries)


def stacks_rows(scratch: Path) -> list[Row]:
    rows = []
    if WORKER.exists():
        rows.append(stacks_row("a 4 MiB pair", native("pairs", SIZES["4 MiB"], 1)[SYNC], scratch))
    for name, module, command in (
        ("one tensor", "torch", program("nested")),
        ("ResNet-18", "torchvision", program("resnet")),
        ("GPT-2 decoding", "transformers", program("decode")),
        ("the fine-tune", "transformers", program("finetune")),
    ):
        if importlib.util.find_spec(module):
            rows.append(stacks_row(name, Entry(command, preloaded=True), scratch))
            rows[-1].entries |= {OWN: Entry(command), HISTORY: Entry([*command, "history"])}
    return rows


def log_rows(scratch: Path) -> list[Row]:
    rows = []
    for name, threads in (("log, 4 MiB pair", 1), ("log, pairs on 4 threads", 4)):
        unlogged = native("pairs", SIZES["4 MiB"], threads)[SYNC]
        if WORKER.exists():
            entries = {SYNC: unlogged} | with_logs(unlogged.command, scratch)
            rows.append(close_row(name, entries))
    return rows + whole_job_rows(scratch) + stacks_rows(scratch)


def whole_job_rows(scratch: Path) -> list[Row]:
    """CUPTI cannot be taken out of a running process, so each contender has its own."""
    log = {"GPUPOOL_LOG": str(scratch / "log.jsonl")}
    logs = {
        SYNC: {},
        SUMMARY: log | {"GPUPOOL_LOG_DETAIL": "summary"},
        WITHOUT_COPIES: log | {"GPUPOOL_LOG_COPIES": "off"},
        LOGGED: log,
    }
    rows = []
    if WORKER.exists():
        command = native("launches", 1000)[BARE].command
        entries = {name: Entry(command, logs[name], preloaded=True) for name in (SYNC, SUMMARY)}
        rows.append(close_row("launch", {BARE: Entry(command)} | entries))
    if importlib.util.find_spec("torchvision"):
        command = program("resnet")
        entries = {name: Entry(command, logs[name], preloaded=True) for name in logs}
        entries = {OWN: Entry(command)} | entries
        rows.append(Row("log, ResNet-18", entries, processes=PROCESSES_FOR_CLOSE_ROWS))
    return rows


def training_row(name: str, *arguments: str) -> Row:
    command = program("pretrain", *arguments)
    return Row(name, without(unchanged(command, UNCACHED), DEFERRED) | {OWN: Entry(command)})


def program_rows() -> list[Row]:
    resnet, decode = program("resnet"), program("decode")
    stock = {OWN: Entry(resnet)}
    emptying = unchanged(program("resnet", "empty_cache"), {})
    uncached_cupy = unchanged(program("expression", "uncached"), {})
    by_module = {
        "cupy": [Row("CuPy, pool off", uncached_cupy | {OWN: Entry(program("expression"))})],
        "numba_cuda": [Row("Numba, ten launches", unchanged(program("launches"), {}))],
        "torchvision": [
            Row("ResNet-18, cache off", unchanged(resnet, UNCACHED) | stock),
            Row("ResNet-18, empty_cache", emptying | stock, processes=PROCESSES_FOR_CLOSE_ROWS),
        ],
        "transformers": [
            Row("GPT-2 decoding, cache off", unchanged(decode, UNCACHED) | {OWN: Entry(decode)}),
            training_row("GPT-2 training, cache off"),
            training_row("GPT-2 training, varied lengths, cache off", "varied"),
        ],
    }
    for name, module, source in OF_OTHERS:
        # BLAS's threads would add more noise than speed.
        entries = without(unchanged(program(source), {"OPENBLAS_NUM_THREADS": "1"}), DEFERRED)
        by_module.setdefault(module, []).append(Row(name, entries, processes=3))
    rows = []
    for module, its_rows in by_module.items():
        if importlib.util.find_spec(module):
            rows += its_rows
        else:
            print(f"Leaving out the rows that need {module}.", file=sys.stderr)
    return rows
