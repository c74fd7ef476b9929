"""What one run measured, as it is saved."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Cell:
    microseconds: list[float] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    held: int = 0
    hit_rate: float | None = None
    failure: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.microseconds)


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

    @staticmethod
    def load(path: Path) -> "Results":
        saved = json.loads(path.read_text())
        rows = {
            row: {name: Cell(**cell) for name, cell in cells.items()}
            for row, cells in saved["rows"].items()
        }
        return Results(saved["card"], rows, saved["peak_live"], saved["host"])
