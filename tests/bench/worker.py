"""One contender's process. It prints "ready", and then for each byte that it reads does one turn
and prints "MICROSECONDS RESULT". Between turns it is stopped, so that it disturbs no other."""

import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence

from tests.support import ROOT

TIMEOUT = 300  # seconds


class WorkerFailed(Exception):
    pass


class Worker:
    def __init__(self, command: Sequence[str], environment: dict[str, str]) -> None:
        self.errors = tempfile.TemporaryFile("w+")
        self.process = subprocess.Popen(
            command,
            env=environment,
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            bufsize=0,
        )

    def _read_and_stop(self, meanwhile: Callable[[], None] | None) -> str:
        assert self.process.stdout
        deadline = time.monotonic() + TIMEOUT
        while not select.select([self.process.stdout], [], [], 0 if meanwhile else 1)[0]:
            if time.monotonic() > deadline:
                raise WorkerFailed(f"no answer in {TIMEOUT} s")
            if meanwhile:
                meanwhile()
        line = self.process.stdout.readline().decode()
        if not line:
            last_words = self.finish().splitlines() or [f"exit status {self.process.returncode}"]
            raise WorkerFailed(last_words[-1])
        self.process.send_signal(signal.SIGSTOP)
        return line

    def await_ready(self) -> None:
        while self._read_and_stop(None) != "ready\n":
            self.process.send_signal(signal.SIGCONT)

    def turn(self, meanwhile: Callable[[], None] | None = None) -> tuple[float, str]:
        assert self.process.stdin
        self.process.send_signal(signal.SIGCONT)
        try:
            os.write(self.process.stdin.fileno(), b"\n")
        except BrokenPipeError:
            pass  # the read reports why
        microseconds, result = self._read_and_stop(meanwhile).split()
        return float(microseconds), result

    def finish(self) -> str:
        """Lets it exit, and gives its standard error."""
        assert self.process.stdin
        self.process.send_signal(signal.SIGCONT)
        self.process.stdin.close()
        self.process.wait(TIMEOUT)
        self.errors.seek(0)
        return self.errors.read()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        with self.process, self.errors:
            self.process.kill()
