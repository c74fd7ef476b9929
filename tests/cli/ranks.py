"""Checks of two ranks under a real launcher, both on the simulated driver and on a GPU."""

import importlib.util
import shutil
import sys
import unittest

from tests.cli.logs import gpupool
from tests.support import COMMAND, MIB, SANITIZER, TRAIN, not_applicable, run

MPIRUN = ("mpirun", "-n", 2)
# Another job may have torchrun's usual port.
ANY_PORT = ("--master-addr=127.0.0.1", "--master-port=0")
TORCHRUN = (sys.executable, "-m", "torch.distributed.run", *ANY_PORT)
# Open MPI 4 and 5 on one machine, whoever runs the tests and however few its cores.
ANY_MACHINE = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_rmaps_base_oversubscribe": 1,
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
needs_mpirun = unittest.skipUnless(shutil.which("mpirun"), "run scripts/setup extras")


@not_applicable(SANITIZER, "the launchers are not ours to judge")
class RankChecks:
    """For a `WithFiles` with `simulated`."""

    def assert_each_has_a_limit_and_a_log(self, outside=(), inside=()):
        """The launcher's words go before `gpupool run`, or after it."""
        meeting = self.folder / "meeting"
        meeting.mkdir()
        settings = ("--limit=256M", "--log", self.folder / "run-%r.jsonl")
        job = (*outside, COMMAND, "run", *settings, "--", *inside, TRAIN, meeting)
        variables = ANY_MACHINE | {"SIM_MACHINE_FILE": self.folder / "machine"}
        if self.simulated:  # PyTorch brings the real CUPTI, which crashes on that driver
            variables["GPUPOOL_CUPTI"] = "off"
        done = run(*job, preload=(), simulated=self.simulated, **variables)
        self.assertEqual(done.stdout, "cuMemAlloc_v2 gave error 2\n")

        logs = sorted(self.folder.glob("run-*"))
        self.assertEqual([log.name for log in logs], ["run-0.jsonl", "run-1.jsonl"])
        report = self.report(*logs)
        self.assertEqual([process["rank"] for process in report["processes"]], [0, 1])
        self.assert_has(report, allocations=22, hits=18, failures=1)
        self.assert_has(report["first_failure"], rank=1, cause="limit", size=100 * MIB)
        (card,) = report["cards"]
        self.assert_has(card, processes=2, sum_of_peaks_live_bytes=400 * MIB)
        self.assertIn("OUT OF MEMORY: rank 1, device 0", gpupool("report", *logs).stdout)

    @needs_mpirun
    def test_mpirun_starts_gpupool(self):
        self.assert_each_has_a_limit_and_a_log(outside=MPIRUN, inside=[sys.executable])

    @needs_mpirun
    def test_gpupool_starts_mpirun(self):
        self.assert_each_has_a_limit_and_a_log(inside=(*MPIRUN, sys.executable))

    @not_applicable(not importlib.util.find_spec("torch"), "PyTorch is too large to fetch")
    def test_gpupool_starts_torchrun(self):
        self.assert_each_has_a_limit_and_a_log(inside=(*TORCHRUN, "--nproc-per-node=2"))
