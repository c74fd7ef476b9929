"""Finding CUPTI, doing without it, and giving it up."""

import shutil
import sys

from tests.log.checks import RECORDER, Logging, named
from tests.support import BUILD, LIBRARY, PROGRAMS, SIM, UNJUDGED, run, temporary_folder

STEPS = PROGRAMS / "steps"

PRINT_CUPTI_IN_USE = """
import ctypes, sys
[ctypes.CDLL(path) for path in sys.argv[1:]]
ctypes.CDLL("libcudart-sim.so").cudaFree(None)
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libcupti" in line})
"""


def states(events):
    return [event["state"] for event in named(events, "cupti") if "state" in event]


class WithoutCupti(Logging):
    def assert_goes_on(self, state, remark, **variables):
        events = self.logged(STEPS, "+1", "-0", "@1", "+1", **variables)
        self.assertRegex(" ".join(states(events)), f"^({state})$")
        self.assertEqual([event.get("api") for event in named(events, "alloc", "free")], [None] * 3)
        self.assertRegex("\n".join(self.remarks()), rf"\A{remark}\Z")

    def test_switched_off(self):
        self.assert_goes_on("off", "", GPUPOOL_CUPTI="off")

    def test_taken(self):
        self.assert_goes_on("taken", "gpupool: another profiler has CUPTI; .*", SIM_CUPTI_ERROR=39)

    def test_failing(self):
        self.assert_goes_on("failed", r".* did not start \(error 15\); .*", SIM_CUPTI_ERROR=15)

    def test_too_new_for_the_driver(self):
        # A real one for CUDA 12, if this machine has it, does not start on a simulated driver.
        self.assert_goes_on("absent|failed", ".*(no CUPTI was|did not start).*", SIM_VERSION=12050)

    def test_too_new_and_loaded_by_the_program(self):
        preload = (LIBRARY, shutil.copy(SIM / "libcupti.so.13", self.folder / "libcupti-1a2b.so"))
        self.assert_goes_on("absent", ".*no CUPTI was .*", preload=preload, SIM_VERSION=12050)

    def test_a_batch_has_its_count_where_cupti_gives_one(self):
        for version, batch, count in ((26, 3, 3), (26, 1, None), (25, 3, None)):
            variables = {"SIM_CUPTI_VERSION": version, "SIM_CUPTI_BATCH": batch}
            copies = named(self.logged(RECORDER, "copies", **variables), "copy")
            self.assertEqual({copy.get("count") for copy in copies}, {count})

    def test_dropped_records_are_counted(self):
        events = self.logged(RECORDER, "many_copies")
        dropped = sum(event.get("dropped", 0) for event in named(events, "cupti"))
        self.assertGreater(dropped, 0)
        self.assertEqual(len(named(events, "copy")) + dropped, 1000)


class Places(Logging):
    def place(self, path, original="libcupti.so.13"):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(SIM / original, self.folder / path)

    def cupti_in_use(self, *loaded, **variables):
        command = (sys.executable, "-c", PRINT_CUPTI_IN_USE, *loaded)
        return run(*command, **UNJUDGED, **variables).stdout.strip()

    def test_it_is_loaded_only_for_a_log(self):
        self.assertEqual(self.cupti_in_use(), "")
        self.assertEqual(self.cupti_in_use(GPUPOOL_LOG=self.path, GPUPOOL_CUPTI="off"), "")

    def test_the_order_of_preference(self):
        site = "lib/python3.12/site-packages"
        loaded, variables = [], {"GPUPOOL_LOG": self.path}
        self.assertEqual(self.cupti_in_use(**variables), str(SIM / "libcupti.so.13"))
        for variable, root, path in (
            ("CUDA_PATH", "path", "lib64/libcupti.so.13"),
            ("CUDA_HOME", "home", "extras/CUPTI/lib64/libcupti.so.13"),
            ("CONDA_PREFIX", "conda", "lib/libcupti.so.13"),
            ("CONDA_PREFIX", "conda", f"{site}/nvidia/cu13/lib/libcupti.so.13"),
            ("VIRTUAL_ENV", "venv", f"{site}/nvidia/cuda_cupti/lib/libcupti.so.12"),
        ):
            variables[variable] = self.folder / root
            expected = self.place(f"{root}/{path}")
            self.assertEqual(self.cupti_in_use(**variables), str(expected))

        loaded.append(
            self.place(f"used/{site}/framework/module.so", "../preload/programs/libplugin.so")
        )
        expected = self.place(f"used/{site}/nvidia/cu13/lib/libcupti.so.13")
        self.assertEqual(self.cupti_in_use(*loaded, **variables), str(expected))
        loaded.append(self.place("own/libcupti-1a2b.so"))
        self.assertEqual(self.cupti_in_use(*loaded, **variables), str(loaded[-1]))


