"""Programs built as users build theirs: by nvcc, with the static runtime."""

import shutil
import subprocess
import unittest
from pathlib import Path

from tests.support import run, shares_card, temporary_folder

WORKLOADS = Path(__file__).parent / "workloads"


def compile_workload(test, name, *flags):
    program = temporary_folder(test.addCleanup) / name
    source = WORKLOADS / f"{name}.cu"
    subprocess.run(["nvcc", "-arch=native", source, "-o", program, *flags], check=True)
    return program


@unittest.skipUnless(shutil.which("nvcc"), "needs nvcc")
class NvccPrograms(unittest.TestCase):
    def test_modules_local_memory_cublas_and_graphs_get_freed_memory(self):
        program = compile_workload(self, "starved", "-lcublas")
        bare = run(program, preload=(), simulated=False)
        self.assertRegex(bare.stdout, r"\A(.*:( 0)+\n){7}\Z")
        pooled = run(program, simulated=False, GPUPOOL_IDLE_RELEASE="never", GPUPOOL_STATS="on")
        self.assertEqual(pooled.stdout, bare.stdout)
        self.assertIn("hit rate", pooled.stderr)

    @unittest.skipUnless(shutil.which("compute-sanitizer"), "needs compute-sanitizer")
    @shares_card
    def test_compute_sanitizer_still_finds_an_overrun(self):
        command = ("compute-sanitizer", compile_workload(self, "overrun"))
        finding = "Invalid __global__ write"
        bare = run(*command, preload=(), simulated=False)
        if "not supported" in bare.stdout:
            self.skipTest("compute-sanitizer does not work on this machine")
        self.assertIn(finding, bare.stdout)
        preloaded = run(*command, simulated=False)
        self.assertIn(finding, preloaded.stdout)
        self.assertIn("not pooling under compute-sanitizer", preloaded.stderr + preloaded.stdout)
        self.assertNotIn(finding, run(*command, simulated=False, GPUPOOL_MODE="pool").stdout)
