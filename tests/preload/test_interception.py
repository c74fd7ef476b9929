"""Every way to the driver leads through the pool, and every other look-up is left alone."""

import re
import subprocess
import unittest

from tests.checks import check_resolvers, look_up
from tests.support import (
    LIBRARY,
    MIB,
    PROGRAMS,
    SANITIZER,
    SIM,
    not_applicable,
    older_driver,
    run,
    summary_counts,
)

THREE_PAIRS = [f"+{4 * MIB}", "-0", f"+{4 * MIB}", "-1", f"+{4 * MIB}", "-2"]
FIRST = PROGRAMS / "libfirst.so"
SECOND = PROGRAMS / "libsecond.so"
PLUGIN = PROGRAMS / "libplugin.so"


def exported_symbols():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", LIBRARY], text=True)
    return [line.split()[-1] for line in listing.splitlines()]


class Programs(unittest.TestCase):
    def test_each_kind_of_program_is_pooled(self):
        for command in (
            [PROGRAMS / "steps", *THREE_PAIRS],
            [PROGRAMS / "steps-static", *THREE_PAIRS],
            [PROGRAMS / "driver-user"],
            [PROGRAMS / "run-plugin", PLUGIN, "use_the_driver"],
        ):
            with self.subTest(command[0].name):
                done = run(*command, GPUPOOL_STATS="on", SIM_TRACE=1)
                self.assertEqual(summary_counts(done.stderr), [(3, 66.6)])
                self.assertEqual(done.stdout.count("driver cuMemAlloc"), 1)

    @not_applicable(SANITIZER, "a sanitizer refuses RTLD_DEEPBIND")
    def test_so_is_code_that_is_loaded_with_deep_binding(self):
        for plugin, function in (
            (PLUGIN, "use_the_driver"),
            (PROGRAMS / "libruntime-shared.so", "use_the_runtime"),
            (PROGRAMS / "libruntime-static.so", "use_the_runtime"),
        ):
            for flags in ("deep", "deep-lazy"):
                with self.subTest((plugin.name, flags)):
                    done = run(PROGRAMS / "run-plugin", plugin, function, flags, GPUPOOL_STATS="on")
                    self.assertEqual(summary_counts(done.stderr), [(3, 66.6)])
        run(PROGRAMS / "run-plugin", PLUGIN, "find_own_symbol", "deep")
        run(PROGRAMS / "run-plugin", "libnone.so", "none", "deep", status=2)

    @not_applicable(SANITIZER, "its own dlopen becomes the caller")
    def test_a_library_is_still_found_by_its_callers_run_path(self):
        run(PROGRAMS / "run-plugin", PLUGIN.name, "find_own_symbol")

    def test_off_steps_aside(self):
        for command in ([PROGRAMS / "steps", *THREE_PAIRS], [PROGRAMS / "driver-user"]):
            done = run(*command, GPUPOOL_MODE="off", GPUPOOL_STATS="on", SIM_TRACE=1)
            self.assertEqual(done.stdout.count("driver cuMemAlloc"), 3)
            self.assertEqual(done.stderr, "")

    def test_a_driver_before_cuda_12_is_left_alone(self):
        done = run(PROGRAMS / "steps", *THREE_PAIRS, SIM_TRACE=1, **older_driver("11.8"))
        self.assertEqual(done.stdout.count("driver cuMemAlloc"), 3)
        self.assertRegex(done.stderr, r"\Agpupool: pooling is off: .* CUDA 12.0 or later\n\Z")


class Resolvers(unittest.TestCase):
    def test_each_version_and_flag_gives_the_right_variant(self):
        for version in (3020, 4000, 7000, 10000, 10010, 11000, 11030, 12000, 12030, 13030, 14000):
            with self.subTest(version):
                check_resolvers(self, version, SIM_VERSION=14000)

    def test_a_version_above_the_drivers_is_its_error(self):
        rows = look_up("procedures", 13010, "cuMemAlloc")
        self.assertEqual({row[1][:8] for row in rows}, {"result=1"})

    def test_an_unknown_variant_is_passed_through_and_stops_pooling(self):
        done = run(PROGRAMS / "lookups", "procedures", 99000, "cuMemFree", SIM_VERSION=99000)
        self.assertEqual(done.stdout.count("cuMemFree_v3 libcuda.so.1"), 6)
        self.assertRegex(done.stderr, r"\Agpupool: pooling is off: .* cuMemFree from a newer.*\n\Z")


