"""GPUPOOL_LOG_DETAIL=summary, and what is made of it."""

import json
import re

from tests.cli.logs import bytes_of, device_in, gpupool
from tests.status.running import WithRunningJobs, eventually
from tests.support import (
    BUILD,
    FAST_CLOCK,
    MIB,
    PROGRAMS,
    ROOT,
    SANITIZER,
    not_applicable,
    run,
)
from tests.tensors.stand_in import EXPANDABLE, NO_RECLAIM, line_of

SUMMARY = {"GPUPOOL_LOG_DETAIL": "summary"}
DAY = 24 * 3600 * 10**9


class Summary(WithRunningJobs):
    def test_the_report_is_that_of_an_event_log(self):
        for words, variables in (
            ("leak", {}),
            ("fragments", {}),
            ("then_cupy", EXPANDABLE | NO_RECLAIM),
        ):
            with self.subTest(words):
                full = self.logged(words, 1, GPUPOOL_STACKS="on", **variables)
                self.assertEqual(self.verdict(words, **SUMMARY, **variables), full["verdict"])
                ours, theirs = device_in(self.report(self.log)), device_in(full)
                for name in ("allocations", "frees", "hits", "peak_live_bytes", "tensors"):
                    self.assertEqual(ours[name], theirs[name], name)
                for moment in (0, -2):
                    self.assertEqual(
                        ours["holders"][moment]["bytes"], theirs["holders"][moment]["bytes"]
                    )
                names = {json.loads(line)["event"] for line in self.log.read_text().splitlines()}
                self.assertFalse(names & {"alloc", "retry", "stack", "frame", "module", "map"})

    def test_the_peaks_holders_are_there_though_no_sample_met_them(self):
        peak = device_in(self.logged("peak_then_less", **SUMMARY))["holders"][0]
        self.assertEqual(
            bytes_of(peak["lines"]),
            {line_of("at the peak") + "peak_then_less": 400 * MIB, "the backward pass": 50 * MIB},
        )
        (piece,) = self.report(self.log)["advice"]
        self.assertEqual(piece["topic"], "summary")
        self.assertNotRegex(self.details(self.log), "time saved|size up to|most often|CUPTI")

    def test_a_program_without_python(self):
        log = self.folder / "log"
        calls = (f"+{64 * MIB}", f"a{32 * MIB}", "-0", f"+{MIB}", f"p{32 * MIB}")
        run(PROGRAMS / "steps", *calls, GPUPOOL_LOG=log, **SUMMARY)
        process = self.report(log)["processes"][0]
        self.assert_has(process["devices"][0], allocations=3, frees=1, peak_live_bytes=96 * MIB)
        self.assert_has(process["pinned"][0], allocations=1, peak_live_bytes=32 * MIB)
        self.assertEqual(
            bytes_of(process["devices"][0]["holders"][-1]["libraries"]), {"steps": 33 * MIB}
        )

    def test_every_account_has_the_failures_that_the_program_saw(self):
        for detail in ({}, SUMMARY):
            report = self.logged(
                "fails_now_and_then", GPUPOOL_LIMIT="700M", GPUPOOL_STATS="on", **detail
            )
            seen = self.done.stdout.count("failed")
            self.assertGreater(seen, 5)
            self.assertEqual(device_in(report)["failures"], seen)
            self.assertIn(f" {seen} failures", self.done.stderr)

    def test_recovered_failures_are_only_counted(self):
        report = self.logged("skips_batches", **SUMMARY)
        self.assertIsNone(report["verdict"])
        self.assert_has(device_in(report), failures=50, recovered_failures=50)

    def test_a_killed_job_leaves_its_samples_and_the_page_draws_them(self):
        log = self.folder / "log"
        job = self.start(GPUPOOL_LOG=log, **SUMMARY)
        self.tell(job, "grow(kept, 10, 20)")
        eventually(
            lambda: re.search(f'"size":{200 * MIB},.*"growth"(?s:.*)"counts"', log.read_text())
        )
        job.kill()
        self.assertIn(line_of("grows"), self.report(log)["advice"][0]["text"])
        page = gpupool("report", "--html", "-", log).stdout
        data = json.loads(re.search('type="application/json">([^<]*)', page)[1])
        last = device_in(data)["slots"][-1]
        heights = {data["names"][i]: size for i, size in zip(last[3::2], last[4::2], strict=True)}
        self.assertEqual(heights[line_of("grows") + "grow"], 200 * MIB)

    def test_replay_and_export_say_what_it_lacks(self):
        self.logged("modest", **SUMMARY)
        for command in (["replay"], ["export", "--format=perfetto"], ["export", "--format=torch"]):
            errors = gpupool(*command, self.log, status=1).stderr
            self.assertRegex(errors, f"a summary, and gpupool {command[0]} needs each.*=events\n$")

    def test_logs_that_were_written_earlier_keep_their_verdicts(self):
        for name, cause in (("summary", "leak"), ("tensors", "other_cache")):
            report = self.report(ROOT / f"tests/fuzz/seeds/{name}.jsonl")
            self.assertEqual(report["verdict"]["cause"], cause)

    def test_stacks_do_nothing_and_say_so(self):
        self.logged("modest", GPUPOOL_STACKS="on", **SUMMARY)
        self.assertIn("GPUPOOL_STACKS does nothing in a summary log", self.done.stderr)
        self.assertEqual(self.events("tensor_alloc"), [])

    @not_applicable(SANITIZER, "a sanitizer has its own clock_gettime")
    def test_a_week_stays_small_and_keeps_its_last_failure(self):
        fast = {"preload": FAST_CLOCK, "FAST_CLOCK": 150_000}
        report = self.logged("week", 1, GPUPOOL_IDLE_RELEASE="1ms", **SUMMARY, **fast)
        days = [event["t"] // DAY for event in self.events("levels")]
        self.assertLess(self.log.stat().st_size, 50_000_000)
        self.assertGreater(days.count(1), 2 * days.count(5))
        self.assertGreater(days.count(5), 5)
        self.assertEqual(report["verdict"]["size"], 990 * MIB)
        self.assertGreater(device_in(report)["failures"], len(self.events("tensor_oom")))
        self.assertLessEqual(len(self.events("tensor_oom")), 100 + len(days))

    @not_applicable(SANITIZER, "it only writes a great deal, which is slow there")
    def test_an_event_log_points_to_it_at_1_gb(self):
        pairs = BUILD / "tests/bench/pairs"
        done = run(
            pairs, "device", 4 * MIB, 4_200_000, GPUPOOL_LOG="/dev/null", GPUPOOL_CUPTI="off"
        )
        self.assertRegex(done.stderr, r"\Agpupool: the log has passed 1 GB.*DETAIL=summary.*\n\Z")
