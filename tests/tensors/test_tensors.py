"""What gpupool sees of PyTorch's tensors, and passes on."""

import json
import pickle
import re

from tests.cli.logs import bytes_of, device_in, gpupool
from tests.support import BUILD, MIB, SANITIZER, not_applicable
from tests.tensors.stand_in import (
    ASYNC,
    EXPANDABLE,
    NO_RECLAIM,
    PACKAGES,
    WithJobs,
    line_of,
    printed_by_gpupool,
)

MODELS = PACKAGES / "transformers/__init__.py"
STACKS = {"GPUPOOL_STACKS": "on"}


def by_line(rows):
    return {re.sub(" in .*", " in ", name): size for name, size in bytes_of(rows).items()}


class Totals(WithJobs):
    def test_they_are_pytorchs_own_and_its_profiler_hears_every_call(self):
        renamed = {"STAND_IN_C10": BUILD / "tests/tensors/libc10_cuda-renamed.so"}
        for variables in ({}, EXPANDABLE, STACKS, renamed):
            with self.subTest(variables):
                (device,) = self.logged("totals", **variables)["processes"][0]["devices"]
                names = ("bytes", "reserved_bytes", "peak_bytes", "peak_reserved_bytes")
                self.assertEqual(
                    [device["tensors"][name] for name in names], json.loads(self.done.stdout)
                )
                self.assertEqual((device["device"], device["tensors"]["allocations"]), (1, 600))

    def test_the_profiler_hears_them_where_gpupool_does_not_listen(self):
        for variables in ({"GPUPOOL_TENSORS": "off"}, {"GPUPOOL_MODE": "off"}):
            self.assertEqual(self.job("totals", **variables).stderr, "")

    def test_the_summary_has_the_peak_by_line(self):
        lines = "\n".join(printed_by_gpupool(self.job("peak_then_less", GPUPOOL_STATS="on")))
        self.assertIn("peak 450 MiB in tensors, with 0 B free in its cache", lines)
        self.assertRegex(lines, f"400 MiB +89%  {line_of('at the peak')}")
        self.assertRegex(lines, "50 MiB +11%  the backward pass")
        self.assertNotIn(line_of("later"), lines)

    def test_without_the_hooks_rows_are_reserved_and_the_cause_is_not_guessed(self):
        report = self.logged("fragments", 1, GPUPOOL_TENSORS="off", **STACKS)
        self.assertIn("600 MiB  reserved by PyTorch", self.done.stderr)
        self.assertNotIn("jobs.py", "".join(printed_by_gpupool(self.done)))
        self.assert_has(report["verdict"], cause="unknown", tensor_bytes=None)
        self.assertEqual([line["basis"] for line in report["verdict"]["lines"]], ["reserved"])
        self.assertIsNone(device_in(report)["tensors"])
        self.assertRegex(self.text(self.log), r"jobs.py:\d+ in fragments \(reserved\)")

    def test_threads_and_a_forked_child(self):
        tensors = device_in(self.logged("threads_and_forks"))["tensors"]
        self.assert_has(tensors, allocations=901, bytes=0)

    def test_a_host_without_memory_costs_only_names(self):
        done = self.job("host_faults", 1, preload=[BUILD / "tests/faults/libfaulty.so"])
        self.assertRegex(done.stderr, f"640 MiB +\\d+%  {line_of('holds everything')}")


