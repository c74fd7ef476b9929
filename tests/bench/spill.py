"""What jobs that need more than the card cost, under GPUPOOL_SPILL."""

import contextlib
import itertools
import json
import re
import statistics
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tests.bench.card import Card
from tests.support import LIBRARY, MIB, ROOT, environment

ALLOCATORS = {"default": "", "expandable": "expandable_segments:True"}
PERCENTS_OVER = {
    "decoder": (10, 30, 60, 100),
    "lora": (10, 30, 60, 100),
    "finetune": (14, 30),
    "deep_finetune": (14, 30),
    "wide_finetune": (14, 30),
    "arrays": (30,),
}
# The others are held against a run with PyTorch's default allocator in which nothing moves.
HELD_AGAINST_THE_BUS = ("decoder", "lora")
WITH_ONE_ALLOCATOR = ("deep_finetune", "wide_finetune", "arrays")
HOST_PACED = ("deep_finetune",)
SPIKES = {"long_batch": 30, "long_request": 10, "swap": 15}
PEERS = ("checkpoint", "save_on_cpu")
SETTLING_STEPS, STEPS_BEFORE_SPIKE = 4, 20
CONTEXT = 700 * MIB  # about what CUDA and PyTorch's kernels take of a card
STARTED_TOGETHER = 20

MOST_TIMES_THE_BUS, MOST_PERCENT_FOR_THE_BUS = 1.5, 60
MOST_SLOWDOWN = {("deep_finetune", 14): 1.4, ("deep_finetune", 30): 2.0}
VERDICTS = {True: "met", False: "MISSED", None: "none"}
LONGEST_RECOVERY = {"long_batch": 5.0, "long_request": 1.0, "swap": 1.0}


@dataclass(frozen=True)
class Setup:
    job: str
    allocator: str = "default"
    word: str = ""
    percent_over: int | None = None  # without gpupool where it is None
    room: int = 0
    fills_card: bool = False  # with another process, in place of a limit
    segments: str = "mapped"  # in ordinary ones nothing moves: the newest memory is the host's


@dataclass
class Run:
    results: list[str]
    seconds: list[float]
    peak: int
    printed: str = ""

    def step(self) -> float:
        return statistics.median(self.seconds[SETTLING_STEPS:])

    def recovery(self) -> float:
        """Seconds from the spike's end until ten steps running are within 10% of the usual."""
        usual = statistics.median(self.seconds[:STEPS_BEFORE_SPIKE])
        after = self.seconds[STEPS_BEFORE_SPIKE + 1 :]
        for first in range(len(after) - 9):
            if statistics.mean(after[first : first + 10]) <= 1.1 * usual:
                return sum(after[:first])
        return float("inf")


