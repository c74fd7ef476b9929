"""NVIDIA's own runtimes take the one binary's hooks. Only a GPU lets them go on from there."""

import sys
import unittest
from pathlib import Path

from tests.checks import HOOKS
from tests.support import LIBRARY, RUNTIMES, SANITIZER, not_applicable, run

TABLE = Path(__file__).with_name("runtime_table.py")


def kept_functions(runtime, **options):
    """Pairs of symbol and file."""
    done = run(sys.executable, TABLE, runtime, **options)
    return {tuple(line.split()) for line in done.stdout.splitlines()}


@not_applicable(SANITIZER, "NVIDIA's runtimes are not ours to judge")
@unittest.skipUnless(RUNTIMES, "run scripts/setup extras")
class RealRuntimes(unittest.TestCase):
    def test_each_keeps_our_function_wherever_we_have_one(self):
        hooked = {symbol for symbol, *_ in HOOKS}
        for release, runtime in RUNTIMES.items():
            with self.subTest(release):
                bare = kept_functions(runtime, preload=())
                self.assertIn(("cuMemAlloc_v2", "libcuda.so.1"), bare)
                expected = {(name, LIBRARY.name if name in hooked else file) for name, file in bare}
                self.assertEqual(kept_functions(runtime), expected)
