"""The tables, in Markdown."""

from collections.abc import Iterable, Iterator

from tests.bench.ratio import Estimate, ratio
from tests.bench.results import Cell, Results
from tests.bench.rows import (
    BARE,
    CONTENDERS,
    LOG_CONTENDERS,
    OURS,
    PAIRED_CONTENDERS,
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


def estimate_text(figure: Estimate, unit: str) -> str:
    interval = f" ({figure.low:.4g} to {figure.high:.4g})" if figure.low < figure.high else ""
    return f"{figure.value:.4g}{unit}{interval}"


def lost_to(cells: dict[str, Cell]) -> str:
    """In bold where the whole interval says so."""
    ours = [name for name in cells if name in OURS]
    others = [name for name in cells if name not in OURS]
    if not ours or not others:
        return ""
    best, fastest = (min(names, key=lambda name: cells[name].median) for names in (ours, others))
    times = ratio(cells[best], cells[fastest])
    name = f"**{fastest}**" if times.low > 1 else fastest
    return f"{name}, by {times.value - 1:.1%}" if times.value > 1 else ""


def speeds(cells: dict[str, Cell]) -> str:
    ours = [name for name in cells if name != BARE and BARE in cells]
    return "; ".join(estimate_text(ratio(cells[BARE], cells[name]), "x") for name in ours)


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def heading(*cells: str) -> list[str]:
    return [line(*cells), "|---" * len(cells) + "|"]


def table_head(columns: list[str]) -> list[str]:
    waits = ("yes" if name in WAIT_IN_FREE else "no" for name in columns)
    head = heading(
        "work", *columns, "speed (95%)" if columns is PAIRED_CONTENDERS else "gpupool loses to"
    )
    return [*head, line("*free waits*", *waits, "")] if columns is CONTENDERS else head


def columns_for(results: Results, row: str) -> list[str]:
    paired = [PAIRED_CONTENDERS] if row.startswith(("stock", "copy", "launch")) else []
    choices = (*paired, CONTENDERS, LOG_CONTENDERS, STAGES)
    return next((names for names in choices if set(results.rows[row]) <= set(names)), CONTENDERS)


def table_row(results: Results, row: str) -> str:
    columns = columns_for(results, row)
    cells = (cell_text(results.rows[row].get(name)) for name in columns)
    if columns is PAIRED_CONTENDERS:
        return line(row, *cells, speeds(results.finished(row)))
    return line(row, *cells, lost_to(results.finished(row)) if columns is CONTENDERS else "")


def tables(results: Results, rows: Iterable[str]) -> Iterator[str]:
    """Line by line, since the rows may be measured meanwhile."""
    columns = None
    for row in rows:
        if columns is not (columns := columns_for(results, row)):
            yield from ["", *table_head(columns)]
        yield table_row(results, row)


def targets_table(results: Results) -> list[str]:
    lines = heading("measure", "reached (95%)", "target", "")
    for target, figure in judge(results):
        if figure is None:
            reached, outcome = "", "not measured"
        else:
            reached = estimate_text(figure, target.unit)
            missed = "not reached" if target.is_goal else "**MISSED**"
            outcome = {True: "met", False: missed, None: "not settled"}[target.is_met_by(figure)]
        kind = "goal of" if target.is_goal else "at most" if target.is_ceiling else "at least"
        lines.append(line(target.name, reached, f"{kind} {target.bound}{target.unit}", outcome))
    return lines


def problems(results: Results) -> list[str]:
    """What makes the run a failure. A peer may fail, as by running out of memory."""
    found = [
        f"missed: {target.name}"
        for target, figure in judge(results)
        if figure is not None and not target.is_goal and target.is_met_by(figure) is False
    ]
    for row, cells in results.rows.items():
        found += [f"failed: {row}: {n}" for n in cells if cells[n].failure and n not in PEERS]
        if len({tuple(cell.results) for cell in results.finished(row).values()}) > 1:
            found.append(f"results differ: {row}")
    return found
