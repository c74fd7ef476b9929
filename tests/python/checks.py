"""Checks of the Python module that run both on the simulated driver and on a GPU."""

import sys
import tempfile
from pathlib import Path

from tests.log.checks import parse
from tests.support import ROOT, SANITIZER, UNJUDGED, run

SCRIPT = Path(__file__).with_name("script.py")


class ModuleChecks:
    """For a test class with `simulated`."""

    python = sys.executable

    def run_case(self, name, **options):
        variables = UNJUDGED | {"PYTHONPATH": ROOT / "src/python", "GPUPOOL_IDLE_RELEASE": "never"}
        return run(self.python, SCRIPT, name, simulated=self.simulated, **variables, **options)

    def test_figures_follow_the_program(self):
        self.run_case("figures_follow_the_program")

    def test_nothing_starts_cuda(self):
        self.run_case("nothing_starts_cuda")

    def test_a_forked_child_has_nothing(self):
        self.run_case("a_forked_child_has_nothing")

    def test_a_bad_device_is_refused(self):
        self.run_case("a_bad_device_is_refused")

    def test_no_device_is_no_error(self):
        self.run_case("no_device_is_no_error", CUDA_VISIBLE_DEVICES="")

    def test_a_script_still_runs_without_gpupool(self):
        # A sanitized simulated driver needs its runtime, which Python does not link.
        self.run_case("without_gpupool", preload=(), LD_PRELOAD=SANITIZER)

    def test_scopes_are_in_the_log(self):
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder) / "log"
            self.run_case("scopes", GPUPOOL_LOG=log)
            events = parse(log.read_text())
        scopes = {event["stack"]: event.get("scope") for event in events if "native" in event}
        self.assertEqual(
            [scopes[event["stack"]] for event in events if event["event"] == "alloc"],
            ["train/decorated", "train/decorated", 'train/é"\\udc80', "train", None],
        )
