"""A process that does not use CUDA cannot tell that the library is there."""

import os
import re
import subprocess
import sys
import unittest

from tests.support import LIBRARY, MIB, PROGRAMS, SANITIZER, environment, not_applicable, run

NOISY = {"GPUPOOL_STATS": "on", "GPUPOOL_LIMIT": "nonsense", "GPUPOOL_TYPO": "1"}

DESCRIBE_SELF = """
import ctypes, os
ctypes.CDLL(None).puts
files = {line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}
print(sorted(name for name in files if "gpupool" not in name))
print(len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")))
"""


def read_elf(option):
    return subprocess.check_output(["readelf", "--wide", option, LIBRARY], text=True)


@not_applicable(SANITIZER, "an instrumented library brings its sanitizer along")
class Invisibility(unittest.TestCase):
    def test_only_glibc_is_linked(self):
        needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", read_elf("--dynamic")))
        self.assertIn("libc.so.6", needed)
        for name in needed:
            self.assertRegex(name, r"^(libc|libdl|libpthread|ld-linux.*)\.so")
        self.assertNotIn("GLIBC_PRIVATE", read_elf("--dyn-syms"))

    def test_the_stack_stays_unexecutable(self):
        self.assertRegex(read_elf("--segments"), r"GNU_STACK.* RW ")

    def test_ordinary_programs_behave_the_same(self):
        for command in (
            ["bash", "-c", "echo a | tr a b; (exit 3); echo $?"],
            ["git", "hash-object", __file__],
            [sys.executable, "-c", DESCRIBE_SELF],
        ):
            bare = run(*command, preload=(), **NOISY)
            preloaded = run(*command, **NOISY)
            self.assertEqual((preloaded.stdout, preloaded.stderr), (bare.stdout, bare.stderr))


class StandardError(unittest.TestCase):
    def test_a_closed_pipe_does_not_kill_the_program(self):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run(
            [PROGRAMS / "steps", f"+{MIB}"],
            env=environment([LIBRARY], True, NOISY),
            stdout=subprocess.PIPE,
            stderr=writer,
            check=False,
        )
        os.close(writer)
        self.assertEqual((done.returncode, done.stdout), (0, b"result 0\n"))
