"""What one run measured, as it is saved."""

import json
import math
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def check_number(value: object, place: str) -> None:
    if not is_number(value):
        raise ValueError(f"{place}: {value!r} is not a number")


@dataclass
class Cell:
    microseconds: list[float] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    held: int = 0
    hit_rate: float | None = None
    failure: str = ""
    processes: int = 1  # each has an equal run of the turns, in order

    @property
    def median(self) -> float:
        return statistics.median(self.microseconds)

    @property
    def spread(self) -> float:
        """Half the interquartile range, over the median."""
        if len(self.microseconds) < 2:
            return 0
        low, _, high = statistics.quantiles(self.microseconds, method="inclusive")
        return (high - low) / 2 / self.median

    def check(self, place: str) -> None:
        if not self.microseconds and not self.failure:
            raise ValueError(f"{place}: it has neither times nor a failure")
        for time in self.microseconds:
            if not is_number(time) or time <= 0:
                raise ValueError(f"{place}: {time!r} is not a time")
        if self.processes not in range(1, max(len(self.microseconds), 1) + 1):
            raise ValueError(f"{place}: {self.processes!r} is not a count of its processes")
        check_number(self.held, place)
        check_number(self.hit_rate or 0, place)


@dataclass
class Results:
    card: str
    rows: dict[str, dict[str, Cell]] = field(default_factory=dict)
    peak_live: dict[str, int] = field(default_factory=dict)
    host: dict[str, float] = field(default_factory=dict)

    def finished(self, row: str) -> dict[str, Cell]:
        return {name: cell for name, cell in self.rows[row].items() if not cell.failure}

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1))

    def check(self) -> None:
        """A damaged figure must not pass for a target that was met."""
        if not self.card:
            raise ValueError("the card has no name")
        for row, cells in self.rows.items():
            for name, cell in cells.items():
                cell.check(f"{row}: {name}")
        for name, figure in (*self.peak_live.items(), *self.host.items()):
            check_number(figure, name)

    @staticmethod
    def load(path: Path) -> "Results":
        saved = json.loads(path.read_bytes())
        try:
            rows = {
                row: {name: Cell(**cell) for name, cell in cells.items()}
                for row, cells in saved["rows"].items()
            }
            results = Results(saved["card"], rows, saved["peak_live"], saved["host"])
        except KeyError as error:
            raise ValueError(f"it lacks {error}") from error
        results.check()
        return results
