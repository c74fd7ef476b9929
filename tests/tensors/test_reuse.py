"""Hits in cuMemCreate and cudaMallocAsync, as each of gpupool's accounts shows them."""

import json
from pathlib import Path

from tests.cli.logs import device_in, gpupool
from tests.log.checks import assert_consistent, fields, parse
from tests.status.running import WithRunningJobs
from tests.support import MIB
from tests.tensors.stand_in import EXPANDABLE

# So that no pause of a busy machine ends the reuse.
PATIENT = {"GPUPOOL_IDLE_RELEASE": "600s", "GPUPOOL_HEADROOM": 0}


class Reuse(WithRunningJobs):
    jobs = Path(__file__).with_name("reuse.py")

    def variables(self):
        return super().variables() | PATIENT

    def replayed(self, *options):
        (row,) = json.loads(gpupool("replay", "--json", *options, self.log).stdout)
        return row["hits"], row["peak_held_bytes"]

    def test_handles(self):
        device = device_in(self.logged("buffers", GPUPOOL_STATS="on"))
        assert_consistent(parse(self.log.read_text()))
        self.assert_has(device, allocations=200, hits=198, peak_held_bytes=64 * MIB)
        self.assertIn("200 allocations, 200 frees, hit rate 99.0%", self.done.stderr)
        self.assertNotIn("not pooled", self.done.stderr + self.details(self.log))
        self.assertEqual(self.replayed(), (198, 64 * MIB))
        self.assertEqual(self.replayed("--max-cached", "0"), (0, 64 * MIB))

    def test_an_observed_run_is_replayed_with_its_handles_pooled(self):
        self.assertEqual(device_in(self.logged("buffers", GPUPOOL_MODE="observe"))["hits"], 0)
        self.assertEqual(self.replayed(), (198, 64 * MIB))

    def test_stream_ordered_memory(self):
        device = device_in(self.logged("rounds", GPUPOOL_STATS="on"))
        self.assertEqual(
            fields(self.events("alloc")[:3], "source", "reused"),
            [("driver", False), ("stream_pool", False), ("stream_pool", True)],
        )
        self.assert_has(device, allocations=200, hits=198, peak_held_bytes=64 * MIB)
        self.assertRegex(self.done.stderr, "200 allocations, .*; 198 were hits")
        self.assertEqual(self.replayed()[0], 198)
        self.assertEqual(self.replayed("--max-cached", "0")[0], 0)

    def test_top_and_a_summary_log_count_the_hits(self):
        for work in ("buffers", "rounds"):
            summary = self.logged(work, GPUPOOL_LOG_DETAIL="summary")
            self.assert_has(device_in(summary), allocations=200, hits=198)
            job = self.start_job([work, "waits"])
            self.row_of(job.pid, hits_total=198)
            self.assertRegex(gpupool("top").stdout, rf"{job.pid} .*\n +198  hits, 99")

    def test_pytorchs_pages_keep_their_mappings_in_any_order(self):
        self.logged("pages", GPUPOOL_MAX_CACHED="100%", **EXPANDABLE)
        assert_consistent(parse(self.log.read_text()))
        self.assertEqual(self.done.stdout.split(), ["35"] + ["0"] * 29)

    def test_a_driver_newer_than_gpupool_knows_sees_pytorchs_own_handles(self):
        done = self.job("pages", GPUPOOL_MAX_CACHED="100%", SIM_VERSION=14000, **EXPANDABLE)
        self.assertNotEqual(done.stdout.split()[1], "0")

    def test_a_page_whose_handle_another_library_has_taken_is_not_cached(self):
        self.job("retained_page", **EXPANDABLE)
