"""Runs the jobs of jobs.py."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.cli.logs import WithFiles, gpupool
from tests.support import BUILD, LIBRARY, ROOT, UNJUDGED, environment, run

JOBS = Path(__file__).with_name("jobs.py")
PACKAGES = JOBS.with_name("site-packages")
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
ASYNC = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
UNCACHED = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
NO_RECLAIM = {"GPUPOOL_RECLAIM": "off"}
OTHER_LIBRARIES = ("cupy_backends/runtime.so", "jax_plugins/xla.so", "libcublas.so.13")


def line_of(comment, path=JOBS):
    """The start of that line's name."""
    lines = path.read_text().splitlines()
    (number,) = [i + 1 for i, line in enumerate(lines) if line.endswith(f"# {comment}")]
    return f"{path.relative_to(PACKAGES) if PACKAGES in path.parents else path.name}:{number} in "


def printed_by_gpupool(done):
    return re.findall(r"(?m)^gpupool: (.*)", done.stderr)


class WithJobs(WithFiles):
    python = sys.executable
    jobs = JOBS

    def variables(self):
        for name in OTHER_LIBRARIES:
            path = self.folder / "libraries" / name
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(BUILD / "tests/tensors/liblibrary.so", path)
        return UNJUDGED | {
            "SIM_CAPACITY_MIB": 1000,
            "SIM_CONTEXT_MIB": 4,
            "PYTHONPATH": f"{PACKAGES}:{ROOT}:{ROOT}/src/python",
            "STAND_IN_C10": BUILD / "tests/tensors/libc10_cuda.so",
            "STAND_IN_LIBRARIES": self.folder / "libraries",
        }

    def job(self, words, status=0, **variables):
        command = (self.python, "-B", self.jobs, *words.split())
        return run(*command, status=status, **self.variables() | variables)

    def start_job(self, words, launcher=(), preload=(LIBRARY,), **variables):
        """Leaves a job running until the test ends, and waits for its first line."""
        job = subprocess.Popen(
            [*map(str, (*launcher, self.python, "-B", self.jobs, *words))],
            env=environment(preload, True, self.variables() | variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.addCleanup(job.communicate)
        self.assertEqual(job.stdout.readline(), "ready\n")
        return job

    def logged(self, words, status=0, **variables):
        """Gives the report. What the job printed is in `done`."""
        self.log = self.folder / "job.jsonl"
        self.log.unlink(missing_ok=True)
        self.done = self.job(words, status, GPUPOOL_LOG=self.log, **variables)
        return self.report(self.log)

    def verdict(self, words, **variables):
        """The report's, which must be what the job itself has printed."""
        verdict = self.logged(words, 1, **variables)["verdict"]
        told = gpupool("report", self.log).stdout.partition("\n\n")[0].splitlines()[1:]
        printed = [line for line in printed_by_gpupool(self.done) if line.startswith("  ")]
        self.assertEqual([line for line in printed if "gpupool tried" not in line], told)
        self.assertLessEqual(len(printed), 19)
        self.printed = "\n".join(printed)
        return verdict

    def events(self, name):
        events = map(json.loads, self.log.read_text().splitlines())
        return [event for event in events if event["event"] == name]
