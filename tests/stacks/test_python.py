"""Python's frames, held against its own account of them, in each interpreter that is here."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

from tests.stacks.frames import STACKS, WithStacks, logged_frames
from tests.support import (
    LIBRARY,
    NOT_APPLICABLE,
    SANITIZER,
    UNJUDGED,
    in_each_python,
    not_applicable,
    run,
)

SCRIPT = Path(__file__).with_name("script.py")
EXTENSION = STACKS / "libextension.so"


class ThisPython(WithStacks):
    python = sys.executable

    def assert_agrees(self, case, *launcher):
        events = self.logged(
            *(launcher or (self.python, SCRIPT, EXTENSION, case)), timeout=60, **UNJUDGED
        )
        logged = logged_frames(events, "python")
        told = [json.loads(line) for line in self.done.stdout.splitlines() if line[0] == "["]
        self.assertGreater(len(told), 0)
        for size, frames in told:
            found = [[f["file"], f["function"], f.get("line", 0)] for f in logged[size]]
            self.assertEqual(found, frames[:256])
        self.assertEqual(self.remarks(), [])
        return events

    def test_each_form_of_call(self):
        self.assert_agrees("forms")

    def test_code_that_takes_the_place_of_other_code(self):
        self.assert_agrees("generated")

    def test_any_name(self):
        self.assert_agrees("names")

    def test_under_a_tracer(self):
        self.assert_agrees("traced")

    def test_a_deep_stack_keeps_its_inner_frames(self):
        self.assert_agrees("deep")

    def test_each_thread_has_its_own(self):
        self.assert_agrees("threads")

    def test_the_gil_is_not_waited_for(self):
        self.assert_agrees("while_another_has_the_gil")

    @not_applicable(not hasattr(ctypes.CDLL(None), "_dl_find_object"), "glibc is older than 2.35")
    def test_the_loaders_lock_is_not_waited_for(self):
        self.assert_agrees("while_another_has_the_loaders_lock")

    def test_native_frames_end_at_the_interpreter(self):
        (frames,) = logged_frames(self.assert_agrees("with_the_gil"), "native").values()
        files = [Path(frame["path"]).name for frame in frames]
        self.assertEqual(files[0], EXTENSION.name)
        self.assertRegex(files[-1], "^_ctypes|^libffi")

    def test_a_daemon_threads_frames_are_left_alone_once_they_may_be_freed(self):
        for case in ("a_daemon_after_the_last_call", "a_daemon_after_a_subinterpreter"):
            events = self.logged(self.python, SCRIPT, EXTENSION, case, **UNJUDGED)
            before, after = logged_frames(events, "python").values()
            self.assertEqual((before[0]["function"], after), ("leaf", []), case)

    @not_applicable(SANITIZER, "a sanitizer's own exit races with threads that run on")
    def test_daemon_threads_may_allocate_while_the_interpreter_ends(self):
        for _ in range(15):
            logged = {"GPUPOOL_LOG": "/dev/null", "GPUPOOL_STACKS": "on"}
            done = run(self.python, SCRIPT, EXTENSION, "daemons_at_exit", **logged)
            self.assertEqual(done.stderr, "")

    def test_an_interpreter_that_is_loaded_late(self):
        ask = "import sys, sysconfig as s; print(sys.base_prefix, s.get_config_var('LDVERSION'))"
        home, version = subprocess.check_output([self.python, "-c", ask], text=True).split()
        libraries = list(Path(home).glob(f"lib*/**/libpython{version}.so.1*"))
        if not libraries:
            self.skipTest(NOT_APPLICABLE + "this Python has no shared library")
        script = (
            f"import sys; sys.argv = ['', {str(EXTENSION)!r}, 'with_the_gil']\n"
            f"exec(open({str(SCRIPT)!r}).read())"
        )
        self.assert_agrees(
            "", "env", f"PYTHONHOME={home}", STACKS / "callers", "", libraries[0], script
        )


globals().update(in_each_python(ThisPython))


class UnknownPython(WithStacks):
    def test_it_gets_native_frames_and_one_line(self):
        for version in (
            "3.9.18",
            "3.16.0",
            "4.0.0",
            "3.14.0b1",
            "3.12.1",
        ):  # the last lacks the rest
            preload = (LIBRARY, STACKS / "libother-python.so")
            self.logged(
                STACKS / "callers", "lines", preload=preload, OTHER_PYTHON=f"{version} (main)"
            )
            (remark,) = self.remarks()
            self.assertIn(f"native frames only: this Python ({version})", remark)
            self.assertEqual(self.named_frames()[1][1][1], "lines")

    def test_threads_that_start_together_ask_for_its_version_in_turn(self):
        preload = (LIBRARY, STACKS / "libother-python.so")
        self.logged(STACKS / "callers", "paths", preload=preload, OTHER_PYTHON="3.9.18")
        self.assertEqual(len(self.remarks()), 1)

    def test_the_walk_ends_at_it_all_the_same(self):
        preload = (LIBRARY, STACKS / "libother-python.so")
        self.logged(STACKS / "callers", "greenlet", preload=preload, OTHER_PYTHON="3.9.18")
        self.assertEqual([frame[1] for frame in self.named_frames()[1]], ["allocate", "lines"])

    def test_nothing_is_said_without_stacks(self):
        preload = (LIBRARY, STACKS / "libother-python.so")
        self.logged(
            STACKS / "callers", "lines", preload=preload, OTHER_PYTHON="2.7", GPUPOOL_STACKS="off"
        )
        self.assertEqual(self.remarks(), [])
