"""Times this build beside another, such as the last release, in the same turns."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from tests.bench.ratio import ratio
from tests.bench.report import cell_text, heading, line
from tests.bench.results import Cell
from tests.bench.rows import Row

OTHER = ", other build"


def paired(rows: list[Row], library: Path) -> list[Row]:
    """Each of gpupool's contenders, once with each library. The peers are left out."""
    pairs = []
    for row in rows:
        ours = {name: entry for name, entry in row.entries.items() if entry.preloaded}
        theirs = {n + OTHER: dataclasses.replace(ours[n], library=library) for n in ours}
        if ours:
            pairs.append(dataclasses.replace(row, entries=ours | theirs))
    return pairs


def table_head() -> list[str]:
    return heading("work", "contender", "other build", "this build", "change in time (95%)")


def change_text(ours: Cell, theirs: Cell) -> str:
    change = ratio(ours, theirs)
    text = f"{change.value - 1:+.1%} ({change.low - 1:+.1%} to {change.high - 1:+.1%})"
    return f"**{text}**" if change.low > 1 else text


def table_rows(row: str, cells: dict[str, Cell]) -> Iterator[str]:
    for name, ours in cells.items():
        if theirs := cells.get(name + OTHER):
            failed = ours.failure or theirs.failure
            change = failed or change_text(ours, theirs)
            yield line(row, name, cell_text(theirs), cell_text(ours), change)
