"""The README's chart: each contender's speed-up over the bare driver."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from tests.bench.results import Results
from tests.bench.rows import BARE, CONTENDERS

CALLS = ["pair, 4 MiB", "random, 100,000 live", "pairs, 8 threads", "trace gpt2-empty-cache"]
PROGRAMS = [
    "Thrust sort, 4 threads",
    "ResNet-18, cache off",
    "GPT-2 training, cache off",
    "CuPy, spsolve",
]
COLOURS = dict(
    zip(
        CONTENDERS[1:],
        ["#0072b2", "#56b4e9", "#003f63", "#e69f00", "#cc79a7", "#009e73", "#777777"],
        strict=True,
    )
)


def draw(results: Results, path: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    figure.suptitle(f"Times as fast as the bare driver, on an {results.card}")
    for axes, rows in zip(figure.subplots(4, 2).T, (CALLS, PROGRAMS), strict=True):
        for panel, row in zip(axes, rows, strict=True):
            cells = results.finished(row) if row in results.rows else {}
            if BARE not in cells:
                panel.set_axis_off()
                continue
            names = [name for name in reversed(COLOURS) if name in cells]
            gains = [cells[BARE].median / cells[name].median for name in names]
            bars = panel.barh(names, gains, color=[COLOURS[name] for name in names])
            panel.bar_label(bars, [f"{gain:.3g}x" for gain in gains], padding=3)
            panel.set(xticks=[], xlim=(0, max(gains) * 1.15), frame_on=False)
            panel.set_title(row, loc="left", fontweight="bold", fontsize=10)
            panel.tick_params(length=0)
    figure.savefig(path, metadata={"Date": None})
