"""Unmodified framework programs print the same results with and without gpupool."""

import re
import sys
import unittest
from ctypes.util import find_library
from pathlib import Path

from tests.scenarios import CONFIGURATIONS
from tests.support import needs, run, shares_card, summary_counts
from tests.tensors.stand_in import EXPANDABLE

WORKLOADS = Path(__file__).parent / "workloads"


class Frameworks(unittest.TestCase):
    def assert_same_results(self, script, only="", also=(), **variables):
        command = (sys.executable, WORKLOADS / script)
        options = {"simulated": False, "timeout": 300, **variables}
        bare = run(*command, preload=(), **options)
        self.assertIn("finished", bare.stdout)
        for label in ("pool", *also):
            pooled = run(*command, GPUPOOL_STATS="on", **CONFIGURATIONS[label], **options)
            expected, seen = (
                "\n".join(re.findall(f"(?m)^(?:{only}).*", done.stdout)) for done in (bare, pooled)
            )
            self.assertEqual(seen, expected, label)
            self.assertGreater(max(rate for _, rate in summary_counts(pooled.stderr)), 0)
        return seen

    @needs("torch")
    def test_training_with_workers_ddp_a_graph_and_a_caught_failure(self):
        self.assert_same_results("training.py", also=("deferred", "fast", "logged"))

    @needs("torch")
    def test_training_with_expandable_segments(self):
        self.assert_same_results("training.py", **EXPANDABLE)

    @needs("torch", "cupy")
    @shares_card
    def test_pageable_copies_are_staged_and_arrive_the_same(self):
        command = (sys.executable, WORKLOADS / "pageable.py")
        bare = run(*command, preload=(), simulated=False)
        for allocator in ("", "expandable_segments:True"):
            settings = {"GPUPOOL_COPY_THREADS": 8, "PYTORCH_CUDA_ALLOC_CONF": allocator}
            staged = run(*command, simulated=False, GPUPOOL_STATS="on", **settings)
            self.assertEqual(staged.stdout, bare.stdout)
            self.assertRegex(staged.stderr, "staged [56] copies")  # CuPy may pin its source

    @needs("torch", "cupy", "jax")
    def test_three_frameworks_in_one_process(self):
        self.assert_same_results("three_frameworks.py", also=("logged",))

    @needs("torch", "cupy", "jax")
    @shares_card
    def test_three_frameworks_without_their_own_caches(self):
        self.assert_same_results(
            "three_frameworks.py",
            also=("deferred", "fast"),
            PYTORCH_NO_CUDA_MEMORY_CACHING=1,
            XLA_PYTHON_CLIENT_ALLOCATOR="platform",
        )

    @needs("torch")
    @shares_card
    def test_tensors_shared_with_another_process_after_empty_cache(self):
        self.assert_same_results("shared_tensors.py")

    @needs("torch")
    @shares_card
    def test_tensors_of_expandable_segments_shared_with_another_process(self):
        self.assert_same_results("shared_tensors.py", **EXPANDABLE)

    @needs("numba_cuda", "pytest", "filecheck", "cffi")
    def test_numbas_own_tests_pass_and_fail_as_without_gpupool(self):
        self.maxDiff = None
        output = self.assert_same_results("numba_suite.py", only="outcome |finished")
        self.assertRegex(output, r"outcome passed .*test_ipc")
        self.assertNotIn("_FailedTest", output, "a module of tests could not be imported")

    @unittest.skipUnless(find_library("nvcuvid"), "needs the driver's video library")
    def test_a_video_decoder_finds_the_headroom_free(self):
        command = (sys.executable, WORKLOADS / "decoder.py")
        for settings, result in (({}, "0\n"), ({"GPUPOOL_HEADROOM": 0}, "2\n")):
            self.assertEqual(run(*command, simulated=False, **settings).stdout, result)
