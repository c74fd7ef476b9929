"""Reads logs, and holds them against a program's own record, in simulation and on a GPU."""

import json
import os
import signal
import unittest
from collections import Counter

from tests.support import BUILD, not_applicable, run, temporary_folder, whole_card

RECORDER = BUILD / "tests/log/recorder"


def fields(events, *names):
    return [tuple(event.get(name) for name in names) for event in events]


def parse(text):
    return [json.loads(line) for line in text.splitlines()]


def named(events, *names):
    return [event for event in events if event["event"] in names]


def peak(events, taken="alloc", given_back="free"):
    """Of device memory."""
    now = most = 0
    for event in named(events, taken, given_back):
        if event["kind"] != "pinned":
            now += event["size"] if event["event"] == taken else -event["size"]
            most = max(most, now)
    return most


def assert_consistent(events):
    """Nothing is taken twice or freed unseen, and a pooled block is always inside segments."""
    blocks, segments = {}, {}
    for event in named(events, "alloc", "free", "segment_alloc", "segment_free"):
        table = segments if event["event"].startswith("segment") else blocks
        key, size = (event["kind"], int(event["ptr"], 16)), event["size"]
        if event["event"].endswith("free"):
            assert table.pop(key, None) == size, event
            continue
        assert key not in table, event
        table[key] = size
        if event.get("source") == "pool" and key[0] == "mapped":
            assert segments.get(key) == size, event
        elif event.get("source") == "pool":
            end = key[1] + event["actual"]
            inside = (
                min(start + length, end) - max(start, key[1])
                for (kind, start), length in segments.items()
                if kind == key[0]
            )
            assert sum(size for size in inside if size > 0) == event["actual"], event
    times = [event["t"] for event in events if event["event"] != "copy"]
    assert times == sorted(times), "events are out of order"
    assert events[0]["event"] == "start"


class Logging(unittest.TestCase):
    program = RECORDER
    simulated = True
    maxDiff = None

    def setUp(self):
        self.folder = temporary_folder(self.addCleanup)
        self.path = self.folder / "run.jsonl"

    def logged(self, *command, **variables):
        """Gives the log's events. `self.done` has the program's output."""
        self.path.unlink(missing_ok=True)
        self.done = run(*command, simulated=self.simulated, GPUPOOL_LOG=self.path, **variables)
        events = parse(self.path.read_text())
        assert_consistent(events)
        return events

    def remarks(self):
        """Our lines on standard error, apart from the closing one."""
        lines = [line for line in self.done.stderr.splitlines() if line.startswith("gpupool:")]
        return [line for line in lines if "to read the log" not in line]


class RecordChecks:
    """Tests for a subclass of Logging."""

    def assert_agrees(self, scenario, **variables):
        events = self.logged(self.program, scenario, **variables)
        record = parse(self.done.stdout)
        with_cupti = variables.get("GPUPOOL_CUPTI") != "off"
        calls = named(events, "alloc", "free", "oom")
        calls = [event for event in calls if event.get("source") != "teardown"]
        expected = named(record, "alloc", "free", "oom")
        self.assertGreater(len(expected), 0)
        self.assertEqual(len(calls), len(expected), calls[:20])
        by_thread = (sorted(rows, key=lambda row: row["thread"]) for rows in (calls, expected))
        for event, entry in zip(*by_thread, strict=True):
            most = entry.pop("most")
            if with_cupti:
                self.assertTrue(0 < event["duration"] <= most, (event, most))
            else:
                del entry["api"]
                self.assertEqual({"api", "duration"} & set(event), set())
            self.assertEqual({name: event.get(name) for name in entry}, entry)

        copies, expected = named(events, "copy"), named(record, "copy") if with_cupti else []
        self.assertEqual(len(copies), len(expected), copies)
        for event, entry in zip(sorted(copies, key=lambda e: e["t"]), expected, strict=True):
            self.assertEqual({name: event.get(name) for name in entry}, entry)
            self.assertGreater(event["duration"], 0)
            self.assertGreater(event["stream"], 0)
        self.record = record
        return events

    def in_each_mode(self, scenario):
        for variables in (
            {},
            {"GPUPOOL_MODE": "observe"},
            {"GPUPOOL_FREE": "deferred"},
            {"GPUPOOL_CUPTI": "off"},
        ):
            with self.subTest(**variables):
                events = self.assert_agrees(scenario, **variables)
                self.assertEqual(self.remarks(), [])
                if len({entry["thread"] for entry in named(self.record, "alloc")}) == 1:
                    self.assertEqual(peak(events), peak(self.record))

    def test_random_sizes(self):
        self.in_each_mode("random_sizes")

    def test_random_sizes_on_four_threads(self):
        self.in_each_mode("random_sizes_on_four_threads")

    def test_runtime_calls(self):
        self.in_each_mode("runtime_calls")

    def test_driver_calls(self):
        self.in_each_mode("driver_calls")

    def test_memory_kept_by_its_mapping(self):
        self.in_each_mode("memory_kept_by_its_mapping")

    def test_copies_fall_between_the_calls_around_them(self):
        events = self.assert_agrees("copies")
        for copy in named(events, "copy"):
            self.assertLess(named(events, "alloc")[-1]["t"], copy["t"])
            self.assertLess(copy["t"] + copy["duration"], events[-1]["t"])

    @not_applicable(len(os.sched_getaffinity(0)) < 2, "staging needs two CPUs")
    def test_a_staged_copy_is_one_event(self):
        for one_id in (0, 1):
            variables = {"GPUPOOL_COPY_THREADS": 2, "SIM_CUPTI_ONE_ID": one_id}
            copies = named(self.logged(self.program, "large_copies", **variables), "copy")
            copies.sort(key=lambda copy: copy["t"])
            self.assertEqual(
                fields(copies, "size", "host_memory", "staged"),
                [
                    (20 << 20, "pageable", True),
                    (17, "pageable", None),
                    ((9 << 20) + 1, "pageable", True),
                ],
            )
            self.assertGreater(copies[0]["duration"], 100_000)  # which no single piece takes

    @whole_card
    def test_calls_that_no_hook_sees(self):
        events = self.assert_agrees("calls_that_no_hook_sees")
        sources = [event["source"] for event in named(events, "alloc")]
        self.assertEqual(sources, ["pool", "cupti", "cupti"])

    @whole_card
    def test_a_failure_is_in_the_file_when_its_call_returns(self):
        events = self.assert_agrees("failures_and_then_a_kill", status=-signal.SIGKILL)
        self.assertEqual(named(events, "end"), [])
        failure = named(events, "oom")[-1]
        self.assertEqual([failure[name] for name in ("cause", "live", "held")], ["card", 0, 0])

    def test_a_kill_loses_less_than_a_second(self):
        self.assert_agrees("a_kill_after_a_second", status=-signal.SIGKILL)

    def test_a_reset_frees_what_was_live(self):
        events = self.assert_agrees("a_reset")
        freed = Counter((e["kind"], e["size"], e["source"]) for e in named(events, "free"))
        blocks = [("device", 3 << 20), ("pinned", 100), ("managed", 1 << 20)]
        self.assertEqual(freed, Counter((*block, "teardown") for block in blocks))
        self.assertEqual(len(named(events, "segment_free")), 2)

    def test_a_forked_child_writes_nothing(self):
        events = self.assert_agrees("a_forked_child")
        self.assertEqual(len(named(events, "start", "end")), 2)
        self.assertEqual(list(self.folder.iterdir()), [self.path])
