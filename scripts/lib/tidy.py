"""Usage: tidy.py BUILD CACHE FILE... Runs clang-tidy on the files that it has not passed before.

A pass is kept as an empty file in CACHE, named by a hash of all that the result depends on.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD, CACHE = (Path(name).resolve() for name in sys.argv[1:3])


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def inputs_by_object() -> dict[str, list[Path]]:
    listing = subprocess.check_output(["ninja", "-C", BUILD, "-t", "deps"], text=True)
    records = (record.splitlines() for record in listing.split("\n\n") if record.strip())
    return {head.split(":")[0]: [BUILD / name.strip() for name in rest] for head, *rest in records}


def marks() -> dict[Path, Path]:
    """For each source file that has been built."""
    tool = subprocess.check_output(["clang-tidy", "--version"], text=True)
    configurations = [digest(path) for path in sorted(Path().glob("**/.clang-tidy"))]
    inputs = inputs_by_object()
    found: dict[Path, Path] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if entry["output"] in inputs:
            key = (tool, configurations, entry["command"], *map(digest, inputs[entry["output"]]))
            name = hashlib.sha256(repr(key).encode()).hexdigest()
            found.setdefault((BUILD / entry["file"]).resolve(), CACHE / name)
    return found


def passes(source: Path, mark: Path | None) -> bool:
    if mark and mark.exists():
        return True
    command = ["clang-tidy", "-p", str(BUILD), "--quiet", str(source)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
    elif mark:
        mark.touch()
    return done.returncode == 0


def main() -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    sources = [Path(name).resolve() for name in sys.argv[3:]]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(passes, sources, map(marks().get, sources)))) else 1


if __name__ == "__main__":
    sys.exit(main())
