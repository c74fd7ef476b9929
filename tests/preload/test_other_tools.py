"""Beside limiters and sanitizers, and in processes that start or end in unusual ways."""

import subprocess
import sys
import unittest

from tests.checks import UcxChecks
from tests.log.checks import Logging, named
from tests.support import (
    COMMAND,
    LIBRARY,
    PROGRAMS,
    SANITIZER,
    not_applicable,
    run,
    summary_counts,
    temporary_folder,
)

SEEKER = PROGRAMS / "seeker"
LIMITER = PROGRAMS / "liblazy.so"


@not_applicable(SANITIZER, "a sanitizer's own look-ups would meet the limiter")
class Limiter(unittest.TestCase):
    def assert_both_work(self, done):
        self.assertEqual(done.stdout, "limiter cuMemAlloc\n")
        self.assertEqual(summary_counts(done.stderr), [(3, 66.6)])

    def test_behind_us_it_sees_our_segments(self):
        self.assert_both_work(run(SEEKER, preload=(LIBRARY, LIMITER), GPUPOOL_STATS="on"))

    def test_ahead_of_us_it_works_and_the_user_is_told(self):
        done = run(SEEKER, preload=(LIMITER, LIBRARY))
        self.assertEqual(done.stdout, "limiter cuMemAlloc\n" * 3)
        self.assertRegex(done.stderr, r"\A.* are off: .*liblazy.so hides CUDA calls.*\n\Z")
        self.assertEqual(run("true", preload=(LIMITER, LIBRARY)).stderr, "")

    def test_the_command_picks_the_order_that_works(self):
        for preload in ((LIMITER,), (LIMITER, LIBRARY), (PROGRAMS / "libfirst.so", LIMITER)):
            self.assert_both_work(run(COMMAND, "run", "--stats", "--", SEEKER, preload=preload))


class UnseenCalls(unittest.TestCase):
    def test_a_limit_that_had_no_effect_is_reported(self):
        done = run(SEEKER, "unseen", GPUPOOL_LIMIT="1M")
        self.assertRegex(done.stderr, r"\Agpupool: GPUPOOL_LIMIT had no effect: .*\n\Z")

    def test_nothing_is_said_otherwise(self):
        only_loaded = (sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')")
        for command, variables in (
            ((SEEKER, "unseen"), {"GPUPOOL_LIMIT": "none"}),
            ((SEEKER, "unseen"), {"GPUPOOL_LIMIT": "1M", "GPUPOOL_MODE": "off"}),
            ((SEEKER,), {"GPUPOOL_LIMIT": "1G"}),
            (only_loaded, {"GPUPOOL_LIMIT": "1G", "ASAN_OPTIONS": "detect_leaks=0"}),
        ):
            self.assertEqual(run(*command, **variables).stderr, "")


@not_applicable(SANITIZER, "the program brings its own")
class AddressSanitizer(unittest.TestCase):
    def test_its_programs_start_and_are_still_checked(self):
        program = temporary_folder(self.addCleanup) / "overrun"
        source = "void *malloc(unsigned long); int main(int n) { return ((char *)malloc(2))[n]; }"
        compile = ["cc", "-w", "-fsanitize=address", "-xc", "-", "-o", program]
        subprocess.run(compile, input=source, text=True, check=True)
        start = (COMMAND, "run", "--", program)
        options = {"preload": (), "status": None, "LSAN_OPTIONS": "detect_leaks=0"}
        self.assertEqual(run(*start, **options).stderr, "")
        self.assertIn("heap-buffer-overflow", run(*start, "further", **options).stderr)


class UnusualProcesses(Logging):
    def test_a_log_is_whole_however_its_process_exits(self):
        for way in ("_exit", "_Exit", "quick_exit", "exec"):
            events = self.logged(SEEKER, way, status=3)
            self.assertEqual(len(named(events, "alloc", "free")), 6, way)
            ends = [event["status"] for event in named(events, "end")]
            self.assertEqual(ends, [3] if way.startswith("_") else [])

    @not_applicable(SANITIZER, "a sanitizer needs to hear of each new process")
    def test_the_child_of_a_raw_clone_leaves_its_parents_files_alone(self):
        events = self.logged(SEEKER, "clone", GPUPOOL_STATS="on", timeout=20)
        self.assertEqual((self.done.stdout, len(named(events, "end"))), ("1\n", 1))
        self.assertEqual(len(summary_counts(self.done.stderr)), 1)

    def test_a_shared_file_that_was_removed_is_made_again(self):
        self.assertEqual(run(SEEKER, "removed", timeout=20).stdout, "1\n")

    @not_applicable(SANITIZER, "its frames are larger")
    def test_the_smallest_stack_is_enough(self):
        for variables in ({}, {"GPUPOOL_STACKS": "on", "GPUPOOL_TYPO": "1"}):
            self.assertEqual(len(named(self.logged(SEEKER, "small", **variables), "alloc")), 3)


class Ucx(UcxChecks, unittest.TestCase):
    simulated = True
