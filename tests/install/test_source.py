"""Builds from what is committed: by pip from a git URL, and from Meson's archive."""

import os
import shutil
import sys
import unittest
from unittest import mock

from tests.install.checks import InstalledChecks, pip_install
from tests.support import ROOT, TRAIN, run, summary_counts, temporary_folder


def succeed(*command):
    return run(*command, preload=(), simulated=False, timeout=900).stdout


class GitUrl(InstalledChecks, unittest.TestCase):
    simulated = True

    @classmethod
    def source(cls):
        return f"git+{ROOT.as_uri()}"


class Archive(unittest.TestCase):
    def test_it_builds_installs_and_pools(self):
        folder = temporary_folder(self.addCleanup)
        succeed("git", "clone", ROOT, folder / "clone")
        toolkit = succeed(ROOT / "scripts/lib/find-cuda").strip()
        options = ("-Dtests=disabled", f"-Dtoolkit={toolkit}")
        succeed("meson", "setup", folder / "packing", folder / "clone", *options)
        succeed("meson", "dist", "-C", folder / "packing", "--no-tests")
        (archive,) = folder.glob("packing/meson-dist/*.tar.xz")
        shutil.unpack_archive(archive, folder)
        (source,) = folder.glob("gpupool-*")

        succeed("meson", "setup", folder / "build", source, f"--prefix={folder}/local", *options)
        succeed("meson", "install", "-C", folder / "build")
        command = (folder / "local/bin/gpupool", "run", "--stats", "--", sys.executable, TRAIN)
        self.assertEqual(summary_counts(run(*command, preload=()).stderr), [(10, 90)])


class MissingDependencies(unittest.TestCase):
    def test_pip_shows_each_with_the_way_to_get_it(self):
        folder = temporary_folder(self.addCleanup)
        with mock.patch.dict(os.environ, PKG_CONFIG_LIBDIR=str(folder), CMAKE="none"):
            done = pip_install(folder / "env", GitUrl.source())
        self.assertNotEqual(done.returncode, 0)
        self.assertRegex(done.stdout, "missing: json-c >=0.15, libdw >=0.176")
        self.assertRegex(done.stdout, "apt-get install libjson-c-dev libdw-dev")

    def test_a_toolkit_without_headers_is_named(self):
        folder = temporary_folder(self.addCleanup)
        command = ("meson", "setup", folder / "build", ROOT, f"-Dtoolkit={folder}")
        done = run(*command, preload=(), status=1)
        self.assertIn(
            f"CUDA 12.0 or later, with CUPTI, in {folder}: run scripts/setup", done.stdout
        )
