"""The scenarios and the resolvers, on the real driver."""

import unittest
from concurrent.futures import ThreadPoolExecutor

from tests.checks import ApiChecks, UcxChecks, check_resolvers
from tests.lifetimes import TRACES, TightCard, random_steps, steps_of_trace
from tests.scenarios import add_scenario_tests
from tests.support import BUILD, MIB, run, shares_card

SCENARIOS = BUILD / "tests/gpu/gpu-scenarios"


class Scenarios(unittest.TestCase):
    @shares_card
    def test_a_stream_ordered_pool_retains_where_nothing_is_counted(self):
        run(SCENARIOS, "a_pool_that_is_churned_after_a_long_calm_retains", simulated=False)


# A fork of a process with a CUDA context is slow.
add_scenario_tests(Scenarios, SCENARIOS, simulated=False, SCENARIO_FORKS=100)


class Api(ApiChecks, unittest.TestCase):
    program = BUILD / "tests/gpu/gpu-api"
    simulated = False


add_scenario_tests(Api, Api.program, simulated=False)


@shares_card
class Ucx(UcxChecks, unittest.TestCase):
    simulated = False


@shares_card
class Resolvers(unittest.TestCase):
    def test_each_version_and_flag_gives_the_right_variant(self):
        for version in (7000, 10000, 10010, 11000, 11030, 12000, 12050, 13000):
            with self.subTest(version):
                check_resolvers(self, version, simulated=False)


@shares_card
class Exit(unittest.TestCase):
    def test_200_exits_amid_threads_and_late_frees_are_clean(self):
        def exit_once(_):
            name = "exit_amid_threads_idle_releases_and_late_frees"
            return run(SCENARIOS, name, simulated=False, GPUPOOL_STATS="on")

        with ThreadPoolExecutor(8) as threads:
            for done in threads.map(exit_once, range(200)):
                self.assertEqual(done.stderr.count("hit rate"), 1)


class NoNewFailure(unittest.TestCase):
    def assert_fits_with_the_default_budget(self, steps):
        card = TightCard(BUILD / "tests/gpu/gpu-replay", steps, simulated=False)
        for mode in ("pool", "fast"):
            self.assertEqual(card.refusals(card.total // 100, GPUPOOL_MODE=mode), 0, mode)

    def test_traces(self):
        for path in TRACES:
            with self.subTest(path.name):
                self.assert_fits_with_the_default_budget(steps_of_trace(path))

    def test_random_lifetimes(self):
        for seed in range(3):
            with self.subTest(seed=seed):
                self.assert_fits_with_the_default_budget(random_steps(seed, 1, 1000 * MIB))
