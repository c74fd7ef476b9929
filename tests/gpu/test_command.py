"""The gpupool command, with real programs."""

import json
import sys

from tests.cli.logs import WithFiles, gpupool
from tests.cli.ranks import TORCHRUN, RankChecks
from tests.support import ROOT, needs, shares_card


@shares_card
class Ranks(RankChecks, WithFiles):
    simulated = False


@shares_card
class Command(WithFiles):
    def test_doctor(self):
        lines = gpupool("doctor", simulated=False).stdout.splitlines()
        self.assertEqual({line.split()[0] for line in lines}, {"ok"})
        self.assertRegex("\n".join(lines), r"read back\n.*reused the freed block\n.*CUPTI")

    def logged(self, *arguments, **options):
        """Gives the report, and what the job printed on standard error."""
        log = ("--log", self.folder / "run-%r.jsonl")
        done = gpupool("run", *log, *arguments, simulated=False, timeout=300, **options)
        logs = sorted(self.folder.iterdir())
        self.assertTrue(logs, done.stderr)
        report = gpupool("report", "--json", *logs)
        self.assertEqual(report.stderr, "")
        return json.loads(report.stdout), done.stderr

    @needs("torch")
    def test_the_rank_that_leaks_leads_the_report(self):
        job = (*TORCHRUN, "--nproc-per-node=2", ROOT / "docs/examples/leak.py")
        report, errors = self.logged("--limit=4G", *job, status=1)
        self.assertRegex(errors, r"\ngpupool: to read the log: gpupool report \S+ \S+\n\Z")
        self.assertEqual([process["rank"] for process in report["processes"]], [0, 1])
        self.assert_has(report["first_failure"], rank=1, cause="limit")
        self.assertEqual(report["verdict"]["cause"], "leak")
        self.assertEqual([card["processes"] for card in report["cards"]], [2])

    @needs("torchvision")
    def test_stock_pytorch_has_nothing_to_gain(self):
        resnet = (sys.executable, "-m", "tests.bench.programs.resnet")
        report, _ = self.logged(*resnet, stdin="\n" * 10)
        (piece,) = report["advice"]
        self.assertIn("nothing to gain here", piece["text"])
