"""The runner's own rules, on made-up test files."""

import sys
import unittest

from tests.support import ROOT, run, temporary_folder

PASS = "def test_passes(): pass\n"


def skip(reason):
    return f"import pytest\ndef test_skips(): pytest.skip({reason!r})\n"


class Runner(unittest.TestCase):
    def run_file(self, source, *options, in_ci=False):
        path = temporary_folder(self.addCleanup) / "test_made_up.py"
        path.write_text(source)
        pytest = (sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", path, *options)
        return run(*pytest, preload=(), status=None, CI=str(in_ci).lower())

    def outcome(self, *arguments, **options):
        done = self.run_file(*arguments, **options)
        return done.returncode == 0, done.stdout.splitlines()[-1]

    def test_only_a_declared_skip_passes_in_ci(self):
        lacking, declared = PASS + skip("needs a tool"), PASS + skip("not applicable: no GPU")
        self.assertEqual(self.outcome(lacking), (True, "1 passed, 0 failed, 1 skipped"))
        self.assertEqual(self.outcome(lacking, in_ci=True)[0], False)
        self.assertEqual(self.outcome(declared, in_ci=True)[0], True)

    def test_a_run_that_only_skips_is_no_pass(self):
        self.assertEqual(self.outcome(skip("any")), (False, "0 passed, 0 failed, 1 skipped"))

    def test_the_shards_run_each_test_once(self):
        source = PASS + "def test_fails(): assert False\n" + "def test_more(): pass\n"
        self.assertEqual(
            [self.outcome(source, f"--shard={k}/2") for k in (1, 2)],
            [(True, "2 passed, 0 failed, 0 skipped"), (False, "0 passed, 1 failed, 0 skipped")],
        )

    def test_a_run_that_is_ended_names_what_it_left_out(self):
        ends = "import os, time\n"
        ends += "def test_ends(): time.sleep(.1); os.kill(os.getppid(), 15); time.sleep(1)\n"
        printed = self.run_file(ends + PASS, "-p", "xdist.plugin", "-n1").stdout
        self.assertRegex(printed, "1 NOT STARTED, among them: .*test_passes")