class Lines(WithJobs):
    def test_small_tensors_are_sampled_and_say_so(self):
        verdict = self.verdict("small_tensors")
        sizes = by_line(verdict["lines"])
        self.assertAlmostEqual(sizes[line_of("many small")] / MIB, 400, delta=50)
        self.assertAlmostEqual(sizes[line_of("fewer small")] / MIB, 200, delta=50)
        self.assertEqual(sizes[line_of("just exact")], MIB)
        self.assertEqual([line["basis"] for line in verdict["lines"]], ["sampled", "sampled", None])
        self.assertIn("(~: estimated from a sample of its tensors)", self.printed)

    def test_threads_do_not_all_sample_the_same_tensors(self):
        sizes = by_line(self.verdict("short_lived_threads")["lines"])
        self.assertLess(sizes.get(line_of("each thread's first"), 0), 10 * MIB)
        self.assertGreater(sizes[line_of("each thread's rest")], 390 * MIB)

    def test_a_line_that_holds_most_shows_the_next_level(self):
        verdict = self.verdict("large_forward")
        self.assertIn(line_of("one line"), verdict["lines"][0]["name"])
        inner = by_line(verdict["inner_lines"])
        self.assertEqual(inner[line_of("attention", MODELS)], 580 * MIB)
        self.assertEqual(inner[line_of("feed-forward", MODELS)], 290 * MIB)
        self.assertEqual(self.verdict("leak_behind_five_lines")["inner_lines"], [])

    def test_generated_files_are_not_the_users(self):
        files = (
            "/tmp/torchinductor_me/ab/kernel.py",
            f"/scratch/ab/c{'ab2' * 17}.py",
            "<eval_with_key>.3",
            "/home/me/.cache/huggingface/modules/transformers_modules/model.py",
            "/home/me/cell\x1b[2J.py",
        )
        report = self.logged("generated " + " ".join(files), 1, **STACKS)
        expected = {line_of("runs it"): 400 * MIB, "cell\\x1b[2J.py:1 in ": 100 * MIB}
        self.assertEqual(by_line(report["verdict"]["lines"]), expected)
        self.assertEqual(by_line(device_in(report)["holders"][0]["lines"]), expected)
        self.assertNotIn("\x1b", "".join(printed_by_gpupool(self.done)))

    @not_applicable(SANITIZER, "it only fills a table, which is slow there")
    def test_lines_past_the_limit_share_one_row(self):
        self.assertRegex(self.job("many_lines", 1).stderr, "20 MiB +100%  lines beyond those")


class BusyJobs(WithJobs):
    def variables(self):
        return super().variables() | {"SIM_CAPACITY_MIB": 16 << 10}

    def test_only_tensors_from_a_2048th_of_the_card_stay_exact(self):
        lines = self.verdict("busy")["lines"]
        self.assertEqual([line["basis"] for line in lines], ["sampled", "sampled", None, None])
        sizes = by_line(lines)
        self.assertAlmostEqual(sizes[line_of("many after it")] / MIB, 6000, delta=700)
        self.assertAlmostEqual(sizes[line_of("fewer after it")] / MIB, 3000, delta=700)
        self.assertEqual(sizes[line_of("before the loop")], 30 * MIB)
        self.assertEqual(sizes[line_of("large after it")], 8 * MIB)

    def test_a_tensor_that_is_not_sampled_still_keeps_its_segment(self):
        self.assertNotIn("empty_cache", self.verdict("busy_fragments", **NO_RECLAIM)["remedy"])

    def test_a_leak_is_found(self):
        verdict = self.verdict("busy_leak")
        self.assertEqual(verdict["cause"], "leak")
        self.assertIn(line_of("leaks in a busy job"), verdict["why"])


