"""The README's chart: the speed-up over the bare driver, for stock PyTorch and for each pool."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from tests.bench.ratio import ratio
from tests.bench.results import Results
from tests.bench.rows import BARE, CONTENDERS, SYNC
from tests.bench.stock import COPYING, HOST_PACED

ALLOCATING = ["pair, 4 MiB", "trace gpt2-empty-cache"]
COLOURS = dict(
    zip(
        CONTENDERS[1:],
        ["#0072b2", "#56b4e9", "#003f63", "#e69f00", "#cc79a7", "#009e73", "#777777"],
        strict=True,
    )
)


def gains_in(results: Results, row: str) -> dict[str, float]:
    cells = results.finished(row) if row in results.rows else {}
    names = [name for name in COLOURS if name in cells and BARE in cells]
    return {name: ratio(cells[BARE], cells[name]).value for name in names}


def draw_bars(panel: Any, title: str, gains: dict[str, float]) -> None:
    if not gains:
        panel.set_axis_off()
        return
    colours = [COLOURS.get(name, COLOURS[SYNC]) for name in gains]
    bars = panel.barh(list(gains), list(gains.values()), color=colours)
    panel.bar_label(bars, [f"{gain:#.3g}".rstrip(".") + "x" for gain in gains.values()], padding=3)
    panel.set(xticks=[], xlim=(0, max(gains.values()) * 1.15), frame_on=False)
    panel.invert_yaxis()
    panel.set_title(title, loc="left", fontweight="bold", fontsize=10)
    panel.tick_params(length=0)


def draw(results: Results, path: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    figure.suptitle(f"Times as fast as the bare driver, on an {results.card}")
    panels = figure.subplot_mosaic([["stock", row] for row in ALLOCATING])
    stock = {name: gains_in(results, f"stock, {name}") for name, _, _ in COPYING + HOST_PACED}
    gains = {name: its[SYNC] for name, its in stock.items() if its}
    draw_bars(panels["stock"], "Stock PyTorch, with no setting", gains)
    for row in ALLOCATING:
        draw_bars(panels[row], row, gains_in(results, row))
    figure.savefig(path, metadata={"Date": None})
