"""Native frames, from the library through to their names."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.cli.logs import gpupool
from tests.log.checks import RECORDER, named
from tests.stacks.frames import STACKS, WithStacks, logged_frames
from tests.support import MIB, PROGRAMS, SANITIZER, not_applicable, run

CALLERS = STACKS / "callers"


class Native(WithStacks):
    def told(self):
        rows = [line.split() for line in self.done.stdout.splitlines()]
        self.assertGreater(len(rows), 0)
        return [(int(size), what, int(line)) for size, what, line in rows]

    def report(self):
        return json.loads(gpupool("report", "--json", self.path).stdout)

    def lines_at_exit(self):
        return [
            row["name"]
            for row in self.report()["processes"][0]["devices"][0]["holders"][-1]["lines"]
        ]

    def test_functions_and_lines_through_inlining_and_mangling(self):
        self.logged(CALLERS, "lines")
        frames = self.named_frames()
        for size, what, line in self.told():
            function = {"grow": "model::Layer<float>::grow"}.get(what, what)
            inlined, caller, *outer = frames[size]
            self.assertEqual(
                (inlined[1], Path(caller[0]).name, *caller[1:]),
                ("allocate", "callers.c", function, line),
            )
            self.assertIn("main", [frame[1] for frame in outer])
        source = Path(__file__).with_name("callers.c").read_text()
        self.assertEqual(source.splitlines()[outer[0][2] - 1].strip(), "grow();")

    def test_each_of_many_like_paths_is_told_apart(self):
        events = self.logged(CALLERS, "paths")
        frames = self.named_frames()
        for size, path, _ in self.told():
            steps = [name for _, name, _ in reversed(frames[size]) if len(name) == 1]
            self.assertEqual("".join(steps), path)
        stacks = {event["stack"] for event in named(events, "alloc")}
        self.assertEqual(len(stacks), len({path for _, path, _ in self.told()}))

    def test_a_deep_stack_keeps_its_inner_frames(self):
        frames = logged_frames(self.logged(CALLERS, "deep"), "native")
        self.assertEqual([len(frames[size]) for size in (1, 2)], [256, 256])
        self.assertEqual(
            [frame[1] for frame in self.named_frames()[2][:3]], ["allocate", "follow", "a"]
        )

    @not_applicable("tsan" in SANITIZER, "it forbids any such call in a handler")
    def test_through_a_signal(self):
        self.logged(CALLERS, "signal")
        for size, _, _ in self.told():
            names = [frame[1] for frame in self.named_frames()[size]]
            self.assertEqual(
                [name for name in names if "signal" in name], ["on_signal", "signalled"]
            )

    def test_without_stacks_only_the_calling_library_is_logged(self):
        for program in (PROGRAMS / "steps", PROGRAMS / "steps-static"):
            events = self.logged(program, "+1", f"+{1 << 40}", GPUPOOL_STACKS="off")
            paths = {
                size: [f["path"] for f in frames]
                for size, frames in logged_frames(events, "native").items()
            }
            self.assertEqual(paths, {1: [str(program)], 1 << 40: [str(program)]})
            self.assertIn(f"It came from {program.name}.\n", gpupool("report", self.path).stdout)

    def test_steps_of_the_backward_pass_stand_in_for_lines(self):
        self.logged(CALLERS, "backward")
        steps = [line.removesuffix(" in the backward pass") for line in self.lines_at_exit()]
        self.assertEqual(steps, ["the engine", "MmBackward0"])

    def test_a_static_runtime_is_not_blamed(self):
        self.logged(PROGRAMS / "steps-static", f"+{MIB}")
        self.assertRegex(self.lines_at_exit()[0], r"^steps\.c")

    def test_every_kind_of_allocation_has_its_caller(self):
        for scenario in ("runtime_calls", "driver_calls", "calls_that_no_hook_sees"):
            events = self.logged(RECORDER, scenario)
            pairs = {(event["stack"], event["api"]) for event in named(events, "alloc")}
            self.assertEqual(
                len(dict(pairs)), len(pairs), "a stack was left over from another call"
            )
            callers = {frames[0]["path"] for frames in logged_frames(events, "native").values()}
            self.assertEqual(callers, {str(RECORDER)})
            self.assertFalse(any("stack" in event for event in named(events, "free")))

    def test_a_file_that_has_changed_gives_no_wrong_names(self):
        program = self.folder / "program"
        for original, other in ((CALLERS, RECORDER), (STACKS / "callers-without-id",) * 2):
            shutil.copy(original, program)
            os.utime(program, (0, 1000))
            self.logged(program, "lines")
            self.assertRegex(self.lines_at_exit()[0], r"^callers\.c:\d+ in allocate$")
            self.assertEqual(self.report()["notes"], [])
            shutil.copy(other, program)
            self.assertRegex(self.lines_at_exit()[0], r"^program\+0x")
            self.assertRegex(self.report()["notes"][0], f"{program} have no names")

    def test_without_debugging_information_the_symbols_serve(self):
        program = self.folder / "program"
        subprocess.run(["strip", "--strip-debug", "-o", program, CALLERS], check=True)
        self.logged(program, "lines")
        self.assertCountEqual(
            self.lines_at_exit(), ["lines in program", "model::Layer<>::grow in program"]
        )

    def test_stacks_without_a_log_draw_a_line(self):
        done = run(CALLERS, "lines", GPUPOOL_STACKS="on")
        self.assertRegex(
            done.stderr, r"\Agpupool: GPUPOOL_STACKS does nothing without GPUPOOL_LOG.*\n\Z"
        )
