"""gpupool top, report --pid and the module, beside running jobs."""

import contextlib
import fcntl
import json
import os
import pty
import re
import resource
import shutil
import signal
import struct
import subprocess
import termios
import time
import unicodedata

from tests.cli.logs import device_in, gpupool
from tests.status.running import FOLDER, WithRunningJobs, eventually, rows_of
from tests.support import COMMAND, MIB, PROGRAMS, ROOT, environment, needs, use_extras
from tests.tensors.stand_in import JOBS, line_of

use_extras()


def table_of(pid):
    """Its row, and the lines below that."""
    return re.search(rf"(?m)^ *{pid} .*\n( {{15}}.*\n)*", gpupool("top").stdout)[0]


class Top(WithRunningJobs):
    def start_as(self, name, **variables):
        self.jobs = shutil.copy(JOBS, self.folder / name)
        return self.start(**variables)

    def test_a_process_needs_no_setting_to_be_seen(self):
        job = self.start(RANK=3, GPUPOOL_LIMIT="900M")
        row = self.row_of(job.pid)
        self.assert_has(
            row,
            rank=3,
            device=0,
            tensor_bytes=350 * MIB,
            framework_cached_bytes=50 * MIB,
            gpupool_bytes=0,
            peak_bytes=400 * MIB,
            limit_bytes=900 * MIB,
            failures_total=0,
            largest_line=line_of("the largest") + "waits",
            largest_line_bytes=300 * MIB,
            growing_line=None,
        )
        self.assertRegex(
            table_of(job.pid),
            rf"{job.pid} +3 +0 +382M +50.0M +0 +400M +900M +0 jobs.py\n"
            rf" +300M  {line_of('the largest')}waits\n",
        )
        job.communicate()
        self.assertEqual(rows_of(job.pid), [])
        self.assertEqual(list(FOLDER.glob(f"*-{job.pid}-*")), [])

    def test_it_follows_growth_and_failures(self):
        job = self.start(GPUPOOL_MODE="observe")
        self.tell(job, "grow(kept, 10, 10)")
        self.row_of(job.pid, growing_line=line_of("grows") + "grow", largest_line_growth_bytes=0)
        self.assertRegex(table_of(job.pid), r"300M .* waits\n +100M .* grow \(growing\)\n")
        self.assertRegex(table_of(job.pid), r"at this rate it fills the card in about \d+ s\n")
        self.tell(job, "grow(kept, 10, 25)")
        self.tell(job, "with contextlib.suppress(torch.OutOfMemoryError): torch.empty(2000)")
        row = self.row_of(job.pid, largest_line_bytes=350 * MIB, failures_total=1)
        self.assertEqual(row["largest_line_growth_bytes"], 330 * MIB)

    def test_the_table_fits_80_columns_and_users_text_stays_text(self):
        job = self.start_as("\x1b[2J\n" + "漢" * 60, GPUPOOL_STATS="off")
        self.tell(job, f"exec(compile('kept += [torch.empty(400)]', '\\x1b{'字' * 39}', 'exec'))")
        self.row_of(job.pid, largest_line_bytes=400 * MIB)
        for line in gpupool("top", "--once").stdout.splitlines():
            self.assertTrue(line.isprintable(), line)
            self.assertLessEqual(
                sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line), 80
            )
        self.assertRegex(table_of(job.pid), r"400M  \\x1b字+\.\.\.\n")

    @needs("prometheus_client")
    def test_prometheus_reads_the_same_figures(self):
        from prometheus_client.parser import text_string_to_metric_families

        job = self.start_as('a"b\\c\nd', RANK=1)
        row = self.row_of(job.pid)
        gpupool("top", "--prometheus", "-o", self.folder / "gpupool.prom")
        text = (self.folder / "gpupool.prom").read_text()
        families = list(text_string_to_metric_families(text))
        samples = [sample for family in families for sample in family.samples]
        ours = [sample for sample in samples if sample.labels.get("pid") == str(job.pid)]
        self.assertEqual(ours.pop(0).name, "gpupool_process_age_seconds")
        self.assertEqual(
            {sample.name.removeprefix("gpupool_process_"): sample.value for sample in ours},
            {k: v for k, v in row.items() if k.endswith(("_bytes", "_total")) and v is not None},
        )
        self.assert_has(ours[0].labels, command=row["command"], rank="1", uuid=row["uuid"])
        self.assertIn("gpupool_card_size_bytes", [sample.name for sample in samples])
        self.assertEqual(len({family.name for family in families}), len(families))
        self.assertEqual(len(re.findall(r"(?m)\} \d+$", text)), len(samples))

    def test_no_series_could_be_another_users_or_containers(self):
        job = self.start()
        self.row_of(job.pid)
        name = next(FOLDER.glob(f"status1-{job.pid}-*[0-9a-f]")).name.removeprefix("status1-")
        text = gpupool("top", "--prometheus").stdout
        self.assertRegex(text, f'in_use_bytes.pid="{job.pid}".*user="{os.geteuid()}",id="{name}"')
        self.assertRegex(
            text, f'card_size_bytes.*user="{os.geteuid()}",shm="{FOLDER.stat().st_dev}"'
        )

    def test_arguments_are_shown_nowhere(self):
        job = self.start("--token=SECRET")
        self.row_of(job.pid)
        shown = [gpupool("top", form).stdout for form in ("--once", "--json", "--prometheus")]
        shown += [path.read_text() for path in FOLDER.glob(f"status1-{job.pid}-*[0-9a-f]")]
        self.assertNotIn("SECRET", "".join(shown))

    def test_a_file_in_the_drafts_place_is_not_written_to(self):
        job = self.start()
        self.row_of(job.pid)
        status = next(FOLDER.glob(f"status1-{job.pid}-*[0-9a-f]"))
        with contextlib.ExitStack() as stack:
            while True:
                with contextlib.suppress(FileExistsError):
                    planted = stack.enter_context(open(f"{status}.part", "x+"))
                    break
            self.tell(job, "kept.pop()")
            self.row_of(job.pid, tensor_bytes=300 * MIB)
            self.assertEqual(planted.read(), "")

    def test_figures_that_can_no_longer_be_written_are_called_old(self):
        job = self.start()
        self.assert_has(self.row_of(job.pid), stale=False)
        resource.prlimit(job.pid, resource.RLIMIT_FSIZE, (1, 1))
        status = next(FOLDER.glob(f"status1-{job.pid}-*[0-9a-f]"))
        eventually(lambda: os.utime(status, (0, time.time() - 90)) or rows_of(job.pid)[0]["stale"])
        self.assertGreaterEqual(rows_of(job.pid)[0]["age_seconds"], 90)
        self.assertRegex(table_of(job.pid), "these figures are .* old")
        self.assertRegex(gpupool("report", "--pid", job.pid).stdout, "these figures are .* old")
        series = re.findall(rf'(\w+){{pid="{job.pid}"', gpupool("top", "--prometheus").stdout)
        self.assertEqual(series, ["gpupool_process_age_seconds"])
        job.send_signal(signal.SIGSTOP)
        self.addCleanup(job.send_signal, signal.SIGCONT)
        self.row_of(job.pid, stale=False)

    def test_its_output_replaces_its_own_but_never_a_log(self):
        for _ in range(2):
            gpupool("top", "--json", "-o", self.folder / "top.json")
        self.logged("modest")
        self.assertIn("a log", gpupool("top", "--json", "-o", self.log, status=2).stderr)

    def test_a_card_shows_what_others_use(self):
        machine = {"SIM_MACHINE_FILE": self.folder / "machine"}
        seen = self.start(**machine)
        self.start(**machine, GPUPOOL_MODE="off")
        uuid = self.row_of(seen.pid)["uuid"]

        def card():
            cards = json.loads(gpupool("top", "--json").stdout)["cards"]
            return next(card for card in cards if card["uuid"] == uuid)

        eventually(lambda: card()["others_bytes"] == (432 + 2 * 4) * MIB)
        self.assert_has(card(), size_bytes=1000 * MIB, free_bytes=128 * MIB)

    def test_stale_cut_and_foreign_files_are_passed_over(self):
        job = self.start()
        self.row_of(job.pid)
        good = next(FOLDER.glob(f"status1-{job.pid}-*[0-9a-f]")).read_text()
        good = good.replace(f'"pid":{job.pid}', '"pid":4000000000')
        contents = {
            "stale": good,
            "cut": good[: good.rindex("{")],
            "torn": good[:-30],
            "twice": good + good,
            "empty": "",
            "foreign": "\0\xff not ours",
            "newer": good.replace('"format":1', '"format":2'),
            "pipe": None,
        }
        for name, content in contents.items():
            status, board = (FOLDER / f"{kind}1-{job.pid}-{name}" for kind in ("status", "board"))
            self.addCleanup(status.unlink)
            os.mkfifo(status) if content is None else status.write_text(content)
            if name != "stale":
                self.addCleanup(board.unlink, missing_ok=True)
                lock = self.enterContext(board.open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX)
        self.assertEqual(gpupool("top").stderr, "")
        self.assertEqual((rows_of(4000000000), len(rows_of(job.pid))), ([], 1))

    def test_a_stopped_job_does_not_hold_up_the_reader_nor_a_reader_the_job(self):
        job = self.start()
        self.row_of(job.pid)
        with next(FOLDER.glob(f"status1-{job.pid}-*[0-9a-f]")).open() as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            self.tell(job, "kept.pop()")
            self.row_of(job.pid, tensor_bytes=300 * MIB)
        job.send_signal(signal.SIGSTOP)
        self.addCleanup(job.send_signal, signal.SIGCONT)
        self.row_of(job.pid, tensor_bytes=300 * MIB)

    def test_on_a_terminal_it_refreshes_within_the_screen(self):
        self.row_of(self.start().pid)
        screen, terminal = pty.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 9, 80, 0, 0))
        with subprocess.Popen([COMMAND, "top"], stdout=terminal) as top:
            shown = ""
            while shown.count("\033[H") < 2:
                shown += os.read(screen, 9999).decode(errors="replace")
            top.terminate()  # SIGINT is ignored where a shell runs the tests in the background
        for file in (screen, terminal):
            os.close(file)
        self.assertIn(shown.split("\033[H")[1].count("\n"), range(3, 9))

    def test_flags_that_clash(self):
        self.assertIn("choose one", gpupool("top", "--json", "--prometheus", status=2).stderr)

    def test_the_manual_has_each_name(self):
        top = {"cards": [], "processes": [self.row_of(self.start().pid)]}
        top["cards"] = json.loads(gpupool("top", "--json").stdout)["cards"]
        manual = (ROOT / "docs/running.md").read_text()
        for name in (*top, *top["cards"][0], *top["processes"][0]):
            self.assertIn(f"`{name}`", manual)


