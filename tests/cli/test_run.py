"""`gpupool run`, `path` and `doctor`, on the simulated driver."""

import os
import pty
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cli.logs import WithFiles, gpupool
from tests.log.checks import RECORDER, parse
from tests.support import COMMAND, LIBRARY, PROGRAMS, SANITIZER, SIM, UNJUDGED, environment, run

STEPS = PROGRAMS / "steps"

# Counts the signals that it gets, until its input ends.
COUNT_SIGNALS = """
import os, select, signal, sys
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGRTMIN):
    signal.signal(number, lambda number, _: os.write(1, b"%d\\n" % number))
os.write(1, b"ready\\n")
# Python would miss a signal that came just before a read without end.
while not select.select([0], [], [], 0.01)[0]:
    pass
sys.exit(9)
"""

# An instrumented library needs its sanitizer before it, in every program that we start.
FIRST = {"LD_PRELOAD": SANITIZER}
if "asan" in SANITIZER:
    FIRST |= UNJUDGED


def gpupool_run(*arguments, **options):
    return gpupool("run", *arguments, **FIRST | options)


class Run(WithFiles):
    def setUp(self):
        super().setUp()
        self.ways = ([], ["--log", self.folder / "log"])

    def start(self, *arguments, **options):
        command = [COMMAND, "run", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        variables = environment((), True, FIRST | {"TMPDIR": self.folder})
        process = subprocess.Popen(command, env=variables, text=True, **pipes | options)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def test_it_pools_with_the_settings_given(self):
        flags = ("--stats", "--max-cached", "1G", "--limit=0:10M")
        done = gpupool_run(*flags, STEPS, "+100", "-0", "+100", "+99999999", GPUPOOL_LIMIT="bad")
        self.assertEqual(done.stdout.split()[1::2], ["0", "0", "0", "2"])
        self.assertIn("3 allocations, 1 free, hit rate 33.3%", done.stderr)

    def test_a_switch_takes_its_value_either_way(self):
        for flags, value in (
            (["--stats"], "on"),
            (["--stats=no"], "no"),
            (["--stats", "off", "--"], "off"),
        ):
            self.assertEqual(gpupool_run(*flags, "printenv", "GPUPOOL_STATS").stdout, f"{value}\n")
        self.assertEqual(gpupool_run("--stats", "false", status=1).stderr, "")

    def test_arguments_and_input_pass_unchanged(self):
        for way in self.ways:
            script = 'cat; printf "<%s>" "$@"'
            done = gpupool_run(*way, "sh", "-c", script, "sh", "--help", "", "a b", stdin="in")
            self.assertEqual(done.stdout, "in<--help><><a b>")

    def test_it_keeps_other_preloads_and_adds_itself_once(self):
        others = [path for path in (SANITIZER, "libm.so.6") if path]
        done = gpupool_run("printenv", "LD_PRELOAD", LD_PRELOAD=" ".join([*others, str(LIBRARY)]))
        self.assertEqual(done.stdout, ":".join([*others, f"{LIBRARY}\n"]))

    def test_a_bad_setting_stops_it_before_the_program(self):
        for flags, variables, words in (
            (["--limit", "lots"], {}, '--limit "lots": expected none, a size'),
            (
                [],
                {"GPUPOOL_MODE": "quick"},
                'GPUPOOL_MODE="quick": expected pool, fast, observe or off\n',
            ),
            ([], {"GPUPOOL_LIMT": "1G"}, "GPUPOOL_LIMT: no such setting"),
        ):
            done = gpupool_run(*flags, "echo", "ran", status=2, **variables)
            self.assertTrue(done.stderr.startswith(f"gpupool: {words}"), done.stderr)
            self.assertEqual((done.stdout, done.stderr.count("\n")), ("", 1))

    def test_the_exit_status_is_the_programs(self):
        for way in self.ways:
            gpupool_run(*way, "sh", "-c", "exit 42", status=42)
            gpupool_run(*way, "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
            for name, status in (("no-such-program", 127), (self.folder, 126)):
                done = gpupool_run(*way, name, status=status)
                self.assertRegex(done.stderr, rf"\Agpupool: {name}: .*\n\Z")

    def test_the_program_starts_with_the_same_signal_state(self):
        probe = ("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")
        ignoring = ("env", "--ignore-signal=CHLD,HUP", "--block-signal=USR2", COMMAND, "run")
        states = [run(*ignoring, *way, *probe, preload=(), **FIRST).stdout for way in self.ways]
        self.assertEqual(states[0], states[1])

    def test_signals_reach_the_program(self):
        for way in self.ways:
            process = self.start(*way, sys.executable, "-c", COUNT_SIGNALS)
            self.assertEqual(process.stdout.readline(), "ready\n")
            for number in (
                signal.SIGINT,
                signal.SIGTERM,
                signal.SIGHUP,
                signal.SIGUSR1,
                signal.SIGRTMIN,
            ):
                process.send_signal(number)
                self.assertEqual(process.stdout.readline(), f"{number:d}\n")
            self.assertEqual((process.communicate()[0], process.returncode), ("", 9))
            self.assertEqual(list(self.folder.iterdir()), [])

    def test_control_c_arrives_once(self):
        keyboard, terminal = pty.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, terminal)
        name = os.ttyname(terminal)
        options = {"start_new_session": True, "preexec_fn": lambda: os.open(name, os.O_RDWR)}
        process = self.start(*self.ways[1], sys.executable, "-c", COUNT_SIGNALS, **options)
        self.assertEqual(process.stdout.readline(), "ready\n")
        # Stopped meanwhile, so that a second one would come too late to merge with the first.
        process.send_signal(signal.SIGSTOP)
        os.write(keyboard, b"\x03")
        self.assertEqual(process.stdout.readline(), f"{signal.SIGINT:d}\n")
        process.send_signal(signal.SIGCONT)
        process.send_signal(signal.SIGTERM)
        self.assertEqual(process.stdout.readline(), f"{signal.SIGTERM:d}\n")

    def test_a_kill_takes_the_program_along(self):
        process = self.start(*self.ways[1], "sh", "-c", "echo ready; exec sleep 60")
        self.assertEqual(process.stdout.readline(), "ready\n")
        process.kill()
        self.assertEqual(process.communicate(timeout=20)[0], "")

    def test_it_names_every_ranks_log_once_even_after_a_kill(self):
        here = self.folder / "100%r"
        here.mkdir()
        job = f"cd /; RANK=0 '{STEPS}' +1; RANK=1 '{RECORDER}' failures_and_then_a_kill; exit 0"
        process = self.start("--log", "a b-%r", "sh", "-c", job, cwd=here, stderr=subprocess.PIPE)
        lines = [line for line in process.communicate()[1].splitlines() if "to read" in line]
        self.assertEqual(lines, ["gpupool: to read the log: gpupool report 'a b-0' 'a b-1'"])
        self.assertEqual(parse((here / "a b-1").read_text())[0]["rank"], 1)

    def test_it_stops_before_the_job_where_the_log_cannot_be_written(self):
        for log, cause in (("no/log-%r", "No such file"), (".", "Is a dir"), ("/dev/fd/77", "Bad")):
            done = gpupool_run("--log", self.folder / log, "echo", "ran", status=1)
            self.assertEqual(done.stdout, "")
            self.assertRegex(done.stderr, rf"\Agpupool: nothing was run; .*{cause}.*\n\Z")
        done = gpupool_run("--log", self.folder / "rank-%r/log", "echo", "ran")
        self.assertEqual(done.stdout, "ran\n")

    def test_it_says_why_there_is_no_log(self):
        for arguments, words in (
            (["true"], "no CUDA call was seen"),
            ([RECORDER, "only_counting_devices"], "CUDA was used, but there is no new log file"),
            (["--mode=off", STEPS, "+1"], "because the mode is off"),
        ):
            self.assertRegex(gpupool_run(*self.ways[1], *arguments).stderr, rf"\A.*{words}.*\n\Z")
        self.assertEqual(gpupool_run("true").stderr, "")


class Places(WithFiles):
    def install(self, prefix):
        for folder in ("bin", "lib"):
            (self.folder / prefix / folder).mkdir(parents=True)
        shutil.copy(LIBRARY, self.folder / prefix / "lib")
        return shutil.copy(COMMAND, self.folder / prefix / "bin")

    def test_the_library_is_found_in_a_build_and_in_a_moved_installation(self):
        self.assertEqual(gpupool("path").stdout, f"{LIBRARY}\n")
        (self.folder / "link").symlink_to(self.install("moved"))
        done = run(self.folder / "link", "path", preload=())
        self.assertEqual(done.stdout, f"{self.folder}/moved/lib/libgpupool.so\n")

    def test_a_folder_with_a_space(self):
        done = run(self.install("my tools"), "run", "--stats", STEPS, "+1", preload=(), **FIRST)
        self.assertIn("1 allocation", done.stderr)

    def test_a_library_that_is_missing_or_cannot_be_named(self):
        alone = shutil.copy(COMMAND, self.folder)
        for command, words in ((alone, "neither beside"), (self.install("a:b"), "would split")):
            done = run(command, "run", "echo", "ran", preload=(), status=1)
            self.assertEqual(done.stdout, "")
            self.assertIn(words, done.stderr)


class Doctor(WithFiles):
    def doctor(self, **options):
        done = gpupool("doctor", TMPDIR=self.folder, **FIRST, **options)
        self.assertEqual(list(self.folder.iterdir()), [])
        return done.stdout

    def test_a_sound_machine(self):
        subjects = ["library", "driver", "device", "device", "pool", "CUPTI"]
        words = [line.replace(":", "").split()[:2] for line in self.doctor().splitlines()]
        self.assertEqual(words, [["ok", subject] for subject in subjects])

    def test_cupti_is_only_a_note(self):
        self.assertIn("note    CUPTI: taken", self.doctor(SIM_CUPTI_ERROR=39))

    def test_each_fault_is_named(self):
        for variables, words in (
            ({"SIM_VERSION": 11080}, "driver: CUDA 11.8"),
            ({"SIM_DEVICES": 0}, "driver: .* 0 devices"),
            ({"GPUPOOL_LIMIT": "1K"}, "device 0 .*cuMemAlloc_v2 gave error 2"),
            ({"GPUPOOL_LIMIT": "lots"}, "settings"),
            ({"GPUPOOL_MODE": "off"}, "settings: GPUPOOL_MODE is off"),
            ({"LD_LIBRARY_PATH": SIM / "older/cuda-11.8"}, "pool: the library saw no CUDA call"),
        ):
            with self.subTest(words):
                self.assertRegex(self.doctor(status=1, **variables), f"FAILED  {words}")

    def test_a_driver_that_does_not_load(self):
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "libcuda.so.1").touch()
            self.assertIn("FAILED  driver: ", self.doctor(status=1, LD_LIBRARY_PATH=folder))
