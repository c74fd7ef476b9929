"""GPUPOOL_RECLAIM: one library gets what another has cached, and nothing ever hangs for it."""

import sys

from tests.log.checks import assert_consistent, parse
from tests.support import BUILD, FORKS_ARE_UNSAFE, LIBRARY, not_applicable
from tests.tensors.stand_in import EXPANDABLE, JOBS, NO_RECLAIM, WithJobs, printed_by_gpupool

UNDER_A_LIMIT = {"SIM_CAPACITY_MIB": 4000, "GPUPOOL_LIMIT": "996M"}
OLD_PYTORCH = {"STAND_IN_KEEPS_GIL": 1}


class WithRescues(WithJobs):
    jobs = JOBS.with_name("rescues.py")

    def assert_rescued(self, words, **variables):
        self.job(words, 1, **NO_RECLAIM, **variables)
        self.assertEqual(printed_by_gpupool(self.job(words, **variables)), [])


class Rescues(WithRescues):
    def test_each_framework_gets_the_others_cache_and_is_not_asked_for_its_own(self):
        for words in ("cupy_after_pytorch", "pytorch_after_cupy", "after_both"):
            for variables in ({}, UNDER_A_LIMIT | OLD_PYTORCH, EXPANDABLE):
                with self.subTest((words, variables)):
                    self.assert_rescued(words, **variables)

    def test_a_cache_that_a_graph_may_use_is_never_emptied(self):
        for words in ("", "warm", "pytorch", "pytorch warm"):
            for variables in ({}, {"GPUPOOL_SPILL": "800M"}):
                with self.subTest((words, variables)):
                    self.job(f"cache_in_a_graph {words}", **variables)
        self.job("cache_after_a_graph")

    def test_the_asker_has_its_own_retry_before_another_loses_anything(self):
        self.job("own_retry_first")
        self.job("own_retry_first pytorch")

    def test_only_a_1_turns_pytorchs_cache_off(self):
        self.assert_rescued("cupy_after_pytorch", PYTORCH_NO_CUDA_MEMORY_CACHING="false")

    def test_calls_that_are_not_pooled(self):
        for call in ("cuMemAllocAsync", "cuMemCreate", "cuArrayCreate_v2"):
            with self.subTest(call):
                self.assert_rescued(f"unpooled {call}")
                self.assert_rescued(f"unpooled {call}", **UNDER_A_LIMIT)
        self.assert_rescued("unpooled cuModuleLoadData")

    def test_whatever_else_is_set(self):
        for name, value in (("TENSORS", "off"), ("MODE", "observe"), ("FREE", "deferred")):
            self.job("cupy_after_pytorch", **{f"GPUPOOL_{name}": value})
        self.job("second_device")

    def test_the_log_and_the_summary_tell_of_it(self):
        self.assertIsNone(self.logged("after_both", GPUPOOL_STATS="on")["verdict"])
        assert_consistent(parse(self.log.read_text()))
        self.assertEqual([event["step"] for event in self.events("retry")], ["frameworks"])
        self.assertIn("then again after having a framework empty its cache", self.done.stderr)
        self.assertIn("had PyTorch or CuPy empty its cache 1 time,", self.done.stderr)

    def test_nothing_is_imported_or_flushed_in_vain(self):
        self.job("not_imported")
        self.job("hopeless")

    def test_an_exception_stays_out_of_the_program(self):
        self.assertNotIn("Error", self.job("raising").stderr)

    def test_a_device_that_is_never_idle_by_itself(self):
        self.job("busy_device")
        self.job("busy_device launches_keep_gil")


class NoHang(WithRescues):
    def test_whoever_has_the_gil(self):
        self.job("asker_has_the_gil")
        self.job("another_thread_has_the_gil")

    def test_whoever_has_the_frameworks_lock(self):
        self.job("asker_has_pytorchs_lock")

    def test_during_a_collective(self):
        self.job("collective", **OLD_PYTORCH)

    def test_during_a_capture(self):
        self.job("capture")

    def test_at_a_fork(self):
        self.job("fork_during_a_flush")

    @not_applicable(FORKS_ARE_UNSAFE, "AddressSanitizer's locks do not survive a fork")
    @not_applicable(sys.version_info >= (3, 13), "slow_unlock.c cannot delay that lock there")
    def test_at_a_fork_as_a_thread_enters_python(self):
        preload = (LIBRARY, BUILD / "tests/tensors/libslow_unlock.so")
        for thread in ("flush", "inspector"):
            with self.subTest(thread):
                self.job(f"fork_as_a_thread_enters_python {thread}", preload=preload)

    def test_under_stress(self):
        stress = "stress 1" if FORKS_ARE_UNSAFE else "stress 1 forks"
        self.job(stress)
        told = self.job(stress, GPUPOOL_SPILL="800M").stderr
        self.assertIn("is spilling", told)
        self.assertNotIn("the driver would not pin it", told, "only the setting has refused")


class Neighbours(WithRescues):
    def test_only_one_that_is_idle_and_has_chosen_to_share_gives_up_its_cache(self):
        shared = {"GPUPOOL_RECLAIM": "shared"}
        keepers = [("notebook", {}), ("notebook busy", shared), ("notebook graph", shared)]
        holders = [*keepers, ("notebook", shared)]
        machines = [{"SIM_MACHINE_FILE": self.folder / f"machine{i}"} for i in range(len(holders))]
        for (words, variables), machine in zip(holders, machines, strict=True):
            self.start_job(words.split(), **variables, **machine)
        self.assertEqual(self.job("beside_a_notebook 3 100", **machines[-1]).stdout, "False True\n")
        for machine in machines[:-1]:
            self.assertEqual(self.job("beside_a_notebook 0 0", **machine).stdout, "False False\n")