class InTheLog(WithJobs):
    def test_each_tensor_only_with_stacks(self):
        report = self.logged("peak_then_less")
        self.assertEqual(self.events("tensor_alloc"), [])
        self.assertEqual(by_line(device_in(report)["peak_in_use"]["lines"]), self.at_peak())
        self.assertRegex(self.text(self.log), f"400 MiB +89%  {line_of('at the peak')}")
        self.assertNotIn("own cache gpupool sees", " ".join(report["notes"]))
        self.logged("peak_then_less", **STACKS)
        sizes = [size * MIB for size in (400, 50, 100, 100, 100)]
        self.assertEqual([event["size"] for event in self.events("tensor_alloc")], sizes)
        self.assertEqual(len(self.events("tensor_free")), 5)

    def at_peak(self):
        return {line_of("at the peak"): 400 * MIB, "the backward pass": 50 * MIB}

    def test_the_holders_are_the_tensors_and_not_their_segments(self):
        for allocator in ({}, EXPANDABLE, ASYNC):
            with self.subTest(allocator):
                device = device_in(self.logged("need", 1, **STACKS, **allocator))
                peak, *_, failure, _ = device["holders"]
                self.assertEqual(peak["bytes"], 640 * MIB)
                self.assertEqual(
                    by_line(failure["lines"]), {line_of("holds everything"): 640 * MIB}
                )
                self.assertFalse(failure["lines"][0]["reserved"])
                self.assertEqual(failure["request"]["size"], 500 * MIB)

    def test_a_failure_is_recovered_by_tensors_from_the_cache(self):
        report = self.logged("skips_batches")
        self.assertIsNone(report["verdict"])
        self.assertEqual(device_in(report)["tensors"]["failures"], 50)

    def page_data(self):
        page = gpupool("report", "--html", "-", self.log).stdout
        return json.loads(re.search('type="application/json">([^<]*)', page)[1])

    def test_the_page_stacks_the_holders_under_pytorchs_cache(self):
        for variables, holder in ((STACKS, line_of("the leak")), ({}, "PyTorch's tensors")):
            self.logged("leak", 1, **variables)
            data = self.page_data()
            self.assertEqual(self.events("tensors")[0]["most"], 300 * MIB)
            slots = device_in(data)["slots"]
            heights = [
                sum(
                    size
                    for i, size in zip(slot[3::2], slot[4::2], strict=True)
                    if holder in data["names"][i]
                )
                for slot in slots
            ]
            fullest = max(slots)
            self.assertEqual(fullest[0], device_in(data)["tensors"]["peak_bytes"])
            self.assertEqual(sum(fullest[4::2]), fullest[0])
            self.assertGreater(fullest[1], 0)
            self.assertGreaterEqual(max(heights), 300 * MIB)

    def test_the_map_has_the_tensors_inside_pytorchs_segments(self):
        for variables in ({}, {"GPUPOOL_INITIAL": "900M"}):
            self.logged("fragments", 1, **STACKS, **variables)
            segments = device_in(self.page_data())["holders"][-2]["map"]["segments"]
            (own,) = [segment for segment in segments if "of" in segment]
            self.assertEqual(
                (own["size"], own["pieces"][:4]), (600 * MIB, [0, 20 * MIB, 20 * MIB, 1])
            )
            self.assertEqual(sum(s["size"] for s in segments), (900 if variables else 600) * MIB)
        self.logged("need", 1, **STACKS, **EXPANDABLE)
        (own,) = device_in(self.page_data())["holders"][-2]["map"]["segments"]
        self.assertEqual((own["size"], len(own["pieces"])), (640 * MIB, 40 * 5))

    def snapshot(self):
        path = self.folder / "snapshot"
        gpupool("export", "--format=torch", "-o", path, self.log)
        return pickle.loads(path.read_bytes())

    def test_the_snapshot_for_pytorchs_viewer(self):
        self.logged("fragments", 1, **STACKS)
        (history,) = self.snapshot()["device_traces"]
        self.assertEqual(
            [(entry["action"], entry["size"] // MIB) for entry in history][:6],
            [
                ("segment_alloc", 600),
                ("alloc", 600),
                ("free_requested", 600),
                ("free_completed", 600),
                ("alloc", 20),
                ("oom", 620),
            ],
        )
        self.assertIn("fragments", [frame["name"] for frame in history[4]["frames"]])

    def test_its_segments_add_up_to_pytorchs_totals(self):
        for allocator in ({}, EXPANDABLE):
            self.logged("totals", **STACKS, **allocator)
            snapshot = self.snapshot()
            totals = [
                sum(segment[name] for segment in snapshot["segments"])
                for name in ("allocated_size", "total_size")
            ]
            self.assertEqual(totals, json.loads(self.done.stdout)[:2])
            signs = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
            history = snapshot["device_traces"][1]
            self.assertEqual(sum(signs.get(e["action"], 0) * e["size"] for e in history), totals[1])

    def test_the_other_exports_count_no_tensor_as_an_allocation(self):
        self.logged("fragments", 1, **STACKS)
        self.assertEqual(gpupool("export", "--format=rmm", self.log).stdout.count(",allocate,"), 1)
        trace = json.loads(gpupool("export", "--format=perfetto", self.log).stdout)
        counters = [event["args"] for event in trace["traceEvents"] if event["ph"] == "C"]
        self.assertEqual(max(counter.get("live", 0) for counter in counters), 600 * MIB)
        self.assertIn({"tensors": 20 * MIB}, counters)

    def test_replay_names_a_limit_that_is_enough_and_no_smallest(self):
        self.logged("leak dropped", **STACKS)
        told = gpupool("replay", self.log).stdout
        self.assertIn("PyTorch's cache may make do with less", told)
        self.job("leak dropped", GPUPOOL_LIMIT=re.search(r"GPUPOOL_LIMIT=(\w+)", told)[1])
