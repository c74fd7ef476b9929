"""GPUPOOL_SPILL under the frameworks: when it starts, that it ends, and what is said of it.

test_paging.py has what moves meanwhile.
"""

import json
import re

from tests.cli.logs import gpupool
from tests.log.checks import assert_consistent, parse
from tests.status.running import eventually, rows_of
from tests.support import FAST_CLOCK, MIB, OTHER_HOST, SANITIZER, not_applicable
from tests.tensors.stand_in import ASYNC, EXPANDABLE, JOBS, UNCACHED, WithJobs, printed_by_gpupool

SPILL = {"GPUPOOL_SPILL": "600M"}


class WithSpikes(WithJobs):
    jobs = JOBS.with_name("spikes.py")


class WithOrdinarySegments(WithSpikes):
    def variables(self):
        return super().variables() | {"GPUPOOL_SEGMENTS": "ordinary"}


class EndingWithPages(WithSpikes):
    def test_it_takes_no_flush(self):
        for variables in ({}, EXPANDABLE, UNCACHED):
            with self.subTest(variables):
                done = self.job("spike_and_wait unflushed", **SPILL, **variables)
                self.assertRegex(done.stderr, r"(?s)is spilling.*has stopped spilling.*\nafter\n\Z")

    def test_a_second_spike_pins_nothing(self):
        self.job("two_spikes", **SPILL)

    def test_what_is_kept_goes_back_when_the_host_runs_short(self):
        self.job(
            "host_runs_short", preload=OTHER_HOST, OTHER_MEMINFO=self.folder / "meminfo", **SPILL
        )


class Ending(WithOrdinarySegments):
    def test_one_line_when_it_starts_and_one_when_it_has_ended_by_itself(self):
        self.assertRegex(
            self.job("spike_and_wait", **SPILL).stderr,
            r"\Agpupool: device 0 is full, so pid \d+ is spilling to host memory, up to 600 MiB.*\n"
            r"gpupool: pid \d+ has stopped spilling on device 0, after \d+\.\d s and at most "
            r"450 MiB.\nafter\n\Z",
        )

    def test_whatever_else_is_set(self):
        for variables in (
            EXPANDABLE | {"SIM_NUMA": 0, "SIM_CAPACITY_MIB": 4000, "GPUPOOL_LIMIT": "1000M"},
            {"GPUPOOL_TENSORS": "off", "GPUPOOL_RECLAIM": "off", "GPUPOOL_STATS": "off"},
            {"GPUPOOL_MODE": "observe", "STAND_IN_KEEPS_GIL": 1},
            UNCACHED,
        ):
            with self.subTest(variables):
                self.assertIn("has stopped", self.job("spike", **SPILL, **variables).stderr)

    def test_at_the_end_of_a_step_that_keeps_the_device_busy_for_seconds(self):
        self.job("runs_ahead", **SPILL)

    def test_not_between_the_tensors_of_a_step(self):
        self.job("spills_late_in_each_step", **SPILL)

    def test_a_second_spike_pins_nothing(self):
        self.job("two_spikes", **SPILL)
        self.job("two_spikes", **SPILL, **EXPANDABLE)

    def test_a_job_that_never_fits_is_left_alone(self):
        self.assertIn("is exiting, and was still", self.job("always_too_large", **SPILL).stderr)

    def test_a_tensor_that_lives_on_keeps_only_its_own_segment(self):
        self.job("one_tensor_lives_on", **SPILL)

    def test_off_the_main_thread(self):
        self.job("off_the_main_thread", **SPILL)

    def test_what_is_kept_goes_back_when_the_host_runs_short(self):
        other_host = {"preload": OTHER_HOST, "OTHER_MEMINFO": self.folder / "meminfo"}
        for variables in ({}, EXPANDABLE):
            done = self.job("host_runs_short", **other_host, **SPILL, **variables)
            self.assertIn("can spare only 0 B", done.stderr)

    @not_applicable(SANITIZER, "a sanitizer has its own clock_gettime")
    def test_a_job_that_spills_again_and_again_does_not_fill_the_terminal(self):
        fast = {"preload": FAST_CLOCK, "FAST_CLOCK": 100, "GPUPOOL_IDLE_RELEASE": 0}
        lines = printed_by_gpupool(self.job("many_times", **fast, **SPILL))
        self.assertEqual(len(lines), 20)
        self.assertIn("That makes 10 times", lines[-1])

    @not_applicable(SANITIZER, "a sanitizer has its own clock_gettime")
    def test_a_device_that_is_never_idle_is_mostly_left_alone(self):
        fast = {"preload": FAST_CLOCK, "FAST_CLOCK": 20, "GPUPOOL_IDLE_RELEASE": 0}
        self.assertLess(int(self.job("beside_an_endless_kernel", **fast, **SPILL).stdout), 20)

    def test_in_cupy(self):
        self.job("in_cupy", **SPILL)


