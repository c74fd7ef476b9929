"""Each cause of an out-of-memory: where it is named, where it is not, and that its remedy works."""

import subprocess

from tests.support import BUILD, LIBRARY, MIB, PROGRAMS, ROOT, SANITIZER, UNJUDGED, environment, run
from tests.tensors.stand_in import (
    ASYNC,
    EXPANDABLE,
    NO_RECLAIM,
    UNCACHED,
    WithJobs,
    line_of,
    printed_by_gpupool,
)

HOLD_HALF_THE_CARD = """
import sys
from tests.python import driver
driver.use(0)
driver.allocate(600 << 20)
print(flush=True)
sys.stdin.read()
"""


class Causes(WithJobs):
    def assert_cause(self, words, cause, remedy="", **variables):
        verdict = self.verdict(words, **variables)
        self.assertEqual(verdict["cause"], cause, self.printed)
        self.assertIn(remedy, verdict["remedy"])
        return verdict

    def assert_succeeds(self, words, **variables):
        self.assertEqual(printed_by_gpupool(self.job(words, **variables)), [])

    def test_real_need(self):
        for allocator in ({}, EXPANDABLE, ASYNC, UNCACHED):
            with self.subTest(allocator):
                verdict = self.assert_cause("need", "need", "smaller batches", **allocator)
                self.assert_has(verdict, size=500 * MIB, tensor_bytes=640 * MIB, library="PyTorch")
                self.assertIn(line_of("asks"), verdict["line"])
                (line,) = verdict["lines"]
                self.assertIn(line_of("holds everything"), line["name"])
                self.assert_has(line, bytes=640 * MIB, basis=None, growth_bytes=0)
                self.assertRegex(printed_by_gpupool(self.done)[0], "out of memory on device 0")
        self.assert_succeeds("need smaller")

    def test_the_request_is_the_tensors_and_not_a_pages(self):
        verdict = self.assert_cause("too_large", "need", "how its size", **EXPANDABLE)
        self.assertEqual(verdict["size"], 3000 * MIB)
        self.assertIn("A request for 2.93 GiB", self.printed)
        self.assert_succeeds("too_large smaller", **EXPANDABLE)

    def test_a_limit_is_as_a_card_of_that_size_with_one_more_sentence(self):
        for words, size in (("need", 900), ("fragments", 800), ("leak", 700)):
            small = self.verdict(words, SIM_CAPACITY_MIB=size, SIM_CONTEXT_MIB=0)
            limited = self.verdict(words, SIM_CAPACITY_MIB=4000, GPUPOOL_LIMIT=f"{size}M")
            self.assertEqual(limited["why"], small["why"])
            added = limited["remedy"].removeprefix(small["remedy"])
            self.assertRegex(added, r"^ The card itself has room beyond GPUPOOL_LIMIT[^.\d]*.$")
        too_small = self.assert_cause("need", "need", GPUPOOL_LIMIT="900M")
        self.assertNotIn("GPUPOOL_LIMIT", too_small["remedy"])

    def test_fragmentation(self):
        verdict = self.assert_cause("fragments", "fragmentation", "expandable_segments:True.")
        self.assert_has(verdict, tensor_bytes=20 * MIB, framework_cached_bytes=580 * MIB)
        self.assertNotIn("may still fail", verdict["remedy"])
        self.assert_succeeds("fragments", **EXPANDABLE)

    def test_fragmentation_that_makes_another_library_fail(self):
        self.assert_cause("fragments cupy", "fragmentation", "give that memory to other libraries")
        self.assert_succeeds("fragments cupy", **EXPANDABLE)
        self.assert_cause("fragments cupy", "need", GPUPOOL_LIMIT="630M")

    def test_fragmentation_that_only_just_explains_it_or_does_not(self):
        limited = self.assert_cause("fragments", "fragmentation", GPUPOOL_LIMIT="660M")
        self.assertIn("only 20 MiB to spare, so a later one may still fail", limited["remedy"])
        self.assert_succeeds("fragments", GPUPOOL_LIMIT="660M", **EXPANDABLE)
        self.assert_cause("fragments", "need", GPUPOOL_LIMIT="630M")
        self.assert_cause("fragments", "need", GPUPOOL_LIMIT="630M", **EXPANDABLE)

    def test_what_graphs_keep_is_neither_fragmentation_nor_a_cache_to_empty(self):
        for words in ("graph", "graph cupy"):
            self.assert_cause(words, "need", "fewer graphs")
            self.assertIn("of which 600 MiB is kept for CUDA graphs", self.printed)
        self.assert_succeeds("graph eager")

    def test_pytorchs_cache(self):
        for allocator in (NO_RECLAIM, NO_RECLAIM | EXPANDABLE):
            verdict = self.assert_cause("then_cupy", "other_cache", "empty_cache()", **allocator)
            self.assert_has(verdict, library="CuPy", framework_cached_bytes=600 * MIB)
            self.assert_succeeds("then_cupy emptied", **allocator)
        self.assertEqual(self.assert_cause("full_then_cupy", "need")["framework_cached_bytes"], 0)

    def test_cupys_cache(self):
        verdict = self.assert_cause("after_cupy", "other_cache", "free_all_blocks()")
        self.assertEqual(
            [(row["name"], row["bytes"], row["basis"]) for row in verdict["libraries"]],
            [("CuPy", 600 * MIB, "reserved"), ("libcublas.so.13", 32 * MIB, None)],
        )
        self.assertIn("reserved by CuPy (600 MiB), libcublas.so.13 (32 MiB)", self.printed)
        self.assert_succeeds("after_cupy freed")
        self.assertNotIn("graph", verdict["remedy"])
        self.assert_cause("after_cupy captured", "other_cache", "First destroy any CUDA graph")

    def test_jaxs_preallocation(self):
        self.assert_cause("after_jax", "preallocation", "XLA_PYTHON_CLIENT_PREALLOCATE=false")
        self.assert_succeeds("after_jax", XLA_PYTHON_CLIENT_PREALLOCATE="false")
        self.assert_cause("after_jax needed", "unknown", XLA_PYTHON_CLIENT_PREALLOCATE="false")

    def test_jaxs_arrays_are_not_reserved_under_its_platform_allocator(self):
        verdict = self.verdict("after_jax", XLA_PYTHON_CLIENT_ALLOCATOR="platform")
        self.assert_has(verdict["libraries"][0], name="JAX", basis=None)

    def test_a_refused_graph_launch_is_not_blamed_on_the_last_allocation(self):
        verdict = self.verdict("graph_that_allocates", GPUPOOL_LIMIT="700M", **NO_RECLAIM)
        self.assertRegex(verdict["line"], "^driver.py")
        self.assertNotEqual(verdict["library"], "CuPy")

    def test_the_library_and_the_report_give_one_remedy_after_an_export(self):
        calls = [f"+{600 * MIB}", "-0", f"+{5 * MIB}", "x1", f"+{700 * MIB}", "!"]
        settings = {
            "GPUPOOL_MAX_STRANDED": "90%",
            "GPUPOOL_MAX_CACHED": "100%",
            "GPUPOOL_HEADROOM": 0,
        }
        log = self.folder / "log"
        done = run(
            PROGRAMS / "steps", *calls, status=1, SIM_CAPACITY_MIB=1000, GPUPOOL_LOG=log, **settings
        )
        self.assertIn(f"To do: {self.report(log)['verdict']['remedy']}", done.stderr)

    def test_pytorchs_own_cap(self):
        self.assert_cause("capped", "memory_fraction", "set_per_process_memory_fraction")
        self.assertIn("refused by PyTorch itself", self.printed)
        self.assert_succeeds("capped raised")

    def test_other_processes(self):
        machine = {"SIM_MACHINE_FILE": self.folder / "machine", "SIM_CAPACITY_MIB": 1000}
        variables = environment((), True, machine | {"PYTHONDONTWRITEBYTECODE": 1})
        variables |= {"LD_PRELOAD": SANITIZER, **UNJUDGED} if SANITIZER else {}
        with subprocess.Popen(
            [self.python, "-c", HOLD_HALF_THE_CARD],
            cwd=ROOT,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as neighbour:
            neighbour.stdout.readline()
            verdict = self.assert_cause("modest", "other_processes", "nvidia-smi", **machine)
            self.assert_has(verdict, others_bytes=604 * MIB, free_bytes=396 * MIB)
            self.assert_cause("modest", "need", GPUPOOL_LIMIT="400M", **machine)
        self.assert_succeeds("modest", **machine)

    def test_a_neighbour_is_named_with_its_idle_cache(self):
        machine = {"SIM_MACHINE_FILE": self.folder / "machine"}
        for variables, status in (({}, 1), ({"GPUPOOL_RECLAIM": "shared"}, 0)):
            neighbour = self.start_job(
                ["idles_on_its_cache", 0.5 if status else 3.5], **machine, **variables
            )
            if status:
                verdict = self.assert_cause("modest", "other_processes", "=shared", **machine)
                named = f"Process {neighbour.pid} has 700 MiB, of which 600 MiB is idle"
                self.assertIn(named, verdict["why"])
            else:
                self.assert_succeeds("modest", **machine)
            neighbour.communicate()

    def test_tensors_that_an_engine_has_put_to_sleep_are_not_on_the_card(self):
        verdict = self.assert_cause("asleep", "need")
        self.assert_has(verdict, tensor_bytes=600 * MIB, framework_cached_bytes=0)
        self.assertEqual([line["bytes"] for line in verdict["lines"]], [600 * MIB])

    def test_a_context_is_not_another_process(self):
        self.assert_cause("modest", "need", SIM_CAPACITY_MIB=560, SIM_CONTEXT_MIB=80)


class Leaks(WithJobs):
    def assert_leak(self, words, comment, **variables):
        verdict = self.verdict(words, **variables)
        self.assertEqual(verdict["cause"], "leak", self.printed)
        self.assertIn(line_of(comment), verdict["why"])
        (growing,) = [line for line in verdict["lines"] if line["growth_bytes"]]
        self.assertIn(line_of(comment), growing["name"])
        return growing

    def test_a_list_of_results(self):
        for allocator in ({}, EXPANDABLE, ASYNC, UNCACHED):
            with self.subTest(allocator):
                line = self.assert_leak("leak", "the leak", **allocator)
                self.assertEqual(line["growth_bytes"], line["steps"] * 20 * MIB)
        self.assertEqual(printed_by_gpupool(self.job("leak dropped")), [])

    def test_it_is_shown_though_five_lines_hold_more(self):
        self.assert_leak("leak_behind_five_lines", "the small leak")

    def test_one_tensor_that_grows(self):
        self.assert_leak("concatenation", "gathers")

    def test_behind_one_line_of_the_users(self):
        self.assert_leak("trainer", "trains")

    def test_without_lines_no_cause_is_named_that_could_be_one(self):
        unknown = {
            "preload": (LIBRARY, BUILD / "tests/stacks/libother-python.so"),
            "OTHER_PYTHON": "3.99.0",
        }
        for words in ("leak", "fragments", "need"):
            verdict = self.verdict(words, **unknown)
            self.assert_has(verdict, cause="unknown", lines=[])
            self.assertIn("cannot tell a leak from", verdict["why"])

    def test_what_is_no_leak(self):
        chancy = (f"varying_batches {seed}" for seed in range(4))
        steady = ("deep_model", "constructor", "generation", "full_buffer", "buffer_of_each_epoch")
        for words in (*steady, *chancy):
            with self.subTest(words):
                self.assertEqual(self.verdict(words)["cause"], "need")
                self.assertNotIn("grew", self.printed)

    def test_one_that_has_not_yet_failed_is_in_the_advice(self):
        (piece,) = self.logged("slow_leak")["advice"]
        self.assertEqual(piece["topic"], "growth")
        self.assertIn(line_of("trains briefly"), piece["text"])
        (piece,) = self.logged("slow_leak dropped")["advice"]
        self.assertEqual(piece["topic"], "nothing_to_gain")


class WhenItIsPrinted(WithJobs):
    def verdicts(self, words, status=0, **variables):
        lines = printed_by_gpupool(self.job(words, status, **variables))
        return [line for line in lines if "out of memory on" in line], lines

    def test_not_for_a_flush_that_makes_room(self):
        for variables in ({}, {"GPUPOOL_LIMIT": "800M"}, {"GPUPOOL_STATS": "on"}):
            self.assertEqual(self.verdicts("flushes", **variables)[0], [])

    def test_two_lines_once_for_a_job_that_skips_batches(self):
        cause, remedy = self.verdicts("skips_batches", **EXPANDABLE)[1]
        self.assertRegex(cause, "^the program caught an out-of-memory on device 0 .* Cause: ")
        self.assertRegex(remedy, "^  To do: ")
        lines = self.verdicts("skips_batches", GPUPOOL_STATS="on", **EXPANDABLE)[1]
        self.assertIn("; 50 out-of-memory errors", "".join(lines))

    def test_whole_for_the_error_that_ends_it_and_after_its_traceback(self):
        done = self.job("skips_batches then_fails", 1)
        before, _, after = done.stderr.partition("OutOfMemoryError")
        self.assertEqual(before.count("the program caught"), 1)
        self.assertRegex(after, "(?s)gpupool: out of memory on.*640 MiB  PyTorch's tensors")
        self.assertEqual(after.count("Cause: "), 1)

    def test_not_in_the_middle_of_a_traceback(self):
        for words in ("", "abruptly"):
            told = self.job(f"prints_its_traceback_slowly {words}", 1).stderr
            self.assertRegex(told, "^the start of a traceback, and its end\ngpupool: out of memory")

    def test_two_lines_for_another_frameworks_error_that_is_caught(self):
        cause, _ = self.verdicts("catches_cupys")[1]
        self.assertRegex(cause, "^the program caught.*the request of 1.95 GiB")

    def test_nothing_for_an_error_that_pytorch_catches_itself(self):
        self.assertEqual(self.verdicts("tries_a_plan")[1], [])
        self.assertEqual(self.verdicts("tries_a_plan last")[1], [])

    def test_two_lines_for_each_cause_on_any_thread_while_the_job_goes_on(self):
        job = self.start_job(["serves"])
        causes = [job.stderr.readline() for _ in range(4)][::2]
        self.assertRegex(causes[0], "caught.*Cause: the request")
        self.assertRegex(causes[1], "caught.*Cause: real need")
        self.assertEqual(job.communicate()[1], "")

    def test_whole_for_each_error_that_reaches_a_console_while_it_waits(self):
        job = self.start_job(["console"])
        titles = (line for line in job.stderr if line.startswith("gpupool: out of memory"))
        self.assertTrue(next(titles) and next(titles))
        self.assertNotIn("caught", job.communicate()[1])

    def test_whole_where_a_worker_catches_it_and_ends_abruptly(self):
        verdicts, lines = self.verdicts("ends_abruptly", 1)
        self.assertEqual((len(verdicts), "".join(lines).count("Cause: ")), (1, 1))

    def test_the_inspector_starts_no_collection(self):
        self.assertIn("caught", self.job("watches_the_collector").stderr)

    def test_a_program_can_ask_for_the_last_one(self):
        for stats in ("auto", "off"):
            self.job("asks_for_the_verdict", GPUPOOL_STATS=stats)

    def test_never_with_stats_off(self):
        for words in ("need", "then_cupy"):
            self.assertEqual(self.verdicts(words, 1, GPUPOOL_STATS="off", **NO_RECLAIM)[1], [])
        self.assertEqual(self.logged("need", 1, GPUPOOL_STATS="off")["verdict"]["cause"], "need")

    def test_the_fullest_is_twenty_lines(self):
        self.assertEqual(len(self.verdicts("everything", 1, RANK=3)[1]), 20)
