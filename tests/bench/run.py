"""Times each benchmark on the bare driver and under gpupool, in turns, and prints one table."""

import argparse
import importlib.util
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import BUILD, LIBRARY, has_gpu, run

HERE = Path(__file__).parent


@dataclass
class Benchmark:
    name: str
    command: list[str | Path]
    target: float  # the least ratio of the driver's time to gpupool's
    variables: dict[str, str] = field(default_factory=dict)


def available_benchmarks(scratch: Path) -> list[Benchmark]:
    pair = BUILD / "tests/bench/pair"
    benchmarks = [
        Benchmark("4 MiB pair", [pair], 50),
        Benchmark("4 MiB pinned pair", [pair, "pinned"], 500),
    ]
    if shutil.which("nvcc"):
        sort = scratch / "thrust-sort"
        source = HERE / "thrust_sort.cu"
        subprocess.run(["nvcc", "-O2", "-arch=native", source, "-o", sort], check=True)
        benchmarks.append(Benchmark("Thrust sort", [sort], 2))
    else:
        print("Leaving out Thrust: it needs nvcc.")
    if importlib.util.find_spec("torchvision"):
        resnet: list[str | Path] = [sys.executable, HERE / "resnet.py"]
        uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        benchmarks.append(Benchmark("ResNet-18, cache off", resnet, 1.9, uncached))
        benchmarks.append(Benchmark("ResNet-18, stock", resnet, 0.98))
    else:
        print("Leaving out ResNet-18: it needs torchvision.")
    return benchmarks


def measure(benchmark: Benchmark, pooled: bool) -> dict[str, str]:
    preload = [LIBRARY] if pooled else []
    done = run(*benchmark.command, preload=preload, simulated=False, **benchmark.variables)
    return dict(line.split(" ", 1) for line in done.stdout.splitlines())


def describe(microseconds: list[float]) -> str:
    unit, scale = ("ms", 1000) if min(microseconds) >= 1000 else ("us", 1)
    times = [time / scale for time in microseconds]
    return f"{statistics.median(times):.4g} {unit} ({min(times):.4g} to {max(times):.4g})"


def compare(benchmark: Benchmark, repeats: int, results: set[str]) -> bool:
    """Prints one row, and adds what the runs computed to `results`. True where all is well."""
    times: dict[bool, list[float]] = {False: [], True: []}
    for repeat in range(repeats):
        for pooled in (False, True) if repeat % 2 else (True, False):
            output = measure(benchmark, pooled)
            times[pooled].append(float(output["microseconds"]))
            results.add(output.get("result", ""))
    ratio = statistics.median(times[False]) / statistics.median(times[True])
    met = ratio >= benchmark.target
    print(
        f"| {benchmark.name} | {describe(times[False])} | {describe(times[True])} | {ratio:.3g}x "
        f"| {benchmark.target}x{'' if met else ', MISSED'} "
        f"| {'same' if len(results) == 1 else 'DIFFERENT'} |",
        flush=True,
    )
    return met and len(results) == 1


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, choices=range(1, 100), metavar="N")
    parser.add_argument("--only", default="", metavar="TEXT", help="names that contain this")
    options = parser.parse_args()
    if not has_gpu():
        print("The benchmarks need a GPU, and there is none.", file=sys.stderr)
        return 77

    with tempfile.TemporaryDirectory() as scratch:
        chosen = [b for b in available_benchmarks(Path(scratch)) if options.only in b.name]
        if not chosen:
            parser.error(f"no benchmark's name contains {options.only!r}")
        print("| work | bare driver | gpupool | speed-up | target | results |")
        print("|---|---|---|---|---|---|")
        # By program, so that PyTorch with and without its cache must give the same losses too.
        results: dict[str, set[str]] = {str(b.command): set() for b in chosen}
        passed = [compare(b, options.repeats, results[str(b.command)]) for b in chosen]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
