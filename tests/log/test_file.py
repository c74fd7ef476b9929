"""Where the log goes, and what a bad place costs."""

import os
import re
import select
import shlex
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from tests.log.checks import RECORDER, Logging, assert_consistent, named, parse
from tests.support import LIBRARY, PROGRAMS, environment, run

STEPS = PROGRAMS / "steps"


class Names(Logging):
    def names_after(self, pattern, **variables):
        run(STEPS, "+1", GPUPOOL_LOG=self.folder / pattern, **variables)
        return sorted(path.name for path in self.folder.iterdir())

    def test_placeholders(self):
        (name,) = self.names_after("%h_%r_%p_%%r_%j_%")
        pid = parse((self.folder / name).read_text())[0]["pid"]
        self.assertEqual(name, f"{socket.gethostname()}_0_{pid}_%r_%j_%")

    def test_the_innermost_launcher_gives_the_rank(self):
        variables = {"RANK": "../x"}
        launchers = ["SLURM_PROCID", "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "RANK"]
        for rank, name in enumerate(launchers, 1):
            variables[name] = rank
            self.assertEqual(self.names_after("%r", **variables)[-1], str(rank))

    def test_eight_ranks_with_one_name_get_eight_files_and_overwrite_none(self):
        self.path.write_text("precious")
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda rank: self.names_after("run.jsonl", RANK=rank), range(8)))
        self.assertEqual(self.path.read_text(), "precious")
        starts = {path.name: parse(path.read_text())[0] for path in self.folder.glob("run.*.jsonl")}
        self.assertEqual(sorted(start["rank"] for start in starts.values()), list(range(8)))
        self.assertEqual(list(starts), [f"run.{start['pid']}.jsonl" for start in starts.values()])

    def test_another_host_with_the_same_pid(self):
        script = f'cd "$1"; touch log log.$$; echo $$; exec {shlex.quote(str(STEPS))} +1'
        done = run("sh", "-c", script, "sh", self.folder, GPUPOOL_LOG="log")
        self.assertIn('"end"', (self.folder / f"log.{done.stdout.split()[0]}-2").read_text())

    def test_the_next_command_can_be_pasted(self):
        for name in ("plain.jsonl", "it's é $HOME", "bell\a\\'\n"):
            done = run(STEPS, "+1", GPUPOOL_LOG=self.folder / f"{name}.x")
            (word,) = re.findall(
                r"\Agpupool: to read the log: gpupool report (.*)\n\Z", done.stderr
            )
            self.assertTrue(word.isprintable())
            echoed = subprocess.check_output(["bash", "-c", f"printf %s {word}"], text=True)
            self.assertEqual(echoed, f"{self.folder}/{name}.x")

    def test_none_means_no_log(self):
        done = run(
            "sh", "-c", 'cd "$1"; exec "$2" +1', "sh", self.folder, STEPS, GPUPOOL_LOG="none"
        )
        self.assertEqual((done.stderr, list(self.folder.iterdir())), ("", []))


class Pipes(Logging):
    def start(self, *command, **options):
        variables = environment([LIBRARY], True, {"GPUPOOL_LOG": self.path})
        process = subprocess.Popen(command, env=variables, text=True, **options)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def test_a_reader_that_comes_late_holds_nothing_up_and_loses_nothing(self):
        os.mkfifo(self.path)
        process = self.start(RECORDER, "many_pairs", stdout=subprocess.PIPE)
        self.assertEqual(process.stdout.readline(), "finished\n")
        events = parse(self.path.read_text())
        assert_consistent(events)
        self.assertEqual((len(named(events, "free")), process.wait()), (50000, 0))

    def test_a_slow_reader_holds_the_program_back(self):
        os.mkfifo(self.path)
        process = self.start(RECORDER, "many_pairs", stdout=subprocess.PIPE)
        lines = 0
        with self.path.open("rb", buffering=0) as pipe:
            while not select.select([process.stdout], [], [], 0)[0]:
                lines += pipe.read(4096).count(b"\n")
                time.sleep(0.001)
            # The queue, and the batch in the writer's hands, hold 32,768 events each.
            self.assertGreater(lines, 100_000 - 2 * 32_768 - 1000)
            self.assertGreater(lines + pipe.readall().count(b"\n"), 100_000)

    def test_a_reader_that_leaves_costs_the_log(self):
        os.mkfifo(self.path)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.start(RECORDER, "many_pairs", **pipes)
        with self.path.open() as pipe:
            pipe.readline()
        output, errors = process.communicate()
        self.assertEqual((process.returncode, output), (0, "finished\n"))
        self.assertRegex(errors, r"\Agpupool: .* the log ends early: Broken pipe: .*\n\Z")

    def test_a_reader_that_never_comes_does_not_keep_the_program_from_ending(self):
        os.mkfifo(self.path)
        done = run(STEPS, "+1", f"+{1 << 50}", GPUPOOL_LOG=self.path, GPUPOOL_STATS="off")
        self.assertEqual(done.stdout, "result 0\nresult 2\n")
        self.assertRegex(done.stderr, r"\Agpupool: the log ends early: .*\n\Z")

    def test_standard_output_that_is_a_file_keeps_the_programs_text(self):
        output = self.folder / "output"
        self.path = "/dev/stdout"
        with output.open("w") as file:
            self.assertEqual(self.start(STEPS, "+1", stdout=file).wait(), 0)
        lines = output.read_text().splitlines()
        lines.remove("result 0")
        self.assertEqual(len(named(parse("\n".join(lines)), "start", "alloc", "end")), 3)


class BadPlaces(Logging):
    def assert_costs_only_the_log(self, path, cause, scenario="many_pairs"):
        done = run(RECORDER, scenario, GPUPOOL_LOG=path)
        self.assertEqual(done.stdout, "finished\n")
        self.assertRegex(done.stderr, rf"\Agpupool: the program goes on.*: {cause}: .*\n\Z")

    def test_a_missing_folder(self):
        self.assert_costs_only_the_log(self.folder / "no/log", "No such file or directory")

    def test_a_folder(self):
        self.assert_costs_only_the_log(self.folder, "Is a directory")

    def test_a_name_that_is_too_long(self):
        self.assert_costs_only_the_log(self.folder / ("x" * 3000), "File name too long")

    def test_a_full_disk(self):
        self.assert_costs_only_the_log("/dev/full", "No space left on device")

    def test_a_disk_that_fills_leaves_whole_lines(self):
        self.assert_costs_only_the_log(self.path, "File too large", "many_pairs_on_a_small_disk")
        self.assertGreater(len(parse(self.path.read_text())), 100)

    def test_a_descriptor_that_the_program_took_is_left_alone(self):
        events = self.logged(RECORDER, "the_logs_descriptor_becomes_the_programs")
        self.assertEqual((self.done.stdout, len(named(events, "alloc"))), ("", 1))
        self.assertRegex(self.done.stderr, "the log ends early")
