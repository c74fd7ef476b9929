"""GPUPOOL_RECLAIM and GPUPOOL_SPILL, with the real frameworks."""

import re
import subprocess
import sys
import time
from dataclasses import replace

from tests.bench import spill
from tests.bench.card import Card
from tests.gpu.test_tensors import SHORTAGES, WithPyTorch
from tests.support import LIBRARY, MIB, ROOT, environment, needs, run, shares_card, whole_card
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

    def test_no_byte_is_lost_beside_threads_streams_graphs_and_forks(self):
        for seed, allocator in enumerate(({}, EXPANDABLE)):
            with self.subTest(allocator):
                done = self.job(
                    SPILLED, f"churn {seed}", GPUPOOL_LIMIT="2G", GPUPOOL_SPILL="6G", **allocator
                )
                self.assertIn("times slower", done.stderr)

    def test_cupys_arrays_come_to_the_card_once_they_are_the_ones_in_use(self):
        self.assert_spills("in_turn", GPUPOOL_LOG=self.folder / "log")
        (device,) = self.report(self.folder / "log")["processes"][0]["devices"]
        self.assertGreaterEqual(device["moved_bytes"], (600 + 170) * MIB)

    @needs("transformers")
    def test_the_verdicts_offer_lets_a_job_finish(self):
        limit = {"GPUPOOL_LIMIT": "11G"}
        arguments = (sys.executable, "-m", "tests.bench.programs.oversized", "lora")
        options = {"simulated": False, "timeout": 300, "PYTHONPATH": ROOT}
        refused = run(*arguments, status=1, **options, **limit)
        (size,) = re.findall(
            r"To do: use a batch.*unchanged with GPUPOOL_SPILL=(\w+)", refused.stderr
        )
        run(*arguments, **options, **limit, GPUPOOL_SPILL=size)

    @whole_card
    def test_a_decoder_over_the_card_changes_no_loss(self):
        card = Card()
        (_, roomy), *_ = list(spill.measure(card, [spill.Setup("decoder")]))
        default, expandable = (
            spill.over(spill.Setup("decoder", name), roomy.peak, 60) for name in spill.ALLOCATORS
        )
        for setup, tight in spill.measure(card, [replace(default, fills_card=True), expandable]):
            self.assertEqual(tight.results, roomy.results, setup)
            self.assertIn("is spilling", tight.printed)
