"""Telling runs, copies of a log, and processes with one rank apart."""

import gzip
import json

from tests.cli.logs import GIB, SECOND, Log, WithFiles, gpupool
from tests.support import MIB, PROGRAMS, run


def process(second, length=2, size=GIB, fails=False, **start):
    log = Log(second=second, **{"pid": 100 * second + start.get("rank", 0)} | start)
    log.alloc(size)
    if fails:
        log.oom(15 * GIB)
    return log.end(int(fails), t=length * SECOND)


def labels(report):
    return [each["label"] for each in report["processes"]]


class Runs(WithFiles):
    def rerun(self):
        return [
            self.save(process(30, rank=0), "run-0.9.jsonl"),
            self.save(process(0, size=4 * GIB, rank=0), "run-0.jsonl"),
            self.save(process(31, rank=1), "run-1.10.jsonl"),
            self.save(process(1, size=4 * GIB, fails=True, rank=1), "run-1.jsonl"),
        ]

    def pids_by_run(self, *logs):
        report = self.report(*logs)
        runs = (report, *report["earlier_runs"])
        return [[each["pid"] for each in one["processes"]] for one in runs]

    def test_the_newest_leads_and_the_others_are_named(self):
        logs = self.rerun()
        text = self.text(*logs)
        self.assertRegex(
            text, r"\A.* newest of 2 runs.* 2026-01-02 03:04:30 UTC.\n\nNo allocation failed"
        )
        self.assertIn(
            f"03:04:00 UTC, 2 processes, out of memory in rank 1: {logs[1]} {logs[3]}\n", text
        )
        self.assertIn("Their peaks add up to 2 GiB live", text)
        self.assertNotIn("OUT OF MEMORY", text)
        whole = gpupool("report", "--all", *logs).stdout
        self.assertRegex(whole, r"earlier run began at .*:00 UTC.\n\nOUT OF MEMORY: rank 1")

    def test_the_json_has_a_whole_report_for_each(self):
        logs = self.rerun()
        report = self.report(*logs)
        (earlier,) = report["earlier_runs"]
        self.assert_has(report, first_failure=None, time="2026-01-02T03:04:30.250000Z")
        self.assertEqual(report | {"earlier_runs": []}, self.report(*logs[::2]))
        self.assertEqual(earlier | {"earlier_runs": []}, self.report(*logs[1::2]))

    def test_where_one_run_ends(self):
        late = process(0, rank=1)
        late.events[0]["time"] = "2026-01-02T03:15:00Z"
        killed = process(0, rank=0)
        killed.events.pop()
        for name, logs, expected in (
            ("no ranks", [process(1), process(5)], [[500], [100]]),
            ("a parent", [process(0, 20), process(1), process(5)], [[0, 100, 500]]),
            ("a late rank", [process(0, rank=0), process(9, rank=1)], [[0, 901]]),
            ("much later", [process(0, rank=0), late], [[1], [0]]),
            ("after a kill", [killed, process(5, rank=0)], [[500], [0]]),
            (
                "a rank that the first run lacked comes first",
                [process(0, rank=0), process(5, rank=1), process(6, rank=0)],
                [[600, 501], [0]],
            ),
            (
                "no two overlap",
                [process(t, 1, rank=r) for t, r in ((0, 0), (2, 1), (20, 2), (22, 0))],
                [[2200, 2002], [0, 201]],
            ),
        ):
            with self.subTest(name):
                self.assertEqual(self.pids_by_run(*logs), expected)

    def test_only_processes_that_ran_together_are_added_up(self):
        logs = [process(0, 20), process(1, size=2 * GIB), process(5, size=4 * GIB)]
        (card,) = self.report(*logs)["cards"]
        self.assert_has(card, processes=3, most_at_once=2, sum_of_peaks_live_bytes=5 * GIB)
        self.assertRegex(self.text(*logs), "at most 2 at a time.* add up to 5 GiB live")

    def test_a_log_given_twice_counts_once(self):
        log = process(0, rank=0)
        path = self.save(log, "a")
        once = self.report(path)
        self.assertEqual(self.report(path, path), once)
        self.assertEqual(self.report(path, self.save(gzip.compress(path.read_bytes()), "b")), once)
        piped = gpupool("report", "--json", "-", "-", stdin=str(log))
        self.assertEqual(json.loads(piped.stdout)["allocations"], 1)
        log.events.pop()
        report = self.report(log, path)
        self.assertEqual(report["processes"], once["processes"])
        self.assertIn(f"Only the fullest counts, which is {path}.", report["notes"][-1])

    def test_processes_with_one_rank_are_told_apart(self):
        for starts, expected in (
            ([{"local_rank": 1}, {"local_rank": 0}], ["rank 0 (local 0)", "rank 0 (local 1)"]),
            ([{"pid": 1}, {"pid": 2}], ["rank 0 (pid 1)", "rank 0 (pid 2)"]),
            ([{"pid": 1, "host": "a"}, {"pid": 1, "host": "b"}], ["rank 0 (a)", "rank 0 (b)"]),
        ):
            with self.subTest(expected):
                logs = [process(i, fails=i, rank=0, **start) for i, start in enumerate(starts)]
                report = self.report(*logs)
                self.assertEqual(labels(report), expected)
                failed = report["first_failure"]["label"]
                self.assertEqual(failed, expected["local_rank" not in starts[0]])
                self.assertIn(f"OUT OF MEMORY: {failed}, device 0", self.text(*logs))

    def test_the_librarys_own_logs_of_a_slurm_task_and_its_rerun(self):
        for _ in range(2):
            for local in (0, 1):
                variables = {"SLURM_PROCID": 0, "LOCAL_RANK": local}
                run(PROGRAMS / "steps", f"+{MIB}", GPUPOOL_LOG=self.folder / "%r", **variables)
        report = self.report(*self.folder.iterdir())
        runs = [report, *report["earlier_runs"]]
        self.assertCountEqual(
            [each["local_rank"] for one in runs for each in one["processes"]], [0, 0, 1, 1]
        )
        self.assertGreater(len(runs), 1)
