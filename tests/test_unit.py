"""Criterion's suites in tests/unit."""

import unittest

from tests.support import BUILD, SANITIZER, not_applicable, run

PROGRAM = BUILD / "tests/unit/unit-tests"


@not_applicable("tsan" in SANITIZER, "Criterion 2.4 does not start under ThreadSanitizer")
@unittest.skipUnless(PROGRAM.exists(), "needs Criterion")
class Unit(unittest.TestCase):
    def test_every_suite_passes(self):
        done = run(PROGRAM, "--verbose", "--color=never", "--jobs=2", preload=(), timeout=300)
        self.assertRegex(done.stderr, r"Tested: ([1-9]\d*) \| Passing: \1 \|")
