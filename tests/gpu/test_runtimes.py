"""One binary under programs of CUDA 11 to 13, with the runtimes from NVIDIA's wheels."""

import sys
import unittest

from tests.gpu.test_frameworks import WORKLOADS
from tests.scenarios import add_scenario_tests
from tests.support import BUILD, RUNTIMES, environment, run, shares_card, summary_counts

BUILT_FOR_12_0 = BUILD / "tests/gpu/gpu-scenarios-cuda12"


@unittest.skipUnless(RUNTIMES, "run scripts/setup extras")
@shares_card
class Runtimes(unittest.TestCase):
    def test_each_is_pooled_and_gives_the_same_results(self):
        for release, runtime in RUNTIMES.items():
            with self.subTest(release):
                command = (sys.executable, WORKLOADS / "any_runtime.py", runtime)
                bare = run(*command, preload=(), simulated=False)
                self.assertEqual(bare.stdout.count("True 0 0 0 0 0 0\n"), 8)
                pooled = run(*command, simulated=False, GPUPOOL_STATS="on")
                self.assertEqual(pooled.stdout, bare.stdout)
                self.assertEqual(summary_counts(pooled.stderr), [(9, 77.7)])


@unittest.skipUnless(RUNTIMES and BUILT_FOR_12_0.exists(), "run scripts/setup extras, and build")
class Cuda12Scenarios(unittest.TestCase):
    @shares_card
    def test_the_program_runs_on_the_oldest_runtime(self):
        loaded = run("ldd", BUILT_FOR_12_0, preload=(), **ON_12_0).stdout
        self.assertIn(f"=> {RUNTIMES['12.0']} ", loaded)


if RUNTIMES and BUILT_FOR_12_0.exists():
    DRIVER_FOLDERS = environment((), False, {}).get("LD_LIBRARY_PATH", "")
    ON_12_0 = {
        "simulated": False,
        "LD_LIBRARY_PATH": f"{RUNTIMES['12.0'].parent}:{DRIVER_FOLDERS}".rstrip(":"),
    }
    add_scenario_tests(
        Cuda12Scenarios, BUILT_FOR_12_0, only=".*__pool$", SCENARIO_FORKS=100, **ON_12_0
    )