class Starting(WithSpikes):
    def test_only_after_the_frameworks_own_flush(self):
        for variables in ({}, EXPANDABLE, {"GPUPOOL_TENSORS": "off"}):
            self.job("own_flush_first", GPUPOOL_SPILL="2G", **variables)

    def test_only_after_numbas_own_retry(self):
        self.assertEqual(self.job("in_numba", **SPILL).stdout, "0\n504\n")
        done = self.job("in_numba", 1, GPUPOOL_LIMIT="900M", GPUPOOL_STATS="on")
        self.assertRegex(done.stderr, r"(?s)through Numba.*, 1 failure\n")

    def test_inside_a_mem_pool_it_spills_or_says_why_not(self):
        self.assertIn("is spilling", self.job("in_mem_pool", GPUPOOL_SPILL="1G").stderr)
        done = self.job("in_mem_pool cached", 1, GPUPOOL_SPILL="1G")
        self.assertRegex(done.stderr, r"cannot spill 700 MiB.*use_mem_pool.*empty_cache\(\)")

    def test_each_refusal_has_its_reason(self):
        whole_host = {"GPUPOOL_SPILL": "1024T", "SIM_HOST_MIB": 100}
        for words, variables, reason in (
            ("never_retries 601", SPILL, "GPUPOOL_SPILL allows 600 MiB, and 0 B is taken"),
            ("never_retries 1000000000", whole_host, "the host, or this process's cgroup, can"),
            ("never_retries 200", whole_host, "the driver would not pin it"),
            ("larger_than_the_card", SPILL | EXPANDABLE, "larger than device 0"),
        ):
            with self.subTest(words):
                self.assertRegex(self.job(words, 1, **variables).stderr, f"cannot spill.*{reason}")
        self.job("larger_than_the_card", GPUPOOL_SPILL="2G")


class Figures(WithOrdinarySegments):
    def test_in_the_summary_and_both_kinds_of_log(self):
        for detail, variables, most in (("summary", EXPANDABLE, 220), ("events", {}, 450)):
            report = self.logged(
                "spike", GPUPOOL_STATS="on", GPUPOOL_LOG_DETAIL=detail, **SPILL, **variables
            )
            (device,) = report["processes"][0]["devices"]
            self.assert_has(
                device, spills=1, peak_spilled_bytes=most * MIB, peak_live_bytes=1200 * MIB
            )
            self.assertRegex(
                self.done.stderr, rf"memory 1 time, for \d+ ms in all; peak {most} MiB"
            )
            self.assertRegex(gpupool("report", self.log).stdout, f"spilled +up to {most} MiB")
            self.assertIn("spilling", [piece["topic"] for piece in report["advice"]])
        assert_consistent(parse(self.log.read_text()))
        spilled = [event for event in self.events("alloc") if event["source"] == "spill"]
        self.assertEqual(spilled[0]["size"], 450 * MIB)

        def replayed(*flags):
            return json.loads(gpupool("replay", "--json", *flags, self.log).stdout)[0]

        self.assert_has(
            replayed(), refused=0, peak_spilled_bytes=450 * MIB, smallest_limit_bytes=None
        )
        self.assert_has(replayed("--spill", "0"), refused=1, peak_spilled_bytes=0)
        self.assert_has(replayed("--card-size", "2G"), refused=0, peak_spilled_bytes=0)

    def test_in_top(self):
        job = self.start_job(("never_retries", 200), **SPILL)
        (row,) = eventually(lambda: [row for row in rows_of(job.pid) if row["spilled_bytes"]])
        self.assert_has(row, spilled_bytes=200 * MIB, in_use_bytes=1100 * MIB, spills_total=1)
        self.assertRegex(gpupool("top", "--once").stdout, rf"{job.pid} .*\n +200M  spilled to host")

    def test_in_the_verdict_which_does_not_count_it_against_the_card(self):
        verdict = self.verdict("spike huge", GPUPOOL_SPILL="100M", **EXPANDABLE)
        self.assertNotIn("SPILL", verdict["remedy"])
        self.jobs = JOBS
        verdict = self.verdict("everything", GPUPOOL_SPILL="100M", GPUPOOL_STATS="auto")
        self.assert_has(verdict, others_bytes=4 * MIB, spilled_bytes=100 * MIB)
        self.assertIn("The rest, with 100 MiB spilled to host memory:", self.printed)


class Advice(WithSpikes):
    def test_it_is_suggested_for_a_small_spike_and_lets_the_job_finish(self):
        for variables in ({}, EXPANDABLE, UNCACHED):
            remedy = self.verdict("spike", **variables)["remedy"]
            (size,) = re.findall(r"GPUPOOL_SPILL=(\w+)", remedy)
            self.job("spike", GPUPOOL_SPILL=size, **variables)

    def test_not_where_the_need_is_unknown_or_memory_could_not_move(self):
        small_host = self.folder / "meminfo"
        small_host.write_text(f"MemTotal: {1000 << 10} kB\nMemAvailable: {300 << 10} kB\n")
        for words, variables in (
            ("spike at_once", {}),
            ("spike huge", {}),
            ("spike", ASYNC),
            ("spike", {"GPUPOOL_SEGMENTS": "ordinary"}),
            ("spike", {"preload": OTHER_HOST, "OTHER_MEMINFO": small_host}),
        ):
            done = self.job(words, 1, **variables)
            self.assertRegex(printed_by_gpupool(done)[-1], "To do: keep less[^.]*.$")
