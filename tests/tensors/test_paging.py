"""GPUPOOL_SPILL moves cold memory to the host, and back."""

import re
import shutil

from tests.cli.logs import GIB, Log, gpupool
from tests.log.checks import assert_consistent, parse
from tests.status.running import eventually, rows_of
from tests.support import (
    BUILD,
    FAST_CLOCK,
    FORKS_ARE_UNSAFE,
    MIB,
    SANITIZER,
    not_applicable,
)
from tests.tensors.stand_in import EXPANDABLE, JOBS, UNCACHED, WithJobs

FULL_CARD = {"GPUPOOL_LIMIT": "none", "SIM_CAPACITY_MIB": 520}


class WithOversized(WithJobs):
    jobs = JOBS.with_name("oversized.py")

    def variables(self):
        return super().variables() | {"GPUPOOL_LIMIT": "512M", "GPUPOOL_SPILL": "2G"}

    def with_each_allocator(self, words, **variables):
        for allocator in ({}, EXPANDABLE):
            with self.subTest(allocator):
                self.job(words, **allocator, **variables)


class WhatMoves(WithOversized):
    def test_the_oldest_activations_leave_and_are_back_for_their_kernels(self):
        self.with_each_allocator("activations")

    def test_on_any_thread_and_on_a_card_that_is_really_full(self):
        self.with_each_allocator("activations thread", **FULL_CARD)

    def test_without_pytorchs_cache_or_gpupools_table_of_tensors(self):
        self.job("activations", GPUPOOL_TENSORS="off", GPUPOOL_MODE="fast")
        self.job("activations", **UNCACHED)

    def test_a_fused_optimizers_state_stays_on_the_host_until_there_is_room(self):
        self.with_each_allocator("optimizer_state")

    def test_unused_cache_goes_first_and_is_not_copied(self):
        self.job("unused_cache")

    def test_dropped_pages_are_not_mapped_in_order_to_be_released(self):
        self.job("dropped_pages_are_released")

    def test_weights_move_only_for_kernels_that_read_them_many_times(self):
        self.job("weights_over_the_card")

    def test_other_blocks_displace_only_what_is_idle_and_do_not_keep_changing_places(self):
        self.job("blocks")

    def test_tensors_make_room_for_an_allocator_that_cannot_spill(self):
        self.with_each_allocator("other_allocators")


class NothingIsLost(WithOversized):
    def test_of_a_tensor_that_is_freed_before_its_kernel(self):
        self.with_each_allocator("freed_before_its_kernel")
        self.job("freed_before_a_cut", GPUPOOL_RECLAIM="off")

    def test_of_a_graphs_temporaries(self):
        self.job("graph")

    def test_of_a_block_where_tensors_were(self):
        self.job("block_in_pytorchs_old_segment")

    def test_where_the_device_cannot_be_paused_the_new_tensor_is_on_the_host(self):
        self.with_each_allocator("in_a_capture")
        self.job("beside_an_endless_kernel")

    def test_to_a_network_card(self):
        verbs = shutil.copy(BUILD / "tests/tensors/libc10.so", self.folder / "libibverbs.so.1")
        variables = {"LD_LIBRARY_PATH": f"{self.folder}:{BUILD}/tests/sim", "VERBS": verbs}
        self.assertIn("will not move", self.job("loads_verbs", **EXPANDABLE, **variables).stderr)

    def test_under_stress(self):
        small_card = FULL_CARD | {"SIM_CAPACITY_MIB": 100}
        words = f"{16 if SANITIZER else 50} {'' if FORKS_ARE_UNSAFE else 'forks'}"
        self.job(f"stress 1 {words}", GPUPOOL_LIMIT="96M", SIM_COPY_MICROSECONDS=2000)
        self.job(f"stress 2 {words}", **small_card, GPUPOOL_FREE="deferred")
        self.job(f"stress 3 {words}", **small_card, **EXPANDABLE)


class WhatIsSaid(WithOversized):
    def test_the_lines_and_the_report_give_the_cost(self):
        report = self.logged("activations", GPUPOOL_LOG_DETAIL="events")
        self.assertRegex(
            self.done.stderr, r"(?s)coldest memory will move.*It ran \w+ [\d.]+ times slower"
        )
        assert_consistent(parse(self.log.read_text()))
        (device,) = report["processes"][0]["devices"]
        self.assertGreater(device["moved_bytes"], 3 * 2 * 148 * MIB)
        self.assertTrue(0 < device["spill_cost_ns"] <= device["spilled_ns"])
        self.assertRegex(gpupool("report", self.log).stdout, r"iB moved; with the kernels")
        page = self.folder / "page.html"
        gpupool("report", "--html", page, self.log)
        (levels,) = re.findall(r'"on_host":\[([\d,]+)', page.read_text())
        self.assertGreaterEqual(max(map(int, levels.split(",")[3::8])), 40 * MIB)

    def test_the_verdict_offers_it_last_for_training_whose_need_is_known(self):
        def remedy(needed=20, spillable=100, roles="activations", **finding):
            log = Log().add("tensors", device=0, allocated=15 * GIB, reserved=15 * GIB)
            log.add("holder", device=0, role="asking_library", name="PyTorch")
            failure = {"live": 15 * GIB, "held": 15 * GIB, "used": 16 * GIB, "kind": "device"}
            log.add(
                "tensor_oom", device=0, size=GIB, cause="card", spillable=spillable * GIB, **failure
            )
            log.add("roles", device=0, **{roles: 15 * GIB})
            said = {"verdict": "need", "why": "it.", "remedy": "checkpoint.", "fitting_batch": 2}
            log.add("finding", device=0, needed=needed * GIB, **said | finding)
            (self.folder / "log").write_text(str(log.end(1)))
            return self.report(self.folder / "log")["verdict"]["remedy"]

        self.assertRegex(
            remedy(),
            r"^checkpoint\. Or run .*SPILL=18G, .* 150 to 510 ms to each step"
            r".* 0\.3 to 0\.7 s for each GiB it pins\.$",
        )
        self.assertIn("SPILL=14G", remedy(spillable=14))
        for other in (
            {"needed": 40},
            {"spillable": 9},
            {"roles": "kv_cache"},
            {"fitting_batch": 0},
        ):
            self.assertEqual(remedy(**other), "checkpoint.", other)

    def test_top_shows_what_is_where(self):
        job = self.start_job(("activations", "stays"))
        (row,) = eventually(lambda: [r for r in rows_of(job.pid) if r["tensor_bytes"] == 600 * MIB])
        self.assertGreaterEqual(row["spilled_bytes"], 88 * MIB)
        self.assertRegex(
            gpupool("top", "--once").stdout,
            rf"{job.pid} .*\n.*spilled to host memory\n(.*on the card\n)?.*and back so far",
        )

    @not_applicable(SANITIZER, "a sanitizer has its own clock_gettime")
    def test_a_long_spill_is_told_of_once_more(self):
        done = self.job("for_half_a_minute", preload=FAST_CLOCK, FAST_CLOCK=30)
        self.assertEqual(done.stderr.count("is still spilling on device 0, up to"), 1)
