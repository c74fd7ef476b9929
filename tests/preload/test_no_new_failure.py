"""Whatever fits the bare driver with the stranding budget to spare fits the pool."""

import unittest

from tests.lifetimes import PAGE, TRACES, TightCard, random_steps, steps_of_trace
from tests.support import MIB, PROGRAMS, SANITIZER, not_applicable, run, summary_counts

SEEDS = range(8 if SANITIZER else 20)


def card_for(steps, mebibytes):
    return TightCard(PROGRAMS / "replay", steps, SIM_DEVICES=1, SIM_CAPACITY_MIB=mebibytes)


class RandomLifetimes(unittest.TestCase):
    def test_any_sizes_with_the_default_budget(self):
        for seed in SEEDS:
            with self.subTest(seed=seed):
                card = card_for(random_steps(seed, 1, 300 * MIB), 4096)
                for free in ("sync", "deferred"):
                    self.assertEqual(card.refusals(card.total // 100, GPUPOOL_FREE=free), 0)
                self.assertEqual(card.refusals(card.total // 100, GPUPOOL_HEADROOM=0), 0)

    def test_large_sizes_with_any_budget(self):
        for seed in SEEDS:
            card = card_for(random_steps(seed, PAGE + 1, 300 * MIB), 8192)
            for budget in (0, 10 * MIB, 200 * MIB):
                with self.subTest(seed=seed, budget=budget):
                    settings = {"GPUPOOL_MAX_STRANDED": budget, "GPUPOOL_GROW": f"{2 << seed % 6}M"}
                    self.assertEqual(card.refusals(budget, **settings), 0)

    def test_mapped_segments_need_nothing_to_spare(self):
        for seed in SEEDS[:6]:
            with self.subTest(seed=seed):
                card = card_for(random_steps(seed, PAGE + 1, 40 * MIB, 200), 1024)
                self.assertEqual(card.refusals(0, GPUPOOL_MODE="fast"), 0)

    def test_the_card_is_tight_enough_to_catch_a_careless_pool(self):
        cards = [card_for(random_steps(seed, 1, 300 * MIB), 4096) for seed in SEEDS[:8]]
        self.assertTrue(all(card.refusals(-PAGE, preload=()) for card in cards))
        careless = {"GPUPOOL_MAX_STRANDED": "unlimited", "GPUPOOL_HEADROOM": 0}
        self.assertTrue(any(card.refusals(card.total // 100, **careless) for card in cards))


class Traces(unittest.TestCase):
    def test_each_fits_with_the_default_budget(self):
        self.assertEqual(len(TRACES), 4)
        for path in TRACES:
            with self.subTest(path.name):
                # Those builds run the checker at every step.
                card = card_for(steps_of_trace(path)[: 4000 if SANITIZER else None], 32768)
                self.assertEqual(card.refusals(card.total // 100), 0)

    @not_applicable(SANITIZER, "too slow with the checker at every step")
    def test_the_policy_keeps_its_hit_rates(self):
        floors = {
            "cupy-mix": {"1%": 99.4},
            "gpt2-decode": {"1%": 99.7},
            "gpt2-empty-cache": {"1%": 58, "unlimited": 87.9},
            "gpt2-train": {"1%": 92.5, "unlimited": 99.4},
        }
        card = {"SIM_DEVICES": 1, "SIM_CAPACITY_MIB": 81000}
        for path, by_budget in zip(TRACES, floors.values(), strict=True):
            steps = "\n".join(steps_of_trace(path)) + "\n"
            for budget, floor in by_budget.items():
                settings = {"GPUPOOL_IDLE_RELEASE": "1h", "GPUPOOL_MAX_STRANDED": budget}
                done = run(
                    PROGRAMS / "replay", 0, stdin=steps, GPUPOOL_STATS="on", **card, **settings
                )
                self.assertGreaterEqual(summary_counts(done.stderr)[0][1], floor, path.name)
