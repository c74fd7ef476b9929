"""What `gpupool report` makes of a log."""

import json

from tests.cli.logs import FORMAT_1, GIB, MS, SECOND, Log, WithFiles, device_in, gpupool
from tests.log.checks import RECORDER, named, parse, peak
from tests.support import MIB, run


class Figures(WithFiles):
    def test_a_small_run(self):
        log = Log()
        segment = log.segment(8 * MIB, duration=30_000)
        first = log.alloc(3 * MIB, reused=False)
        log.alloc(4 * MIB, reused=True, t=10 * MS)
        log.free(first, duration=5)
        log.alloc(1000, reused=True)
        log.free(log.alloc(2 * MIB, kind="async", duration=7, t=20 * MS), duration=2)
        log.alloc(GIB, kind="pinned", source="driver")
        log.add("segment_free", **segment, duration=4000)
        log.add("card", device=0, used=600 * MIB, seen=8 * MIB).add("retry", device=0)
        fields = {"direction": "host_to_device", "host_memory": "pageable"}
        log.add("copy", size=30, duration=100, **fields)
        log.add("copy", size=70, duration=300, staged=True, **fields)
        report = self.report(log.end(3))
        self.assert_has(
            report, allocations=5, frees=2, peak_live_bytes=7 * MIB, peak_held_bytes=10 * MIB
        )
        self.assert_has(report["processes"][0], status=3, duration_ns=log.t, command=["train"])
        self.assert_has(report["processes"][0]["pinned"][0], peak_live_bytes=GIB)
        self.assert_has(
            device_in(report),
            hit_rate=2 / 3,
            peak_live_t=10 * MS,
            peak_held_t=20 * MS,
            driver_ns=34_000,
            unpooled_ns=9,
            free_ns=5,
            least_saved_ns=60_000,
            most_saved_ns=120_000,
            unseen_bytes=592 * MIB,
            retries=1,
            copies=[
                fields
                | {
                    "count": 2,
                    "bytes": 100,
                    "duration_ns": 400,
                    "staged_count": 1,
                    "staged_bytes": 70,
                }
            ],
            histogram=[
                {"up_to_bytes": 1024, "count": 1, "bytes": 1000, "hits": 1},
                {"up_to_bytes": 4 * MIB, "count": 3, "bytes": 9 * MIB, "hits": 1},
            ],
        )
        left = device_in(report)["live_at_exit"]
        self.assertEqual([block["size"] for block in left["largest"]], [4 * MIB, 1000])
        self.assert_has(left, count=2, bytes=4 * MIB + 1000)
        for line in (
            "peak live      7 MiB after 10.0 ms",
            "hit rate 66.6%",
            "in the driver  34.0 us for 1 segment",
            "an estimated 60.0 us to 120 us",
            "up to 592 MiB more on the card",
            "exited with 3",
        ):
            self.assertIn(line, self.text(log))

    def test_the_librarys_own_log_gives_the_programs_own_figures(self):
        path = self.folder / "log"
        record = parse(run(RECORDER, "random_sizes", GPUPOOL_LOG=path).stdout)
        self.assert_has(
            self.report(path),
            allocations=len(named(record, "alloc")),
            frees=len(named(record, "free")),
            peak_live_bytes=peak(record),
        )

    def test_a_teardown_is_not_a_free_by_the_program(self):
        log = Log()
        report = self.report(log.free(log.alloc(5), source="teardown"))
        self.assertEqual((report["frees"], device_in(report)["live_at_exit"]["count"]), (0, 0))

    def test_the_timeline_has_each_stretchs_levels(self):
        log = Log()
        log.alloc(MIB, t=0)
        log.free(log.alloc(9 * MIB, t=25 * SECOND))
        log.alloc(2 * MIB, t=55 * SECOND)
        rows = device_in(self.report(log.end(t=80 * SECOND)))["timeline"]
        self.assertEqual([row["most_live_bytes"] // MIB for row in rows], [1, 1, 10, 1, 1, 3, 3, 3])
        self.assertEqual([row["least_live_bytes"] // MIB for row in rows], [0, 1, 1, 1, 1, 1, 3, 3])
        for number, row in enumerate(rows, 1):
            self.assertAlmostEqual(row["until_t"] / SECOND, number * 10, delta=1.1)

    def test_ranks_are_in_order_and_grouped_by_card(self):
        logs = [Log(rank=rank, uuid=f"GPU-{rank % 2}") for rank in (10, 2, 1)]
        for log, size in zip(logs, (100, 20, 3), strict=True):
            log.alloc(size)
        report = self.report(*logs)
        self.assertEqual([process["rank"] for process in report["processes"]], [1, 2, 10])
        self.assertEqual(
            [(card["processes"], card["sum_of_peaks_live_bytes"]) for card in report["cards"]],
            [(1, 3), (2, 120)],
        )
        self.assert_has(report, allocations=3, peak_live_bytes=100)
        self.assertRegex(self.text(*logs), r"\nrank 10 +0 +1 +0.0% +100 B")

    def test_of_many_ranks_only_the_fullest_gets_details(self):
        logs = [Log(rank=rank) for rank in range(9)]
        logs[4].alloc(1)
        paths = list(map(self.save, logs))
        self.assertRegex(gpupool("report", *paths).stdout, r"\A[^:]*\nrank 4, pid 7 on node")
        self.assertEqual(gpupool("report", *paths).stdout.count("on node: train"), 1)
        self.assertEqual(gpupool("report", "--all", *paths).stdout.count("on node: train"), 9)

    def test_a_note_says_that_staging_has_pinned_memory_of_its_own(self):
        for staged in (True, False):
            log = Log()
            log.alloc(GIB)
            log.add(
                "copy", size=MIB, direction="device_to_host", host_memory="pageable", staged=staged
            )
            self.assertEqual("staging" in " ".join(self.report(log)["notes"]), staged)

    def test_a_batch_counts_for_each_of_its_copies(self):
        copy = {"size": MIB, "direction": "host_to_device", "host_memory": "pinned"}
        log = Log().oom(GIB).add("copy", **copy).add("copy", count=99, **copy)
        report = self.report(log)
        self.assert_has(device_in(report)["copies"][0], count=100, bytes=2 * MIB)
        self.assertIsNone(report["first_failure"])
        self.assertRegex(self.details(log), r"to device +pinned +100 +2 MiB")
        trace = json.loads(gpupool("export", "-fperfetto", self.save(log)).stdout)["traceEvents"]
        counts = [e["args"].get("count") for e in trace if e["name"] == "host_to_device"]
        self.assertEqual(counts, [None, 99])

    def test_the_advice_comes_first_and_details_only_when_asked_for(self):
        log = Log()
        log.alloc(GIB)
        log.add("copy", size=MIB, direction="host_to_device", host_memory="pinned").end()
        self.assertRegex(self.text(log), r"\ANo allocation failed.\n\nAdvice\n")
        for detail in ("at 0x", "size up to", "hit rate", "time saved", "least live", "GB/s"):
            self.assertNotIn(detail, self.text(log))
            self.assertIn(detail, self.details(log))
        self.assertEqual(gpupool("report", "--all", self.save(log)).stdout, self.details(log))

    def test_a_gap_in_cupti_is_told(self):
        log = Log().add("cupti", state="on").add("cupti", state="handed_over", t=2 * SECOND)
        text = self.text(log.add("cupti", dropped=4))
        self.assertIn("CUPTI went to the program's profiler after 2.00 s", text)
        self.assertIn("dropped the records of 4 copies", text)


class Failures(WithFiles):
    def test_it_leads_with_the_first_rank_that_never_recovered(self):
        flushed = Log(rank=0).oom(GIB)
        flushed.alloc(GIB)
        later = Log(second=9, rank=1).oom(2 * GIB, t=SECOND).end(1)
        first = Log(second=1, rank=2).oom(3 * GIB, t=5 * SECOND)
        first.alloc(512)
        survivor = Log(rank=3).oom(4 * GIB).end(0)
        logs = (flushed, later, first, survivor)
        self.assert_has(self.report(*logs)["first_failure"], rank=2, size=3 * GIB, t=5 * SECOND)
        self.assertRegex(self.text(*logs), r"\AOUT OF MEMORY: rank 2, device 0, after 5.00 s")
        self.assertRegex(self.text(flushed, survivor), r"\AOUT OF MEMORY: rank 3(.*\n){3}.*with 0")
        self.assertRegex(self.text(flushed), r"\A1 allocation failed, and the program recovered")

    def test_an_early_failure_that_every_rank_outlived_does_not_lead(self):
        logs = [Log(rank=rank).oom(60 * GIB).oom(GIB, t=(9 - rank) * SECOND) for rank in range(3)]
        self.assert_has(self.report(*logs)["first_failure"], rank=2, size=GIB)

    def test_settling_for_less_is_a_recovery(self):
        for step in (
            lambda log: log.alloc(1),
            lambda log: log.add("copy", size=1, direction="host_to_device"),
        ):
            log = Log().oom(GIB)
            for _ in range(100):
                step(log)
            self.assertIsNone(self.report(log)["first_failure"])
            log.events.pop()
            self.assertIsNotNone(self.report(log)["first_failure"])

    def test_saving_a_checkpoint_and_late_news_of_copies_are_no_recovery(self):
        log = Log().oom(GIB, t=SECOND)
        for _ in range(100):
            log.add("copy", size=1, direction="device_to_host", t=2 * SECOND)
            log.add("copy", size=1, direction="host_to_device", t=MS)
        self.assertIsNotNone(self.report(log)["first_failure"])

    def test_a_long_run_of_failures_recovers_as_one(self):
        log = Log()
        for _ in range(40):
            log.oom(GIB)
        self.assert_has(device_in(self.report(log)), failures=40, recovered_failures=0)
        log.alloc(GIB)
        self.assert_has(device_in(self.report(log)), recovered_failures=40, unrecovered=[])


class UsersText(WithFiles):
    def test_it_stays_text(self):
        hostile = '\x1b[2J\x9b\u202e"%s%n\\\nOUT OF MEMORY é\0'
        log = Log(host=hostile, command=[hostile, "a b"]).oom(1)
        log.events[1]["name"] = hostile
        path = self.save(log, "\x1b[1m\udcff\n.jsonl")
        text = gpupool("report", path, path).stdout
        self.assertTrue(text.replace("\n", "").isprintable())
        self.assertEqual(text.count("\nOUT OF MEMORY"), 0)
        self.assertIn("é\\x00' 'a b'\n", text)
        output = gpupool("report", "--json", path).stdout
        self.assertTrue(output.replace("\n", "").isprintable())
        self.assert_has(
            json.loads(output)["processes"][0],
            host=hostile,
            command=[hostile, "a b"],
            log=str(path).replace("\udcff", "\ufffd"),
        )


class Format1(WithFiles):
    """Every later version must read this log, from an H100, as this one does."""

    def test_the_report(self):
        report = self.report(FORMAT_1)
        self.assert_has(report, allocations=36, frees=31, hits=20, peak_live_bytes=30 * MIB)
        self.assert_has(report["first_failure"], rank=0, size=900 * MIB, cause="limit")
        self.assert_has(
            report["processes"][0], status=1, cupti="handed_over", command=["python3", "kinds.py"]
        )
        device = device_in(report)
        self.assert_has(
            device,
            name="NVIDIA H100 80GB HBM3",
            peak_held_bytes=46 * MIB,
            driver_ns=2150366,
            retries=2,
        )
        self.assertEqual(list(device["kinds"]), ["device", "async", "managed", "mapped", "array"])
        self.assertEqual([row["bytes"] for row in device["copies"]], [38 * MIB, 64])
        self.assertEqual(device["unseen_bytes"] // MIB, 4086)