class Dlsym(unittest.TestCase):
    OTHERS = (
        "cudnnCreate",
        "curl_easy_init",
        "cuserid",
        "cuMemAlloc_v",
        "cuDeviceGetCount",
        "cu",
        "getsid",
        "cuptiSubscribe",
        "cuptiGetVersion",
    )

    def test_each_export_is_also_given_for_the_drivers_handle(self):
        hooks = [symbol for symbol in exported_symbols() if re.match("cu[A-Z]", symbol)]
        self.assertIn("cuMemAlloc_v2", hooks)
        expected = [[symbol, "error=0", symbol, LIBRARY.name] for symbol in hooks]
        self.assertEqual(look_up("driver", *hooks), expected)

    def test_other_names_resolve_as_without_us(self):
        for scope in ("default", "self", "driver"):
            rows = look_up(scope, *self.OTHERS)
            self.assertEqual(rows, look_up(scope, *self.OTHERS, preload=()))
            self.assertEqual(rows[0], ["cudnnCreate", "error=1", "-", "-"])

    def test_a_hook_with_no_driver_behind_it_is_not_found(self):
        missing = [["cuGreenCtxDestroy", "error=1", "-", "-"]]
        self.assertEqual(look_up("default", "cuGreenCtxDestroy"), missing)
        self.assertEqual(look_up("self", "cuGreenCtxDestroy"), missing)
        old_driver = (LIBRARY, SIM / "older/cuda-11.8/libcuda.so.1")
        self.assertEqual(look_up("default", "cuGreenCtxDestroy", preload=old_driver), missing)

    def test_default_scope_finds_the_hook_of_a_loaded_driver(self):
        rows = look_up("default", "cuMemFree_v2", preload=(LIBRARY, SIM / "libcuda.so.1"))
        self.assertEqual(rows, [["cuMemFree_v2", "error=0", "cuMemFree_v2", LIBRARY.name]])

    def test_default_scope_is_the_callers(self):
        run(PROGRAMS / "run-plugin", PLUGIN, "find_own_symbol")


class OtherInterposers(unittest.TestCase):
    def test_next_is_after_the_caller_wherever_we_stand(self):
        for order in ((LIBRARY, FIRST, SECOND), (FIRST, LIBRARY, SECOND), (FIRST, SECOND, LIBRARY)):
            done = run(PROGRAMS / "lookups", "getppid", preload=order)
            self.assertEqual(done.stdout, "first getppid\nsecond getppid\n")

    def test_one_before_us_sees_calls_and_one_after_us_sees_segments(self):
        done = run(PROGRAMS / "driver-user", preload=(FIRST, LIBRARY, SECOND))
        self.assertEqual(done.stdout.count("first cuMemAlloc"), 3)
        self.assertEqual(done.stdout.count("second cuMemAlloc"), 1)

    def test_one_after_us_is_not_sent_back_to_us(self):
        for way in ("handle", "resolver"):
            done = run(PROGRAMS / "driver-user", preload=(LIBRARY, SECOND), INTERPOSER_FINDS_BY=way)
            self.assertEqual(done.stdout, "second cuMemAlloc\n")

    @not_applicable(SANITIZER, "its own dlopen comes first")
    def test_a_later_dlopen_that_gives_itself_out_as_the_driver(self):
        names = ("cuDeviceGetCount", "cuMemAlloc_v2")
        rows = look_up("driver", *names, preload=(LIBRARY, PROGRAMS / "libdlopen.so"))
        self.assertEqual([row[-1] for row in rows], ["libcuda.so.1", "libgpupool.so"])

    def test_a_later_dlsym_is_still_asked(self):
        rows = look_up("default", "?", preload=(LIBRARY, PROGRAMS / "libdlsym.so"))
        self.assertIn("getppid", rows[0][2])