class OwnProfiler(Logging):
    def profile(self, plugin, function, name=None, **variables):
        plugin = BUILD / f"tests/log/lib{plugin}-profiler.so"
        if name:
            plugin = shutil.copy(plugin, temporary_folder(self.addCleanup) / name)
        command = (PROGRAMS / "run-plugin", plugin, function)
        self.assertEqual(run(*command, **variables).stdout, "2 calls, 1 copies\n")
        events = self.logged(*command, **variables)
        self.assertEqual(self.done.stdout, "2 calls, 1 copies\n")
        self.assertEqual(len(self.remarks()), 1)
        return events

    def test_it_gets_the_slot_and_the_pools_events_go_on(self):
        for plugin in ("linked", "seeking"):
            events = self.profile(plugin, "profile_halfway")
            self.assertEqual(states(events), ["on", "handed_over"])
            self.assertEqual(
                [(e["event"], e["size"], e.get("api")) for e in named(events, "alloc", "copy")],
                [("alloc", 1, "cudaMalloc"), ("copy", 1, None), ("alloc", 2, None)],
            )

    def test_one_with_its_own_copy_of_cupti_works(self):
        copy = shutil.copy(SIM / "libcupti.so.13", temporary_folder(self.addCleanup))
        for name, expected in ((None, ["on", "handed_over"]), ("libproton.so", ["taken"])):
            events = self.profile("seeking", "profile_halfway", name, PROFILER_CUPTI=copy)
            self.assertEqual(states(events), expected)

    def test_one_that_asks_for_several_subscribers_works(self):
        events = self.profile("seeking", "profile_halfway", PROFILER_SHARES=1)
        self.assertEqual(states(events), ["on", "handed_over"])

    def test_one_that_needs_more_than_our_copy_has_is_told_the_way_out(self):
        copy = shutil.copy(SIM / "libcupti.so.13", temporary_folder(self.addCleanup))
        newer = {"PROFILER_CUPTI": copy, "PROFILER_SHARES": 1, "SIM_CUPTI_CANNOT_SHARE": 1}
        plugin = BUILD / "tests/log/libseeking-profiler.so"
        self.logged(PROGRAMS / "run-plugin", plugin, "profile_halfway", status=1, **newer)
        self.assertRegex(self.done.stderr, "profiler cannot start.*GPUPOOL_CUPTI=off")

    def test_one_that_came_first_keeps_it(self):
        for plugin in ("linked", "seeking"):
            self.assertEqual(states(self.profile(plugin, "profile_from_the_start")), ["taken"])

    def test_a_call_that_is_under_way_does_not_lend_its_name_to_later_ones(self):
        events = self.logged(RECORDER, "a_handover_during_a_call")
        self.assertEqual([event.get("api") for event in named(events, "alloc")], [None, None])

    def test_a_probe_does_not_find_cupti_where_there_is_none(self):
        probe = "import ctypes; print(hasattr(ctypes.CDLL(None), 'cuptiSubscribe'))"
        done = run(sys.executable, "-c", probe, **UNJUDGED)
        self.assertEqual(done.stdout, "False\n")
