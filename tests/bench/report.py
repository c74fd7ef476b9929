"""The tables, in Markdown."""

from collections.abc import Iterable, Iterator

from tests.bench.results import Cell, Results
from tests.bench.rows import (
    CONTENDERS,
    COPY_CONTENDERS,
    LOG_CONTENDERS,
    OURS,
    PEERS,
    STAGES,
    WAIT_IN_FREE,
)
from tests.bench.targets import judge


def three_digits(number: float) -> str:
    return f"{float(f'{number:.3g}'):g}"


def time_text(microseconds: float) -> str:
    if microseconds >= 1000:
        return f"{three_digits(microseconds / 1000)} ms"
    return f"{three_digits(microseconds)} us"


def held_text(held: int) -> str:
    return f"{three_digits(held / 2**30)} GiB" if held >= 2**30 else f"{held / 2**20:.0f} MiB"


def cell_text(cell: Cell | None) -> str:
    if not cell or cell.failure:
        return "failed" if cell else ""
    held = f", {held_text(cell.held)}" if cell.held else ""
    return f"{time_text(cell.median)} ±{cell.spread:.0%}{held}"


def lost_to(cells: dict[str, Cell]) -> str:
    ours = [cell.median for name, cell in cells.items() if name in OURS]
    others = {name: cell.median for name, cell in cells.items() if name not in OURS}
    if not ours or not others or min(ours) <= min(others.values()):
        return ""
    fastest = min(others, key=lambda name: others[name])
    return f"**{fastest}**, by {min(ours) / others[fastest] - 1:.1%}"


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def heading(*cells: str) -> list[str]:
    return [line(*cells), "|---" * len(cells) + "|"]


def table_head(columns: list[str]) -> list[str]:
    waits = ("yes" if name in WAIT_IN_FREE else "no" for name in columns)
    head = heading("work", *columns, "gpupool loses to")
    return [*head, line("*free waits*", *waits, "")] if columns is CONTENDERS else head


def columns_for(results: Results, row: str) -> list[str]:
    choices = (CONTENDERS, LOG_CONTENDERS, COPY_CONTENDERS, STAGES)
    return next((names for names in choices if set(results.rows[row]) <= set(names)), CONTENDERS)


def table_row(results: Results, row: str) -> str:
    columns = columns_for(results, row)
    cells = (cell_text(results.rows[row].get(name)) for name in columns)
    return line(row, *cells, lost_to(results.finished(row)) if columns is CONTENDERS else "")


def tables(results: Results, rows: Iterable[str]) -> Iterator[str]:
    """Line by line, since the rows may be measured meanwhile."""
    columns = None
    for row in rows:
        if columns is not (columns := columns_for(results, row)):
            yield from ["", *table_head(columns)]
        yield table_row(results, row)


def targets_table(results: Results) -> list[str]:
    lines = heading("measure", "reached", "target", "")
    for target, figure in judge(results):
        if figure is None:
            reached, outcome = "", "not measured"
        else:
            reached = f"{figure:.4g}{target.unit}"
            missed = "not reached" if target.is_goal else "**MISSED**"
            outcome = "met" if target.is_met_by(figure) else missed
        kind = "goal of" if target.is_goal else "at most" if target.is_ceiling else "at least"
        lines.append(line(target.name, reached, f"{kind} {target.bound}{target.unit}", outcome))
    return lines


def problems(results: Results) -> list[str]:
    """What makes the run a failure. A peer may fail, as by running out of memory."""
    found = [
        f"missed: {target.name}"
        for target, figure in judge(results)
        if figure is not None and not target.is_goal and not target.is_met_by(figure)
    ]
    for row, cells in results.rows.items():
        found += [f"failed: {row}: {n}" for n in cells if cells[n].failure and n not in PEERS]
        if len({tuple(cell.results) for cell in results.finished(row).values()}) > 1:
            found.append(f"results differ: {row}")
    return found