def over(roomy: Setup, peak: int, percent: int) -> Setup:
    return replace(roomy, percent_over=percent, room=100 * peak // (100 + percent))


def start(setup: Setup) -> "subprocess.Popen[str]":
    variables = {"PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[setup.allocator], "PYTHONPATH": ROOT}
    variables |= {"GPUPOOL_SPILL": "32G", "GPUPOOL_SEGMENTS": setup.segments}
    variables["GPUPOOL_LIMIT"] = str(setup.room) if setup.room and not setup.fills_card else "none"
    return subprocess.Popen(
        [sys.executable, "-m", "tests.bench.programs.oversized", setup.job, setup.word],
        env=environment([] if setup.percent_over is None else [LIBRARY], False, variables),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(card: Card, setup: Setup, process: "subprocess.Popen[str]") -> Run:
    filled = card.filled_but_for(setup.room + CONTEXT)
    with filled if setup.fills_card else contextlib.nullcontext():
        output, printed = process.communicate(timeout=120)
    if process.returncode != 0:
        raise RuntimeError(f"{setup}: {printed}")
    return Run(**json.loads(output), printed=printed)


def measure(card: Card, setups: Iterable[Setup]) -> Iterator[tuple[Setup, Run]]:
    """One after another. Their imports take long, so several do those together beforehand."""
    to_come = iter(setups)
    while group := list(itertools.islice(to_come, STARTED_TOGETHER)):
        with contextlib.ExitStack() as stack:
            processes = [stack.enter_context(start(setup)) for setup in group]
            for process in processes:
                stack.callback(process.kill)
                assert process.stdout
                process.stdout.readline()
            for setup, process in zip(group, processes, strict=True):
                yield setup, finish(card, setup, process)


def name_of(setup: Setup) -> str:
    if setup.word:
        return f"{setup.job}, {setup.word}"
    excess = f"{setup.percent_over}% over" if setup.percent_over else "it fits"
    how = ", full card" * setup.fills_card + ", nothing moves" * (setup.segments == "ordinary")
    return f"{setup.job}, {setup.allocator}, {excess}{how}"


def tight_setups(roomy: Setup, peak: int) -> list[Setup]:
    if roomy.job in SPIKES:
        return [over(roomy, peak, SPIKES[roomy.job])]
    ours = [over(roomy, peak, percent) for percent in PERCENTS_OVER[roomy.job]]
    if roomy.job in HELD_AGAINST_THE_BUS:
        peers = [replace(roomy, word=word) for word in PEERS]
        ours.append(replace(over(roomy, peak, 30), fills_card=True))
    else:
        peers = [replace(setup, segments="ordinary") for setup in ours]
    return [*(peers if roomy.allocator == "default" else []), *ours]


def with_baselines(setups: Iterable[Setup]) -> Iterator[Setup]:
    """The host's speed drifts, so a job that it paces is timed on the whole card before each."""
    for setup in setups:
        if setup.job in HOST_PACED:
            yield Setup(setup.job, setup.allocator)
        yield setup


def judge(setup: Setup, runs: dict[Setup, Run], bus: float) -> tuple[str, bool | None]:
    """Its figures, and whether they meet a target. `bus` is for one byte, out and back."""
    run, roomy = runs[setup], runs[Setup(setup.job, setup.allocator)]
    slowdown, percent = run.step() / roomy.step(), setup.percent_over
    if setup.job in SPIKES:
        figures = (
            f"that step {run.seconds[STEPS_BEFORE_SPIKE]:.3g} s, back in {run.recovery():.2g} s"
        )
        return figures, run.recovery() <= LONGEST_RECOVERY[setup.job]
    figures = f"{1000 * run.step():.0f} ms, {slowdown:.3f}x"
    if not percent:
        return figures, None
    times_the_bus = (run.step() - roomy.step()) / (bus * (roomy.peak - setup.room))
    figures += f"; it adds {times_the_bus:.2f}x the bus"
    if setup.segments == "ordinary" or percent > MOST_PERCENT_FOR_THE_BUS:
        return figures, None
    if setup.job in HELD_AGAINST_THE_BUS:
        return figures, times_the_bus <= MOST_TIMES_THE_BUS
    if slowdown > MOST_SLOWDOWN.get((setup.job, percent), float("inf")):
        return figures, False
    for other, unmoved in runs.items():
        if (other.job, other.percent_over, other.segments) == (setup.job, percent, "ordinary"):
            return figures, run.step() <= unmoved.step()
    return figures, None  # --only has left that run out


def draw(runs: dict[Setup, Run], bus: float, card: str, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    figure.suptitle(f"Training with every step over the card, on an {card}")
    titles = {"decoder": "a decoder of 0.9 billion weights", "lora": "LoRA on a Llama of 1 billion"}
    for panel, (job, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        roomy = runs[Setup(job)]
        for allocator in ALLOCATORS:
            points = {0: 1.0} | {
                setup.percent_over: run.step() / roomy.step()
                for setup, run in runs.items()
                if (setup.job, setup.allocator, setup.fills_card) == (job, allocator, False)
                and setup.percent_over is not None
            }
            panel.plot(*zip(*points.items(), strict=True), "o-", label=f"gpupool, {allocator}")
        at_bus = [1 + bus * roomy.peak * n / (100 + n) / roomy.step() for n in range(101)]
        panel.plot(at_bus, ":", color="gray", label="the bus")
        for word, color in zip(PEERS, ("tab:green", "tab:red"), strict=True):
            level = runs[Setup(job, word=word)].step() / roomy.step()
            panel.axhline(level, linestyle="--", color=color, label=f"{word} (code change)")
        panel.set(title=title, xlabel="% over the card", ylabel="times slower", ylim=(0, None))
    figure.legend(
        *panel.get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=5
    )
    figure.savefig(path, metadata={"Date": None})


def main(card: Card, only: "re.Pattern[str]", chart: Path | None) -> int:
    def is_wanted(setup: Setup) -> bool:
        return bool(only.search(name_of(setup)))

    pairs = itertools.product([*PERCENTS_OVER, *SPIKES], ALLOCATORS)
    jobs = [pair for pair in pairs if pair[1] == "default" or pair[0] not in WITH_ONE_ALLOCATOR]
    roomy = [each for job in jobs if any(map(is_wanted, tight_setups(each := Setup(*job), 1)))]
    runs = dict(measure(card, [Setup("bus"), *roomy]))
    bus = runs[Setup("bus")].step() / (1024 * MIB)
    print(f"On {card.name()}, where a GiB takes {1000 * bus * 1024 * MIB:.1f} ms out and back.\n")
    print("| row | on the whole card | reached | target | same results |\n|---|---|---|---|---|")
    tight = [setup for each in roomy for setup in tight_setups(each, runs[each].peak)]
    is_missed = False
    for setup, run in measure(card, with_baselines(filter(is_wanted, tight))):
        runs[setup], base = run, runs[Setup(setup.job, setup.allocator)]
        if setup in roomy:
            continue
        figures, is_met = judge(setup, runs, bus)
        is_same = run.results == base.results
        is_missed |= is_met is False or not (is_same or bool(setup.word))
        whole = f"{1000 * base.step():.4g} ms, {base.peak // MIB} MiB"
        words = f"{VERDICTS[is_met]} | {'yes' if is_same else 'NO'}"
        print(f"| {name_of(setup)} | {whole} | {figures} | {words} |", flush=True)
    steps = {name_of(setup): run.step() for setup, run in runs.items()}
    if (peer := steps.get("decoder, save_on_cpu")) and (
        ours := steps.get("decoder, default, 60% over")
    ):
        print(f"\nAt 60% over, the decoder is {peer / ours:.2f}x as fast as with save_on_cpu.")
        is_missed |= ours >= peer
    if chart:
        draw(runs, bus, card.name(), chart)
    return int(is_missed)
