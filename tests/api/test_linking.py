"""An installed gpupool, as the authors of programs meet it."""

import os
import re
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from tests.support import (
    BUILD,
    LIBRARY,
    ROOT,
    SANITIZER,
    SIM,
    not_applicable,
    older_driver,
    run,
    summary_counts,
    temporary_folder,
)

USER = Path(__file__).parent / "user.c"
STRICT = ("-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror")
TOO_LATE = r"\Agpupool: pooling is off: libgpupool.so was loaded too late.*\n\Z"


@not_applicable(SANITIZER, "an instrumented library needs an instrumented program")
class Linking(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = temporary_folder(cls.addClassCleanup)
        subprocess.check_output(
            ["meson", "install", "--no-rebuild", "-C", BUILD, "--destdir", cls.folder]
        )
        (description,) = cls.folder.rglob("gpupool.pc")
        variables = {"PKG_CONFIG_PATH": description.parent, "PKG_CONFIG_SYSROOT_DIR": cls.folder}
        cls.flags = subprocess.check_output(
            ["pkg-config", "--cflags", "--libs", "gpupool"], env=os.environ | variables, text=True
        ).split()
        cls.flags.append(f"-Wl,-rpath,{description.parent.parent}")

    def compile(self, name, *arguments, compiler="cc"):
        subprocess.run([compiler, *arguments, "-o", self.folder / name], check=True)
        return self.folder / name

    def program(self):
        return self.compile("c99", "-std=c99", *STRICT, USER, *self.flags)

    def test_c99_shares_one_pool_whether_or_not_another_copy_is_preloaded(self):
        for preload in ((), (LIBRARY,)):
            done = run(self.program(), preload=preload, GPUPOOL_STATS="on")
            self.assertEqual((done.stdout, summary_counts(done.stderr)), ("1 hit\n", [(2, 50)]))

    @unittest.skipUnless(shutil.which("c++"), "needs a C++ compiler")
    def test_cxx(self):
        program = self.compile("cxx", "-x", "c++", *STRICT, USER, *self.flags, compiler="c++")
        self.assertEqual(run(program, preload=()).stdout, "1 hit\n")

    def test_the_header_and_the_manual_have_each_export(self):
        listing = subprocess.check_output(["nm", "-D", "--defined-only", LIBRARY], text=True)
        exported = set(re.findall(r"\bgpupool_\w+", listing))
        header = (ROOT / "include/gpupool.h").read_text()
        self.assertEqual(set(re.findall(r"\b(gpupool_\w+)\(", header)), exported)
        named = set(re.findall(r"(?i)\bgpupool_\w+", (ROOT / "docs/api.md").read_text()))
        self.assertLessEqual(exported | set(re.findall(r"(GPUPOOL_\w+) =", header)), named)

    def test_a_library_that_is_loaded_too_late_to_see_every_call_does_not_pool(self):
        plugin = self.compile("libuser.so", "-shared", "-fPIC", "-DAS_LIBRARY", USER, *self.flags)
        (self.folder / "main.c").write_text("int use_the_api(); int main(){return use_the_api();}")
        driver_first = ("-Wl,--no-as-needed", SIM / "libcuda.so.1")
        for command in (
            [self.compile("indirect", self.folder / "main.c", plugin)],
            [self.compile("driver-first", USER, *driver_first, *self.flags)],
            [sys.executable, "-c", f"import ctypes; ctypes.CDLL('{plugin}').use_the_api()"],
        ):
            with self.subTest(command):
                done = run(*command, preload=())
                self.assertEqual(done.stdout, "0 hit\n")
                self.assertRegex(done.stderr, TOO_LATE)
                done = run(*command)
                self.assertEqual((done.stdout, done.stderr), ("1 hit\n", ""))

    def test_a_machine_that_cannot_serve_says_why(self):
        program = self.program()
        for variables, expected in (
            ({"SIM_DEVICES": 0}, "status 4: there is no device 0: the process sees 0\n"),
            (older_driver("11.8"), "status 3: the driver is older than CUDA 12.0\n"),
        ):
            self.assertEqual(run(program, preload=(), **variables).stdout, expected)
        unsimulated = run(program, preload=(), simulated=False, CUDA_VISIBLE_DEVICES="")
        self.assertRegex(unsimulated.stdout, r"\Astatus [34]: ")
