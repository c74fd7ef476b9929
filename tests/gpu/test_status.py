"""Running, killed and summarised jobs, in real PyTorch."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.cli.logs import WithFiles, device_in, gpupool
from tests.cli.ranks import TORCHRUN
from tests.status.running import eventually, rows_of
from tests.support import MIB, ROOT, needs, shares_card
from tests.tensors.stand_in import line_of

RANK = ROOT / "tests/gpu/workloads/waiting_rank.py"
LEAK = ROOT / "docs/examples/leak.py"
KILLED = """
import os, time, torch
kept = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
time.sleep(1.5)
os.kill(os.getpid(), 9)
"""


@shares_card
@needs("torch")
class Status(WithFiles):
    def test_top_agrees_with_each_rank(self):
        command = ("run", *TORCHRUN, "--nproc-per-node=2", RANK, self.folder)
        with ThreadPoolExecutor() as threads:
            job = threads.submit(gpupool, *command, simulated=False)
            try:
                for rank in range(2):
                    self.assert_agrees(rank)
            finally:
                (self.folder / "done").touch()
        self.assertNotIn("gpupool:", job.result().stderr)

    def assert_agrees(self, rank):
        path = self.folder / f"{rank}.json"
        eventually(path.exists, seconds=100)
        pid, allocated, reserved = json.loads(path.read_text())
        (row,) = eventually(lambda: [r for r in rows_of(pid) if r["tensor_bytes"] == allocated])
        self.assert_has(
            row,
            rank=rank,
            framework_cached_bytes=reserved - allocated,
            largest_line=line_of("the largest", RANK) + "<module>",
            largest_line_bytes=(300 + 100 * rank) * MIB,
        )
        self.assertIn("libcublas", gpupool("report", "--pid", pid).stdout)

    def test_a_killed_job(self):
        done = gpupool("run", sys.executable, "-c", KILLED, simulated=False, status=-9)
        self.assertRegex(done.stderr, r"(?s)killed or crashed.*1 GiB +100%  <string>:3")

    def test_a_summary_has_the_leak(self):
        log = self.folder / "log"
        flags = ("--limit=4G", "--log", log, "--log-detail=summary")
        gpupool("run", *flags, sys.executable, LEAK, simulated=False, status=1)
        report = self.report(log)
        self.assertEqual(
            (report["verdict"]["cause"], report["processes"][0]["cupti"]), ("leak", "on")
        )
        largest = device_in(report)["holders"][0]["lines"][0]
        self.assertEqual(largest["name"], report["verdict"]["lines"][0]["name"])
