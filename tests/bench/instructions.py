"""Counts the library's own instructions in a steady pair, under callgrind. It needs no GPU."""

import subprocess
import tempfile
from pathlib import Path

from tests.support import BUILD, LIBRARY, MIB, environment

TARGET = 600
PAIRS = 5000
WORK = {
    "4 MiB": ("device", 4 * MIB, "sync"),
    "256 B": ("device", 256, "sync"),
    "4 MiB, deferred": ("device", 4 * MIB, "deferred"),
    "256 B, deferred": ("device", 256, "deferred"),
    "4 MiB pinned": ("pinned", 4 * MIB, "sync"),
}


def in_library(profile: str) -> int:
    total, is_ours, previous = 0, False, ""
    for line in profile.splitlines():
        if line.startswith("ob="):
            is_ours = line.endswith(LIBRARY.name)
        # The cost after a call is the callee's.
        elif is_ours and line[:1].isdigit() and not previous.startswith("calls="):
            total += int(line.split()[1])
        previous = line
    return total


def count(pairs: int, kind: str, size: int, free: str) -> int:
    settings = {"GPUPOOL_FREE": free, "GPUPOOL_IDLE_RELEASE": "never"}
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder) / "profile"
        callgrind = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={profile}"]
        plain = ["--compress-strings=no", "--compress-pos=no"]
        subprocess.run(
            [*callgrind, *plain, str(BUILD / "tests/bench/pairs"), kind, str(size), str(pairs)],
            env=environment([LIBRARY], True, settings),
            check=True,
        )
        return in_library(profile.read_text())


def main() -> int:
    # The difference between two runs leaves out the start and the exit.
    each = {
        name: round((count(2 * PAIRS, *work) - count(PAIRS, *work)) / PAIRS)
        for name, work in WORK.items()
    }
    print("| pair, on the simulated driver | instructions in the library |\n|---|---|")
    print(*(f"| {name} | {figure} |" for name, figure in each.items()), sep="\n")
    is_met = 0 < each["4 MiB"] <= TARGET
    print(f"\nThe target of {TARGET} for the 4 MiB pair is {'met' if is_met else 'MISSED'}.")
    return 0 if is_met else 1
