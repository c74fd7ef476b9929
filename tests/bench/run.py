"""Times gpupool beside the bare driver and other pools, and holds the run against its targets."""

import argparse
import importlib.util
import io
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.bench import compare, instructions, reading, report, spill
from tests.bench.build import build_worker, has_rmm
from tests.bench.card import Card
from tests.bench.measure import measure_host, measure_row
from tests.bench.newer_allocators import newer_allocator_rows
from tests.bench.results import Results
from tests.bench.rows import Row, log_rows, native_rows, program_rows, without
from tests.bench.stock import stock_rows
from tests.bench.transfers import transfer_rows
from tests.support import has_gpu


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, choices=range(1, 100), metavar="N")
    parser.add_argument("--only", default="", type=pattern, metavar="REGEX", help="rows to run")
    parser.add_argument(
        "--without", default="^$", type=pattern, metavar="REGEX", help="contenders to leave out"
    )
    parser.add_argument("--save", type=Path, metavar="JSON", help="keep every measurement")
    parser.add_argument("--load", type=Path, metavar="JSON", help="report on a saved run")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="needs matplotlib")
    parser.add_argument("--against", type=Path, metavar="LIBRARY", help="compare two builds")
    parser.add_argument("--build", action="store_true", help="only build, for another machine")
    parser.add_argument("--spill", action="store_true", help="time jobs that are over the card")
    parser.add_argument("--reading", action="store_true", help="time gpupool report; needs no GPU")
    parser.add_argument(
        "--instructions", action="store_true", help="count those in one pair; needs no GPU"
    )
    return parser


def chosen_rows(scratch: Path, repeats: int, only: re.Pattern[str]) -> list[Row]:
    has_worker = build_worker()
    if not has_worker:
        note("Leaving out the rows that need nvcc.")
    elif not has_rmm():
        note("Leaving out RMM: run scripts/setup bench.")
    native = native_rows(scratch) if has_worker else []
    stock = stock_rows(scratch, repeats, only.search)
    rows = native + program_rows() + newer_allocator_rows() + log_rows(scratch) + transfer_rows()
    return stock + [row for row in rows if only.search(row.name)]


def measure(rows: list[Row], repeats: int, save: Path | None) -> Results:
    card = Card()
    results = Results(card.name(), host=measure_host())

    def measured_rows() -> Iterator[str]:
        for row in rows:
            results.rows[row.name] = measure_row(row, repeats, card.free_bytes)
            if row.peak_live:
                results.peak_live[row.name] = row.peak_live
            if save:
                results.save(save)
            yield row.name

    for line in report.tables(results, measured_rows()):
        print(line, flush=True)
    return results


def measure_against(rows: list[Row], repeats: int, library: Path) -> int:
    card = Card()
    failed = False
    print(*compare.table_head(), sep="\n")
    for row in compare.paired(rows, library):
        cells = measure_row(row, repeats, card.free_bytes)
        print(*compare.table_rows(row.name, cells), sep="\n", flush=True)
        failed |= any(cell.failure for cell in cells.values())
    print(f"\nOn {card.name()}.")
    return int(failed)


def conclude(results: Results, chart: Path | None) -> int:
    print("", *report.targets_table(results), "", f"On {results.card}.", sep="\n")
    for row, cells in results.rows.items():
        for name, cell in cells.items():
            if cell.failure:
                note(f"{row}: {name}: {cell.failure}")
    if chart:
        from tests.bench.chart import draw

        draw(results, chart)
    for problem in (problems := report.problems(results)):
        note(problem)
    return 1 if problems else 0


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # an ASCII locale has no plus-minus sign
    parser = make_parser()
    options = parser.parse_args()
    if options.chart and not importlib.util.find_spec("matplotlib"):
        parser.error("--chart needs matplotlib")
    for path in (options.save, options.chart):
        if path and (path.is_dir() or not path.parent.is_dir()):
            parser.error(f"cannot write to {path}")
    if options.against and not options.against.is_file():
        parser.error(f"--against: {options.against} is not a file")
    if options.against and (options.save or options.load or options.chart):
        parser.error("--against only prints its table")
    if options.build:
        return 0 if build_worker() else parser.error("--build needs nvcc")
    if options.reading:
        return reading.main() if shutil.which("jq") else parser.error("--reading needs jq")
    if options.instructions:
        if not shutil.which("valgrind"):
            parser.error("--instructions needs valgrind")
        return instructions.main()
    if options.load:
        try:
            results = Results.load(options.load)
            lines = list(report.tables(results, results.rows))
        except (OSError, ValueError, TypeError, AttributeError) as error:
            parser.error(f"{options.load} is not a saved run: {error}")
        print(*lines, sep="\n")
        return conclude(results, options.chart)
    if not has_gpu():
        note("The benchmarks need a GPU, and there is none.")
        return 77
    if options.spill:
        return spill.main(Card(), options.only, options.chart)
    with tempfile.TemporaryDirectory() as scratch:
        rows = chosen_rows(Path(scratch), options.repeats, options.only)
        if not rows:
            parser.error(f"no row's name matches {options.only.pattern!r}")
        for row in rows:
            row.entries = without(row.entries, *filter(options.without.search, row.entries))
        if options.against:
            return measure_against(rows, options.repeats, options.against.resolve())
        return conclude(measure(rows, options.repeats, options.save), options.chart)


if __name__ == "__main__":
    sys.exit(main())