class ReportOfAPid(WithRunningJobs):
    def test_it_has_every_holder_now_and_at_the_peak(self):
        job = self.start()
        for line in range(12):
            self.tell(job, f"exec(compile('kept += [torch.empty(2)]', '/{line}.py', 'exec'))")
        self.row_of(job.pid, in_use_bytes=406 * MIB)
        report = json.loads(gpupool("report", "--json", "--pid", job.pid).stdout)
        now = device_in(report)["holders"][-1]
        self.assertEqual((now["bytes"], len(now["lines"])), (406 * MIB, 15))
        self.assertEqual(
            [(row["name"], row["bytes"]) for row in now["libraries"]],
            [("PyTorch", 374 * MIB), ("libcublas.so.13", 32 * MIB)],
        )
        text = gpupool("report", "--pid", job.pid).stdout
        self.assertRegex(text, r"(?s)running, .*374 MiB now.*holders now.* 11\.py:1 ")
        self.assertNotRegex(text, "killed|at exit|GPUPOOL_STACKS")

    def test_a_launchers_pid_stands_for_its_processes(self):
        job = self.start(launcher=("sh", "-c", '"$@"; true', "sh"))
        eventually(lambda: "holders now" in gpupool("report", "--pid", job.pid, status=None).stdout)

    def test_a_program_without_python_has_its_totals(self):
        with subprocess.Popen(
            [PROGRAMS / "steps", f"+{8 * MIB}", "."],
            env=environment([COMMAND.with_name("libgpupool.so")], True, {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
        ) as job:
            row = self.row_of(job.pid, in_use_bytes=8 * MIB)
            self.assert_has(row, tensor_bytes=None, largest_line=None, peak_bytes=8 * MIB)
            text = gpupool("report", "--pid", job.pid).stdout
        self.assertRegex(text, r"(?s)only in a Python.* 8 MiB live")

    def test_its_stream_ordered_memory_is_there_too(self):
        with subprocess.Popen(
            [PROGRAMS / "steps", "+1", "-0", f"a{40 * MIB}", "."],
            env=environment([COMMAND.with_name("libgpupool.so")], True, {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
        ) as job:
            row = self.row_of(job.pid, in_use_bytes=40 * MIB)
        self.assert_has(row, peak_bytes=40 * MIB, driver_cached_bytes=24 * MIB)

    def test_a_pid_that_is_not_one_of_ours(self):
        self.assertIn("see gpupool top", gpupool("report", "--pid", 2**31 - 1, status=1).stderr)
        for words in (["x"], ["0"], ["5", "a.jsonl"]):
            self.assertIn("--pid takes", gpupool("report", "--pid", *words, status=2).stderr)


class Module(WithRunningJobs):
    def ask(self, expression):
        if not hasattr(self, "job_"):
            self.job_ = self.start()
            self.tell(self.job_, f"sys.path.append({str(ROOT / 'src/python')!r})")
        statement = f"import gpupool, dataclasses; print(json.dumps({expression}))"
        answer = json.loads(self.tell(self.job_, statement))
        self.job_.stdout.readline()
        return answer

    def test_the_new_figures(self):
        self.assert_has(
            self.ask("dataclasses.asdict(gpupool.stats())"),
            live=432 * MIB,
            tensors=350 * MIB,
            peak_tensors=400 * MIB,
            framework_cached=50 * MIB,
        )
        first, second, third = self.ask("list(map(dataclasses.astuple, gpupool.holders()))")
        self.assertEqual(first, [line_of("the largest") + "waits", "PyTorch", 300 * MIB, 0, 0, 0])
        self.assertEqual((second[2], third[1:3]), (50 * MIB, ["libcublas.so.13", 32 * MIB]))
        self.assertEqual(self.ask("gpupool.Stats(*range(17)).staged_bytes"), 16)

    def test_holders_that_do_not_fit_are_summed(self):
        for room, expected in ((0, []), (1, [382]), (2, [300, 82]), (4, [300, 50, 32])):
            call = (
                f"[gpupool._native.call('gpupool_holders', 0, r := (gpupool._native.Holder * 4)(), "
                f"ctypes.byref(n := ctypes.c_size_t({room}))), "
                "list(map(lambda row: row.bytes >> 20, r[:n.value]))][1]"
            )
            self.assertEqual(self.ask(call), expected)
