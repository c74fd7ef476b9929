"""What the log says, on the simulated driver."""

import os
import re
import socket
import sys
import time
from datetime import datetime, timezone

from tests.log.checks import RECORDER, Logging, RecordChecks, fields, named, peak
from tests.support import BUILD, MIB, PROGRAMS, ROOT, UNJUDGED, run

STEPS = PROGRAMS / "steps"


class OwnRecord(RecordChecks, Logging):
    pass


class Start(Logging):
    def test_it_describes_the_process(self):
        began = time.time()
        events = self.logged(STEPS, "@1", "+1", GPUPOOL_LIMIT=" 1G ", RANK=3)
        start, device = events[0], named(events, "device")[0]
        self.assertEqual(
            fields([start], "t", "format", "command", "host", "rank"),
            [(0, 1, [str(STEPS)], socket.gethostname(), 3)],
        )
        self.assertEqual(start["pid"], named(events, "alloc")[0]["thread"])
        wall = datetime.strptime(start["time"], "%Y-%m-%dT%H:%M:%S.%fZ")
        self.assertTrue(began <= wall.replace(tzinfo=timezone.utc).timestamp() <= time.time())
        self.assertEqual(start["settings"]["GPUPOOL_LIMIT"], "1G")
        self.assertEqual(start["settings"]["GPUPOOL_MODE"], "pool")
        self.assertEqual(
            fields([device], "device", "name", "size"), [(1, "Simulated GPU", 4 << 30)]
        )
        self.assertRegex(device["uuid"], r"^GPU-\w{8}(-\w{4}){3}-\w{12}$")

    def test_the_settings_are_those_in_force(self):
        events = self.logged(
            STEPS, "+1", GPUPOOL_FREE="deferred", SIM_VERSION=12040, GPUPOOL_CUPTI="off"
        )
        self.assertEqual(events[0]["settings"]["GPUPOOL_FREE"], "sync")

    def command_as(self, title, *words):
        start = ("bash", "-c", 'exec -a "$0" "$@"', title, STEPS, *words, "+1")
        return self.logged(*start)[0]["command"]

    def test_any_command_stays_text(self):
        word = '@0 "q" \\ \n\t\x1b[2J \u202e é 😀 ,"event":"end"}'
        command = self.command_as("python\udcff\udced\udca0\udc80", word)
        self.assertEqual(command, ["python" + "\ufffd" * 4, word])
        self.assertNotRegex(self.path.read_text(), "[\x1b\t\u202e]")

    def test_a_long_command_is_cut(self):
        command = self.command_as("python", "@0" + "\x01" * 100000)
        self.assertEqual(len("\0".join(command)), (32 << 10) - 1)

    def test_of_python_it_has_the_script_or_module_and_no_argument(self):
        script = self.path.with_name("job.py")
        script.write_text(code := "from tests.python import driver as d; d.use(0); d.allocate(1)")
        for words, kept in (
            ([script], [str(script)]),
            (["-B", "-W", "ignore::SECRET", "-Xcm=SECRET", "--", script], [str(script)]),
            (["--check-hash-based-pycs", "never", script], [str(script)]),
            (["-Bm", "job"], ["-m", "job"]),
            (["-mjob"], ["-m", "job"]),
            (["-c", code + " # SECRET"], ["-c"]),
            ([f"-Bc{code} # SECRET"], ["-c"]),
        ):
            variables = UNJUDGED | {"PYTHONPATH": f"{ROOT}:{script.parent}"}
            events = self.logged(sys.executable, *words, "--token", "SECRET", **variables)
            self.assertEqual(events[0]["command"], [sys.executable, *kept])
            self.assertNotIn("SECRET", self.path.read_text())

    def test_a_title_that_holds_the_arguments_loses_them(self):
        self.assertEqual(self.command_as("worker --token SECRET"), ["worker"])


