"""Runs programs from a build, with and without gpupool, on the simulated or the real driver."""

import ctypes
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build")).resolve()
# PRODUCT_DIR tests another library and command, such as a wheel's, with this build's programs.
PRODUCT = Path(os.environ.get("PRODUCT_DIR", BUILD / "src")).resolve()
LIBRARY = PRODUCT / "libgpupool.so"
COMMAND = PRODUCT / "gpupool"
SIM = BUILD / "tests/sim"
PROGRAMS = BUILD / "tests/preload/programs"
# To preload: the library, with a clock that runs fast or with another host's memory.
FAST_CLOCK = (LIBRARY, BUILD / "tests/status/libfast-clock.so")
OTHER_HOST = (LIBRARY, BUILD / "tests/tensors/libother_host.so")
TRAIN = ROOT / "tests/python/train.py"
# What scripts/setup has fetched. scripts/lib/folders.sh has the same defaults.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or os.environ.get("HOME", "/tmp") + "/.cache")
DEPS = Path(os.environ.get("DEPS_DIR") or CACHE / "gpupool").resolve()
RUNTIMES_DIR = Path(os.environ.get("RUNTIMES_DIR") or DEPS / "runtimes").resolve()
# NVIDIA's own, by release, where `scripts/setup extras` has fetched them.
RUNTIMES = {path.parts[-3]: path for path in sorted(RUNTIMES_DIR.glob("*/lib/libcudart.so.*"))}
UCX = Path(os.environ.get("UCX_DIR") or DEPS / "ucx").resolve() / "libucx/lib"
# What Meson knows of the build.
CONFIGURATION = json.loads((BUILD / "tests/configuration.json").read_text())
# Its runtime, which must be preloaded before the library that it instruments.
SANITIZER = CONFIGURATION["sanitizer"]
SANITIZER_OPTIONS = CONFIGURATION["sanitizer_options"]
# GCC 12's AddressSanitizer can leave a child with a lock that another thread held at the fork.
FORKS_ARE_UNSAFE = "asan" in SANITIZER
# The interpreter's own leaks are not ours to judge.
UNJUDGED = {"ASAN_OPTIONS": "detect_leaks=0:abort_on_error=1"}
# The command that runs a cross-build's programs, with qemu's flags.
EMULATOR = os.environ.get("EMULATOR", "").split()
MIB = 1 << 20
NOT_APPLICABLE = "not applicable: "


def environment(preload, simulated, variables):
    ours = ("GPUPOOL_", "SIM_", "LD_PRELOAD", "RANK", "OMPI_COMM", "PMI", "SLURM_PROCID")
    if simulated:  # these would lead to a real CUPTI
        ours += ("VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH")
    result = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    if SANITIZER:
        result |= SANITIZER_OPTIONS
    if preload:
        result["LD_PRELOAD"] = ":".join(str(path) for path in (SANITIZER, *preload) if path)
    if simulated:
        result["LD_LIBRARY_PATH"] = str(SIM)
    elif folders := result.get("LD_LIBRARY_PATH"):  # Meson adds the simulated driver's
        real = (name for name in folders.split(":") if not Path(name).resolve().is_relative_to(SIM))
        result["LD_LIBRARY_PATH"] = ":".join(real)
    return result | {name: str(value) for name, value in variables.items()}


def older_driver(release):
    """The variables for a simulated driver that lacks what came after, say, "12.0"."""
    major, minor = map(int, release.split("."))
    folders = f"{SIM}/older/cuda-{release}:{SIM}"
    return {"LD_LIBRARY_PATH": folders, "SIM_VERSION": 1000 * major + 10 * minor}


def run(*command, preload=(LIBRARY,), simulated=True, timeout=120, stdin="", status=0, **variables):
    """Fails the test, with the program's output, unless it exits with `status` or that is None."""
    variables = environment(preload, simulated, variables)
    if EMULATOR:  # whose own loader must not see the library
        command = (*EMULATOR, "-E", f"LD_PRELOAD={variables.pop('LD_PRELOAD', '')}", *command)
    done = subprocess.run(
        [str(word) for word in command],
        env=variables,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    if status not in (None, done.returncode):
        raise AssertionError(f"{command} exited {done.returncode}\n{done.stdout}{done.stderr}")
    return done


def summary_counts(stderr):
    """Allocations and hit rate, for each device in each exit summary."""
    found = re.findall(r"(\d+) allocations?, \d+ frees?, hit rate ([\d.]+)%", stderr)
    return [(int(allocations), float(rate)) for allocations, rate in found]


def temporary_folder(add_cleanup):
    folder = tempfile.TemporaryDirectory()
    add_cleanup(folder.cleanup)
    return Path(folder.name).resolve()


def not_applicable(condition, reason):
    """Declares a skip that no setup could avoid. Any other skip fails CI."""
    return unittest.skipIf(condition, NOT_APPLICABLE + reason)


def in_each_python(test_class):
    """Classes by name, like that one but for its `python`: each that `scripts/setup` fetches."""
    versions = re.search(r"pythons=\((.*)\)", (ROOT / "scripts/setup").read_text())[1].split()
    classes = {}
    for version in versions:
        python = DEPS / f"pythons/{version}/bin/python"
        name = f"Python{version.replace('.', '_')}"
        members = {"python": python, "__module__": test_class.__module__}
        tests = unittest.skipUnless(python.exists(), "run scripts/setup pythons")(
            type(name, (test_class,), members)
        )
        classes[name] = not_applicable(SANITIZER, "sanitizers get one interpreter")(tests)
    return classes


def shares_card(test):
    """Lets a GPU test, or a class of them, run beside others. Without this it runs alone.

    It must not fill the card, run out of it, count on its free memory or time it.
    """
    test.shares_card = True
    return test


def whole_card(test):
    """For an exception in a class that `shares_card`."""
    test.shares_card = False
    return test


def use_extras():
    """Lets the packages that `scripts/setup extras` has fetched be imported."""
    sys.path.append(str(DEPS / "extras" / sys.implementation.cache_tag))


def needs(*modules):
    missing = [module for module in modules if not importlib.util.find_spec(module)]
    return unittest.skipIf(missing, f"needs {', '.join(missing)}")


def has_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return not hasattr(driver, "sim_check_handout") and driver.cuInit(0) == 0
