"""What gpupool run says of a job that dies."""

import os
import signal

from tests.status.running import FOLDER, WithRunningJobs, eventually, rows_of
from tests.support import COMMAND, SANITIZER, not_applicable, run
from tests.tensors.stand_in import line_of


@not_applicable(SANITIZER, "the command cannot preload the sanitizer's runtime")
class Killed(WithRunningJobs):
    def start_run(self, *flags, wrapper=()):
        job = self.start(launcher=(COMMAND, "run", *flags, "--", *wrapper), preload=())
        job.program = int(self.tell(job, "print(os.getpid())"))
        job.stdout.readline()
        self.row_of(job.program)
        return job

    def test_with_no_log_the_program_keeps_its_pid_and_has_no_new_child(self):
        job = self.start_run()
        self.assertEqual(job.program, job.pid)
        with open(f"/proc/{job.pid}/task/{job.pid}/children") as children:
            self.assertEqual(children.read(), "")
        self.assertEqual(job.communicate()[1], "")

    def test_its_last_state_is_printed(self):
        for flags, words in (
            ((), "was killed or crashed"),
            (("--log", self.folder / "log"), "died of a signal: Killed"),
        ):
            job = self.start_run(*flags)
            os.kill(job.program, signal.SIGKILL)
            errors = job.communicate()[1]
            self.assertEqual(job.returncode, -signal.SIGKILL)
            self.assertIn(f"gpupool: pid {job.program} {words}. Its last known state", errors)
            self.assertIn("382 MiB in use, and 400 MiB at the peak; 50 MiB free in", errors)
            self.assertRegex(errors, f"300 MiB +79%  {line_of('the largest')}")
            self.assertEqual(list(FOLDER.glob(f"status1-{job.program}-*")), [])

    def test_when_the_whole_group_is_killed_and_behind_a_launcher(self):
        job = self.start_run(wrapper=("sh", "-c", '"$@"; true', "sh"))
        os.killpg(job.pid, signal.SIGKILL)
        self.assertIn(f"pid {job.program} was killed", job.communicate()[1])

    def test_an_abort_straight_after_a_failure_gets_the_verdict(self):
        job = self.start_run()
        self.tell(job, "exec('try: cupy(900)\\nfinally: os.abort()')")
        self.assertRegex(job.communicate()[1], r"(?s)had run out of memory.* 900 MiB .*Cause: real")

    def test_nothing_is_said_of_other_ends_or_other_jobs(self):
        other = self.start()
        self.row_of(other.pid)
        other.kill()
        eventually(lambda: not rows_of(other.pid))
        for path in FOLDER.glob(f"status1-{other.pid}-*"):
            self.addCleanup(path.unlink)
        for flags, ending in (
            ((), "os._exit(3)"),
            ((), "sys.exit(3)"),
            (("--stats=off",), "os.abort()"),
        ):
            job = self.start_run(*flags)
            self.tell(job, ending)
            self.assertEqual(job.communicate()[1], "")
        for path in FOLDER.glob(f"status1-{job.pid}-*"):
            path.unlink()

    def test_nothing_is_said_after_an_exec(self):
        libc = "ctypes.CDLL(None)"
        words = "(ctypes.c_char_p * 2)(b'true')"
        variables = "(ctypes.c_char_p * 2)(b'A=b')"
        for call in (
            "os.execv('/bin/true', ['true'])",
            "os.execve('/bin/true', ['true'], {})",
            "os.execve(os.open('/bin/true', os.O_RDONLY), ['true'], {})",
            f"{libc}.execvp(b'true', {words})",
            f"{libc}.execvpe(b'true', {words}, None)",
            f"{libc}.execl(b'/bin/sh', b'sh', b'-c', b'test $0 = a', b'a', None)",
            f"{libc}.execlp(b'sh', b'sh', b'-c', b'test $0 = a', b'a', None)",
            f"{libc}.execle(b'/bin/sh', b'sh', b'-c', b'test $A = b', None, {variables})",
        ):
            with self.subTest(call):
                job = self.start_run()
                self.assertEqual(self.tell(job, call), "")
                self.assertEqual((job.communicate()[1], job.returncode), ("", 0))

    def test_an_exec_that_fails_changes_nothing(self):
        job = self.start_run()
        self.tell(job, "with contextlib.suppress(FileNotFoundError): os.execv('/none', ['none'])")
        self.tell(job, "kept.pop()")
        self.row_of(job.pid, tensor_bytes=300 << 20)

    def test_nothing_is_said_of_a_pools_workers_unless_the_job_fails(self):
        pool = (
            "import multiprocessing, sys, time; from tests.python import driver\n"
            "def work(): driver.use(0); driver.allocate(1); time.sleep(0.3); return 1\n"
            "with multiprocessing.get_context('fork').Pool(1) as pool:\n"
            "    pool.apply(work); pool.apply_async(time.sleep, [60]); time.sleep(0.1)\n"
            "sys.exit(int(sys.argv[1]))"
        )
        for status in (0, 1):
            command = (COMMAND, "run", self.python, "-Bc", pool, status)
            done = run(*command, preload=(), status=status, **self.variables())
            self.assertEqual("killed or crashed" in done.stderr, bool(status))

    def test_the_library_installs_no_signal_handler(self):
        def caught(job):
            with open(f"/proc/{job.pid}/status") as status:
                mask = next(int(line.split()[1], 16) for line in status if "SigCgt" in line)
            return mask & ~(3 << 31)  # glibc's own two, for threads

        self.assertEqual(caught(self.start_run()), caught(self.start(preload=())))

    def test_a_dead_processs_file_is_cleared_away_later(self):
        old, new = (FOLDER / f"status1-{os.getpid()}-{name}" for name in ("old", "new"))
        self.row_of(self.start().pid)
        self.addCleanup(new.unlink)
        for path in (old, new):
            path.touch()
        os.utime(old, (0, 0))
        self.row_of(self.start().pid)
        self.assertEqual((old.exists(), new.exists()), (False, True))
