"""GPUPOOL_RECLAIM and GPUPOOL_SPILL, with the real frameworks."""

import subprocess
import sys
import time

from tests.bench import spill
from tests.gpu.test_tensors import SHORTAGES, WithPyTorch
from tests.support import LIBRARY, ROOT, environment, needs, shares_card, whole_card
from tests.tensors.stand_in import EXPANDABLE, NO_RECLAIM

SPILLED = SHORTAGES.with_name("spilled.py")
PAIRS = ("then_cupy", "after_cupy", "then_cublas", "then_nccl")


@needs("torch", "cupy")
class Reclaim(WithPyTorch):
    @shares_card
    def test_under_a_limit(self):
        for words in PAIRS:
            with self.subTest(words):
                self.job(SHORTAGES, words, 1, GPUPOOL_LIMIT="8G", **NO_RECLAIM)
                self.job(SHORTAGES, words, GPUPOOL_LIMIT="8G")

    @shares_card
    def test_a_graph_keeps_cupys_cache(self):
        self.job(SHORTAGES, "after_cupys_graph", GPUPOOL_LIMIT="8G")

    def test_on_a_full_card_where_the_bare_driver_fails(self):
        for words in PAIRS:
            with self.subTest(words):
                self.job(SHORTAGES, f"{words} full", 1, preload=())
                self.job(SHORTAGES, f"{words} full")

    def test_beside_an_idle_notebook(self):
        for setting, status in (("process", 1), ("shared", 0)):
            variables = {"GPUPOOL_RECLAIM": setting, "PYTHONPATH": ROOT}
            with subprocess.Popen(
                [sys.executable, SHORTAGES, "notebook"],
                env=environment([LIBRARY], False, variables),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            ) as notebook:
                notebook.stdout.readline()
                time.sleep(3)
                self.job(SHORTAGES, "modest", status)


@shares_card
@needs("torch", "cupy")
class Spill(WithPyTorch):
    def assert_spills(self, words, **variables):
        done = self.job(SPILLED, words, GPUPOOL_LIMIT="1G", GPUPOOL_SPILL="1G", **variables)
        self.assertIn("is spilling", done.stderr)

    def test_a_texture(self):
        self.assert_spills("texture")

    def test_graphs_and_other_frameworks_take_it_for_device_memory(self):
        for words in ("graph", "between_frameworks"):
            for allocator in ({}, EXPANDABLE):
                with self.subTest((words, allocator)):
                    self.assert_spills(words, **allocator)

    def test_a_stress_with_captures_and_forks(self):
        self.assert_spills("stress 10")

    @whole_card
    def test_a_spike_of_30_percent_changes_no_loss_and_ends_by_itself(self):
        for name, allocator in spill.ALLOCATORS.items():
            with self.subTest(name):
                roomy = spill.train(allocator)
                tight = spill.train(allocator, card=int(roomy.peak / 1.3))
                self.assertEqual(tight.losses, roomy.losses)
                self.assertRegex(tight.printed, "(?s)is spilling.*has stopped spilling")
