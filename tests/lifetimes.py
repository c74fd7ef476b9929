"""Sequences of allocations and frees, and the check that the pool needs no more room for them."""

import csv
import gzip
import random

from tests.support import LIBRARY, MIB, ROOT, run

TRACES = sorted((ROOT / "tests/traces").glob("*.csv.gz"))
PAGE = 2 * MIB


def steps_of_trace(path):
    """In the form that programs/replay.c reads."""
    numbers, count, steps = {}, 0, []
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            if row["Action"] == "allocate":
                numbers[row["Pointer"]], count = count, count + 1
                steps.append(f"+{row['Size']}")
            else:
                steps.append(f"-{numbers.pop(row['Pointer'])}")
    return steps


def random_steps(seed, smallest, largest, length=600):
    """Phases of different sizes, each of which leaves survivors among the next one's blocks."""
    draw = random.Random(seed)
    live, count, steps = [], 0, []
    while len(steps) < length:
        top = smallest * (largest / smallest) ** draw.random() ** 0.5
        for _ in range(draw.randint(1, 24)):
            steps.append(f"+{int(smallest * (top / smallest) ** draw.random() ** 0.5)}")
            live.append(count)
            count += 1
            if draw.random() < 0.3:
                steps.append(f"-{live.pop(draw.randrange(len(live)))}")
        draw.shuffle(live)
        survivors = draw.randint(0, min(len(live), 12))
        steps += [f"-{number}" for number in live[survivors:]]
        del live[survivors:]
    return steps


class TightCard:
    """A card with just enough room for some steps on the bare driver. Ballast takes the rest."""

    def __init__(self, program, steps, **options):
        self.program, self.options = program, {"stdin": "\n".join(steps) + "\n", **options}
        self.total, self.spare, refused = self.replay(0, preload=())
        assert refused == 0, "the steps do not fit the bare driver"

    def replay(self, ballast, **more):
        return [
            int(word) for word in run(self.program, ballast, **self.options, **more).stdout.split()
        ]

    def refusals(self, to_spare, preload=(LIBRARY,), **settings):
        ballast = (self.spare - to_spare) // PAGE * PAGE
        return self.replay(ballast, preload=preload, GPUPOOL_IDLE_RELEASE="never", **settings)[2]
