"""What one batch that needs more than the card costs, under GPUPOOL_SPILL."""

import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support import LIBRARY, ROOT, environment

ALLOCATORS = {"default": "", "expandable": "expandable_segments:True"}
PERCENTS_OVER = (5, 10, 30)
LONGEST_RECOVERY = 5.0


@dataclass
class Training:
    losses: list[str]
    seconds: list[float]
    spike: int
    peak: int
    printed: str = ""

    def recovery(self) -> float:
        """Seconds from the spike's end until ten steps running are within 10% of the usual."""
        usual, after = statistics.median(self.seconds[: self.spike]), self.seconds[self.spike + 1 :]
        for first in range(len(after) - 9):
            if statistics.mean(after[first : first + 10]) <= 1.1 * usual:
                return sum(after[:first])
        return float("inf")


def train(allocator: str, card: int | None = None) -> Training:
    """Without gpupool on the whole card; or with it, on a card that has only so many bytes."""
    variables = {"PYTORCH_CUDA_ALLOC_CONF": allocator, "GPUPOOL_SPILL": "16G", "PYTHONPATH": ROOT}
    done = subprocess.run(
        [sys.executable, "-m", "tests.bench.programs.spike", *([str(card)] if card else [])],
        env=environment([LIBRARY] if card else [], False, variables),
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return Training(**json.loads(done.stdout), printed=done.stderr)


def draw(runs: dict[str, dict[int, Training]], card: str, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    figure.suptitle(f"One batch that needs more than the card, on an {card}")
    for panel, (name, by_percent) in zip(
        figure.subplots(1, 2, sharey=True), runs.items(), strict=True
    ):
        for percent, run in by_percent.items():
            times = [1000 * seconds for seconds in run.seconds[run.spike - 5 : run.spike + 26]]
            panel.plot(
                range(-5, 26), times, ".-", label=f"{percent}% over" if percent else "it fits"
            )
        panel.set(
            title=f"{name} allocator", xlabel="steps after it", ylabel="ms a step", yscale="log"
        )
        panel.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main(card: str, chart: Path | None) -> int:
    runs: dict[str, dict[int, Training]] = {}
    is_missed = False
    print("| allocator | over the card | that step, s | back to speed in, s | same losses |")
    print("|---|---|---|---|---|")
    for name, allocator in ALLOCATORS.items():
        roomy = train(allocator)
        for percent in (0, *PERCENTS_OVER):
            run = train(allocator, 100 * roomy.peak // (100 + percent)) if percent else roomy
            runs.setdefault(name, {})[percent] = run
            is_same = run.losses == roomy.losses
            is_missed |= not is_same or run.recovery() > LONGEST_RECOVERY
            figures = f"{run.seconds[run.spike]:.3g} | {run.recovery():.3g}"
            print(f"| {name} | {percent}% | {figures} | {'yes' if is_same else 'NO'} |", flush=True)
    print(f"\nOn {card}. The target is the same losses, and {LONGEST_RECOVERY:g} s.")
    if chart:
        draw(runs, card, chart)
    return int(is_missed)
