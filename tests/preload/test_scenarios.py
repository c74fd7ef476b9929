"""The scenarios, on the simulated driver."""

import unittest

from tests.scenarios import add_scenario_tests
from tests.support import BUILD, SANITIZER, run

PROGRAM = BUILD / "tests/preload/simulated-scenarios"


class Scenarios(unittest.TestCase):
    def test_a_stream_ordered_pool_retains_where_nothing_is_counted(self):
        run(PROGRAM, "a_pool_that_is_churned_after_a_long_calm_retains")

    def test_random_calls_on_mapped_memory_get_the_drivers_answers_with_other_seeds(self):
        for seed in range(2, 4 if SANITIZER else 12):
            command, options = (PROGRAM, "random_calls_on_mapped_memory"), {"SCENARIO_SEED": seed}
            bare = run(*command, preload=(), **options)
            self.assertEqual(run(*command, **options).stdout, bare.stdout, seed)


add_scenario_tests(
    Scenarios,
    PROGRAM,
    simulated=True,
    # A fork copies a sanitizer's shadow memory.
    SCENARIO_FORKS=50 if SANITIZER else 1000,
    SCENARIO_STEPS=400 if SANITIZER else 1500,
)
