"""The same binary, on simulated drivers that lack the newer entry points."""

import unittest

from tests.checks import check_resolvers, look_up
from tests.scenarios import add_scenario_tests
from tests.support import BUILD, MIB, PROGRAMS, older_driver, run, summary_counts

# Scenarios that call what the driver lacks, or expect what docs/limits.md says is then lost.
NEED_12_5 = [
    "deferred",
    "handle(s|_that)|mapped|cut",
    "a_piece_waits|cannot_map",
    "a_capture_to_cig",
    "every_variant_of_copy",
    "release_spares_a_program_that_is_launching",
    "a_launch_that_is_still_in_the_driver",
    "a_neighbour_that_is_never_idle",
    "a_neighbour_in_an_endless_kernel",
    "launches_go_on_beside_an_endless_kernel",
    "a_pinned_block_is_reused_only_after",
    "the_pinned_cap_spans",
    "a_recapture",
    "an_async_freed_block_goes_back",
    "an_unknown_variant",
    "each_launch_and_load",
    "idle_release_leaves_a_busy_context",
    "idle_release_waits_for_a_peer",
    "memory_on_its_way_back",
    "no_capture_begins_under_the_idle_check",
    "no_launch_slips",
    "changes_places",
    "comes_back_once_there_is_room",
]
NEED_12_4 = ["every_way_to_begin_a_capture", "green_context"]
# These are slow, and call nothing that the two drivers differ in.
RUN_ONCE = ["large_cop", "staged_copy", "stress", "spill", "fork", "race"]


class OlderDriver:
    def test_it_lacks_what_came_later_and_gpupool_does_not_offer_it(self):
        for preload in ({"preload": ()}, {}):
            rows = look_up("driver", self.newest, self.lacked, **preload, **self.driver)
            self.assertEqual([row[1] for row in rows], ["error=0", "error=1"])

    def test_each_version_and_flag_gives_the_right_variant(self):
        for version in (11030, 12000, self.driver["SIM_VERSION"]):
            check_resolvers(self, version, **self.driver)

    def test_deferred_free_falls_back_and_still_pools(self):
        steps = (PROGRAMS / "steps", f"+{4 * MIB}", "-0", f"+{4 * MIB}")
        done = run(*steps, GPUPOOL_FREE="deferred", GPUPOOL_STATS="on", **self.driver)
        self.assertIn("needs a driver for CUDA 12.5 or later; using sync", done.stderr)
        self.assertEqual(summary_counts(done.stderr), [(2, 50)])
        done = run(*steps, "x1", GPUPOOL_MODE="fast", **self.driver)
        self.assertIn("mapped needs a driver for CUDA 12.5 or later; using ordinary", done.stderr)
        self.assertEqual(done.stdout, "result 0\n" * 4)

    def test_a_holder_that_may_be_busy_declines_and_its_launches_go_on(self):
        scenario = "a_holder_that_cannot_see_its_queue_declines"
        run(BUILD / "tests/preload/simulated-scenarios", scenario, **self.driver)


class Cuda120(OlderDriver, unittest.TestCase):
    driver = older_driver("12.0")
    newest, lacked = "cuCtxGetId", "cuGreenCtxCreate"
    left_out = NEED_12_5 + NEED_12_4


class Cuda124(OlderDriver, unittest.TestCase):
    driver = older_driver("12.4")
    newest, lacked = "cuGreenCtxCreate", "cuCtxWaitEvent"
    left_out = NEED_12_5 + RUN_ONCE


for test_class in (Cuda120, Cuda124):
    for program in ("preload/simulated-scenarios", "api/simulated-api"):
        add_scenario_tests(
            test_class,
            BUILD / "tests" / program,
            simulated=True,
            only=f"(?!.*({'|'.join(test_class.left_out)})).*__pool$",
            SCENARIO_FORKS=20,
            **test_class.driver,
        )
del test_class
