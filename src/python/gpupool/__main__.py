"""Becomes the `gpupool` command, which lies beside the library, and leaves no trace of Python."""

import os
import signal
import sys
from typing import NoReturn

from . import library_path


def environment_at_start() -> dict[bytes, bytes]:
    """In the C locale Python adds LC_CTYPE, which the user's program would inherit."""
    environment = dict(os.environb)
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return environment
    environment.pop(b"LC_CTYPE", None)
    return environment | {name: value for name, _, value in entries if name == b"LC_CTYPE"}


def main() -> NoReturn:
    # Python ignores these, and that would outlast the exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    command = os.path.join(os.path.dirname(library_path()), "gpupool")
    try:
        os.execve(command, [command, *sys.argv[1:]], environment_at_start())
    except OSError as error:
        sys.exit(f"gpupool: cannot run {command}: {error.strerror}")


if __name__ == "__main__":
    main()