class Events(Logging):
    def test_blocks_and_segments(self):
        events = self.logged(STEPS, "+1000", "+1", "-0", "+600", f"+{3 * MIB}")
        self.assertEqual(
            fields(
                named(events, "alloc", "free", "segment_alloc"), "event", "size", "actual", "reused"
            ),
            [
                ("segment_alloc", 2 * MIB, None, None),
                ("alloc", 1000, 1024, False),
                ("alloc", 1, 512, True),
                ("free", 1000, None, None),
                ("alloc", 600, 1024, True),
                ("segment_alloc", 4 * MIB, None, None),
                ("alloc", 3 * MIB, 3 * MIB, False),
            ],
        )

    def test_each_retry_and_one_failure(self):
        script = [f"+{4 * MIB}", f"+{600 * MIB}"]
        events = self.logged(STEPS, *script, GPUPOOL_LIMIT="500M", GPUPOOL_INITIAL="510M")
        self.assertEqual(
            fields(named(events, "retry", "oom"), "event", "size", "cause", "step"),
            [
                ("retry", 504 * MIB, "limit", "smaller"),
                ("retry", 498 * MIB, "limit", "smaller"),
                ("retry", 600 * MIB, "limit", "cache"),
                ("oom", 600 * MIB, "limit", None),
            ],
        )
        self.assertEqual(
            fields(named(events, "oom"), "live", "held", "stranded", "used"),
            [(4 * MIB, 498 * MIB, 494 * MIB, 498 * MIB)],
        )

    def test_a_pinned_failure_is_logged_once(self):
        events = self.logged(RECORDER, "a_pinned_failure")
        self.assertEqual(
            fields(named(events, "oom"), "kind", "size", "cause"), [("pinned", 8 * MIB, "host")]
        )

    def test_a_copy_ring_that_cannot_be_pinned_is_no_failure_of_the_programs(self):
        events = self.logged(
            BUILD / "tests/preload/simulated-scenarios",
            "nothing_is_staged_and_no_error_is_left_where_nothing_can_be_pinned",
        )
        if len(os.sched_getaffinity(0)) > 1:
            self.assertIn("cannot pin 8 MiB", self.done.stderr)
        self.assertEqual(named(events, "oom"), [])

    def test_the_other_allocators_retries_and_failures(self):
        failure = ("oom", 3 << 30, "async")
        for limit, expected in (
            ("none", [("retry", None, None, None), (*failure, "card")]),
            ("4G", [(*failure, "limit")]),
        ):
            events = self.logged(
                RECORDER,
                "other_allocators_running_out",
                GPUPOOL_LIMIT=limit,
                GPUPOOL_IDLE_RELEASE="never",
            )
            self.assertEqual(
                fields(named(events, "retry", "oom"), "event", "size", "kind", "cause"), expected
            )

    def test_calls_that_the_pool_leaves_to_the_driver(self):
        events = self.logged(
            RECORDER, "calls_after_pooling_has_stopped", SIM_VERSION=99000, GPUPOOL_CUPTI="off"
        )
        self.assertEqual(
            fields(named(events, "alloc", "free", "oom"), "event", "size", "source"),
            [
                ("alloc", 100, "driver"),
                ("free", 100, "driver"),
                ("alloc", 1024, "driver"),
                ("oom", 8 << 30, None),
            ],
        )

    def test_a_call_with_two_events_is_timed_once(self):
        frees = named(self.logged(RECORDER, "one_unmap_of_two_allocations"), "free")
        self.assertEqual([event["api"] for event in frees], ["cuMemUnmap"] * 2)
        self.assertEqual(sum("duration" in event for event in frees), 1)

    def test_what_an_export_takes_is_held_and_given_back(self):
        events = self.logged(STEPS, "+100", "+100", "x1", f"+{1 << 40}")
        self.assertEqual(len(named(events, "segment_free")), 2)

    def test_a_child_that_exits_leaves_the_log_to_its_parent(self):
        events = self.logged(STEPS, "+1", "fork", "+2", timeout=20)
        self.assertEqual(len(named(events, "start", "alloc", "end")), 4)
        self.assertEqual(self.done.stderr.count("gpupool"), 2)

    def test_the_counts_are_the_pools_own(self):
        events = self.logged(RECORDER, "random_sizes", GPUPOOL_STATS="on")
        allocations = named(events, "alloc")
        hits = sum(event["reused"] for event in allocations)
        self.assertIn(
            f"{len(allocations)} allocations, {len(named(events, 'free'))} frees", self.done.stderr
        )
        self.assertIn(f"hit rate {hits * 1000 // len(allocations) / 10}%", self.done.stderr)
        held = peak(events, "segment_alloc", "segment_free")
        self.assertIn(f"peak held {held // MIB} MiB", self.done.stderr)

    def test_a_free_comes_before_the_reuse_of_its_address(self):
        for scenario, variables in (
            ("a_block_that_comes_back_before_its_free_returns", {"GPUPOOL_MODE": "observe"}),
            ("a_block_that_comes_back_before_its_free_returns", {"GPUPOOL_MAX_CACHED": 0}),
            ("managed_memory_that_comes_back_before_its_free_returns", {}),
        ):
            with self.subTest(scenario, **variables):
                events = named(self.logged(RECORDER, scenario, **variables), "alloc", "free")
                self.assertEqual(
                    fields(events, "event", "ptr"),
                    [(name, events[0]["ptr"]) for name in ("alloc", "free", "alloc")],
                )

    def test_a_free_that_fails_is_not_logged(self):
        events = self.logged(RECORDER, "frees_that_fail", GPUPOOL_MODE="observe")
        self.assertEqual(len(named(events, "alloc")), 2)
        self.assertEqual(named(events, "free", "segment_free"), [])

    def test_a_duration_runs_to_the_calls_return(self):
        # It does not where the writer takes the event during the call, which is rare.
        runs = (self.logged(RECORDER, "a_slow_free", GPUPOOL_MAX_CACHED=0) for _ in range(10))
        self.assertTrue(any(named(events, "free")[0]["duration"] > 5e6 for events in runs))

    def test_the_card_shows_what_no_call_took(self):
        events = self.logged(STEPS, f"+{4 * MIB}", SIM_CONTEXT_MIB=300)
        cards = named(events, "card")
        self.assertEqual({event["used"] - event["seen"] for event in cards}, {300 * MIB})

    def test_a_sample_of_the_card_waits_for_an_allocation_that_it_meets(self):
        for scenario in (
            "an_allocation_that_overtakes_a_sample_of_the_card",
            "an_allocation_that_outlasts_a_background_round",
        ):
            with self.subTest(scenario):
                events = self.logged(RECORDER, scenario, SIM_CONTEXT_MIB=300)
                cards = named(events, "card")
                held = sum(segment["size"] for segment in named(events, "segment_alloc"))
                self.assertEqual({card["used"] - card["seen"] for card in cards}, {300 * MIB})
                self.assertEqual(cards[-1]["seen"], held)

    def test_the_end_has_the_exit_status(self):
        events = self.logged(RECORDER, "an_exit_with_3", status=3)
        self.assertEqual(fields(events[-1:], "event", "status"), [("end", 3)])

    def test_a_process_that_only_counts_devices_has_no_log(self):
        done = run(RECORDER, "only_counting_devices", GPUPOOL_LOG=self.path, GPUPOOL_LIMIT="1G")
        self.assertEqual((done.stderr, list(self.folder.iterdir())), ("", []))

    def test_the_manual_has_each_event_field_and_word(self):
        source = (ROOT / "src/profile/log/event.c").read_text()
        manual = set(re.findall(r"`(\w+)`", (ROOT / "docs/log.md").read_text()))
        names = set(re.findall(r'(?<=")\w+(?=")|(?<=VALUE\()\w+|(?<=WORD\()\w+', source))
        self.assertEqual(names - manual, {"member"})
