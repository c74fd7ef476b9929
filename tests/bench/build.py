"""Builds the native worker and the prefetch example with nvcc, for CUDAARCHS or the GPU present."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from tests.support import BUILD, ROOT

SOURCES = Path(__file__).parent / "native"
FOLDER: Path = BUILD / "tests/bench/native"
WORKER = FOLDER / "worker"
PREFETCH: Path = FOLDER / "prefetch"
EXAMPLE = ROOT / "docs/examples/prefetch.cu"
RMM = ROOT / ".deps/rmm"  # from scripts/setup bench
RMM_LIBRARIES = ["librmm/lib64/librmm.so", "rapids_logger/lib64/librapids_logger.so"]


def has_rmm() -> bool:
    return (FOLDER / "librmm.so").exists()


def nvcc(*arguments: str | Path) -> None:
    architecture = os.environ.get("CUDAARCHS", "native")
    target = f"sm_{architecture}" if architecture.isdigit() else architecture
    subprocess.run(["nvcc", "-O2", "-std=c++17", f"-arch={target}", *arguments], check=True)


def compile_rmm() -> list[str | Path]:
    """Gives what to link. The libraries go beside the worker, so that the build can be moved."""
    includes = ["librmm/include", "librmm/include/rapids", "rapids_logger/include"]
    flags = [f"-I{RMM / folder}" for folder in includes]
    nvcc("-c", *flags, SOURCES / "rmm.cu", "-o", FOLDER / "rmm.o")
    for library in RMM_LIBRARIES:
        shutil.copy(RMM / library, FOLDER)
    return [FOLDER / "rmm.o", f"-L{FOLDER}", "-lrmm", "-lrapids_logger", "-Xlinker=-rpath,$ORIGIN"]


def build_worker() -> bool:
    """False where there is neither nvcc nor an up-to-date worker."""
    sources = sorted(SOURCES.iterdir())
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in (*sources, EXAMPLE))).hexdigest()
    stamp = FOLDER / digest
    if stamp.exists() and (has_rmm() or not RMM.exists()):
        return True
    if not shutil.which("nvcc"):
        return False
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    own = [path for path in sources if path.suffix == ".cu" and path.name != "rmm.cu"]
    nvcc(*own, *(compile_rmm() if RMM.exists() else []), "-o", WORKER)
    linked = [f"-I{ROOT}/include", f"-L{BUILD}/src", "-lgpupool"]
    nvcc(EXAMPLE, *linked, "-Xlinker=-rpath,$ORIGIN/../../../src", "-o", PREFETCH)
    stamp.touch()
    return True
