"""The log and CUPTI on the real driver."""

import json
import re
import shutil
import signal
import sys
import unittest

from tests.gpu.test_frameworks import WORKLOADS
from tests.gpu.test_nvcc_programs import compile_workload
from tests.log.checks import Logging, RecordChecks, named, peak
from tests.support import BUILD, needs, shares_card, whole_card


class OnGpu(Logging):
    program = BUILD / "tests/gpu/gpu-recorder"
    simulated = False

    def states(self, events):
        return [event["state"] for event in named(events, "cupti")]


@shares_card
class OwnRecord(RecordChecks, OnGpu):
    pass


@unittest.skipUnless(shutil.which("nvcc"), "needs nvcc")
class StaticRuntime(OnGpu):
    def test_calls_and_copies_are_named_and_timed(self):
        events = self.logged(compile_workload(self, "timed"))
        own = json.loads(self.done.stdout)
        calls = named(events, "alloc", "free")
        self.assertEqual([event["api"] for event in calls], own["apis"])
        # That free waits for a kernel, so nearly all of the program's own figure is inside it.
        self.assertTrue(0.99 < calls[-1]["duration"] / own["slow_free"] <= 1, (calls[-1], own))

        copies = sorted(named(events, "copy"), key=lambda event: event["t"])
        self.assertEqual(
            [(event["direction"], event.get("host_memory")) for event in copies],
            [
                ("host_to_device", "pinned"),
                ("device_to_device", None),
                ("device_to_host", "pinned"),
            ],
        )
        self.assertEqual([event["stream"] == copies[0]["stream"] for event in copies], [1, 1, 0])
        self.assertTrue(0.9 < copies[0]["duration"] / own["copy"] <= 1.01, (copies[0], own))

    @unittest.skipUnless(shutil.which("ncu"), "needs Nsight Compute")
    def test_nsight_compute_keeps_its_slot(self):
        command = ("ncu", "--clock-control", "none", "--metrics", "launch__grid_size")
        events = self.logged(*command, compile_workload(self, "timed"), status=None)
        if "LibraryNotLoaded" in self.done.stdout or "ERR_NVGPUCTRPERM" in self.done.stdout:
            self.skipTest("Nsight Compute does not work on this machine")
        self.assertRegex(self.done.stdout, r"launch__grid_size +1\n")
        self.assertEqual(self.states(events), ["taken"])
        self.assertEqual(len(named(events, "alloc")), 8)


@shares_card
class Frameworks(OnGpu):
    def run_workload(self, script, *arguments, **variables):
        command = (sys.executable, WORKLOADS / script, *arguments)
        return self.logged(*command, timeout=300, **variables)

    @needs("torch")
    def test_torch_profiler_sees_kernels_and_copies_while_we_log(self):
        # A profiler shows the pieces of a staged copy, and staging depends on the host's load.
        events = self.run_workload("profiled.py", "torch", GPUPOOL_COPY_THREADS="0")
        self.assertIn("kernels: 10, copies: 1\n", self.done.stdout)
        self.assertEqual(self.states(events), ["on", "handed_over"])
        self.assertEqual(len(self.remarks()), 1)
        apis = {event["size"]: event.get("api") for event in named(events, "alloc")}
        self.assertEqual((apis[64 << 20], apis[128 << 20]), ("cudaMalloc", None))
        self.assertEqual([event["size"] for event in named(events, "copy")], [64 << 20])

    @needs("torch")
    @whole_card
    def test_a_kill_loses_under_a_second_of_copies_from_a_device_that_is_never_idle(self):
        events = self.run_workload("killed.py", status=-signal.SIGKILL)
        self.assertGreaterEqual(len(named(events, "copy")), int(self.done.stdout))

    @needs("torch", "triton")
    def test_proton_sees_kernels_while_we_log(self):
        for moment, states in (("early", ["taken"]), ("late", ["on", "handed_over"])):
            with self.subTest(moment):
                events = self.run_workload("proton.py", moment)
                self.assertIn("kernels: 7", self.done.stdout)
                self.assertEqual(self.states(events), states)

    def test_each_copy_of_a_batch_is_counted(self):
        copies = named(self.run_workload("batch.py"), "copy")
        self.assertEqual(self.done.stdout, "0 0\n")
        self.assertEqual(sum(copy.get("count", 1) for copy in copies), 8, copies)
        self.assertEqual(sum(copy["size"] for copy in copies), 8 * 4096, copies)

    @needs("jax")
    def test_jax_profiler_sees_kernels_while_we_log(self):
        events = self.run_workload("profiled.py", "jax", XLA_PYTHON_CLIENT_PREALLOCATE="false")
        self.assertRegex(self.done.stdout, r"kernels: [1-9]")
        self.assertIn(self.states(events)[-1], ("handed_over", "taken"))

    @needs("torch")
    def test_the_peak_is_what_pytorch_reserved(self):
        for kind, options in {
            "device": "",
            "mapped": "expandable_segments:True",
            "async": "backend:cudaMallocAsync",
        }.items():
            with self.subTest(kind):
                events = self.run_workload("reserved.py", PYTORCH_CUDA_ALLOC_CONF=options)
                own = dict(re.findall(r"(\w+) (\d+)", self.done.stdout))
                self.assertEqual(
                    peak(events), int(own["allocated" if kind == "async" else "reserved"])
                )
                self.assertEqual({e["kind"] for e in named(events, "alloc")} - {"pinned"}, {kind})
                card = named(events, "card")[-1]
                self.assertGreater(card["used"], card["seen"])
