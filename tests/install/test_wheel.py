"""The wheel in dist/, in a new environment."""

import re
import shutil
import subprocess
import unittest

from tests.install.checks import WHEEL, InstalledChecks
from tests.support import ROOT, summary_counts


class Wheel(InstalledChecks, unittest.TestCase):
    simulated = True

    @classmethod
    def source(cls):
        return WHEEL or "no wheel: run scripts/wheel"

    def package(self):
        (found,) = self.environment.glob("lib/*/site-packages/gpupool")
        return found

    def test_it_has_its_types_its_header_and_its_manual(self):
        self.assertLessEqual({"py.typed", "gpupool.h"}, {p.name for p in self.package().iterdir()})
        manual = self.environment / "share/man/man1/gpupool.1"
        self.assertEqual(manual.read_text(), (ROOT / "docs/gpupool.1").read_text())

    def test_it_has_the_notices_and_the_command_can_be_linked_again_as_they_say(self):
        folder = self.package() / "licenses"
        notice = (folder / "NOTICE.txt").read_text()
        for name in re.findall(r"[\w.-]+\.txt", notice):
            self.assertGreater((folder / name).stat().st_size, 100, name)
        self.assertIn("elfutils-0.", (folder / "versions.txt").read_text())
        (link,) = re.findall(r"(?s)\n  (cc .*?)\n\n", notice)
        shutil.copy(folder / "gpupool-command.a", self.folder)
        report = f"report {ROOT}/tests/logs/format-1-stacks.jsonl"
        relinked = self.shell(f"{link} && ./gpupool {report}")
        self.assertEqual(relinked.stdout, self.shell(f"gpupool {report}").stdout)

    def test_it_needs_nothing_but_glibc(self):
        for name in ("gpupool", "libgpupool.so"):
            listing = subprocess.check_output(["readelf", "-d", self.package() / name], text=True)
            needed = re.findall(r"\((?:NEEDED|RPATH|RUNPATH)\).*\[(.*)\]", listing)
            self.assertIn("libc.so.6", needed)
            for entry in needed:
                self.assertRegex(entry, r"^(libc|libdl|libm|libpthread|librt|ld-linux.*)\.so")

    def test_it_works_wherever_it_is_moved(self):
        moved = self.folder / "shared disk/é"
        shutil.copytree(self.package(), moved / "gpupool")
        line = "python -m gpupool path && python -m gpupool run --stats -- python train.py"
        done = self.shell(line, PYTHONPATH=moved)
        self.assertEqual(done.stdout, f"{moved}/gpupool/libgpupool.so\n")
        self.assertEqual(summary_counts(done.stderr), [(10, 90)])

    def test_the_program_inherits_nothing_from_the_commands_python(self):
        others = "grep -v -e ^LD_PRELOAD= -e ^_GPUPOOL_RUN="
        describe = f"sh -c 'grep SigIgn /proc/self/status; env | {others} | sort'"
        for locale in ("", "LC_CTYPE=C", "LC_CTYPE=C.UTF-8"):
            start = f"unset LANG LC_ALL LC_CTYPE; {locale}"
            bare, ours = (self.shell(f"{start} {run} {describe}") for run in ("", "gpupool run --"))
            self.assertEqual(ours.stdout, bare.stdout)

    def test_the_programs_status_is_the_commands(self):
        self.shell("gpupool run -- sh -c 'exit 7'", status=7)
