"""The scenarios and the resolvers, on the real driver."""

import unittest
from concurrent.futures import ThreadPoolExecutor

from tests.checks import add_scenario_tests, check_resolvers
from tests.support import BUILD, run

SCENARIOS = BUILD / "tests/gpu/gpu-scenarios"


class Scenarios(unittest.TestCase):
    pass


# A fork of a process with a CUDA context is slow.
add_scenario_tests(Scenarios, SCENARIOS, simulated=False, SCENARIO_FORKS=100)


class Resolvers(unittest.TestCase):
    def test_each_version_and_flag_gives_the_right_variant(self):
        for version in (7000, 10000, 10010, 11000, 11030, 12000):
            with self.subTest(version):
                check_resolvers(self, version, simulated=False)


class Exit(unittest.TestCase):
    def test_exits_with_running_threads_are_clean(self):
        def exit_once(_):
            name = "a_forked_child_gets_errors_and_never_hangs"
            return run(SCENARIOS, name, simulated=False, SCENARIO_FORKS=1, GPUPOOL_STATS="on")

        with ThreadPoolExecutor(8) as threads:
            for done in threads.map(exit_once, range(24)):
                self.assertEqual(done.stderr.count("hit rate"), 1)
