"""The table of hooks agrees with NVIDIA's own list of every function's variants."""

import re
import unittest
from pathlib import Path

from tests.checks import HOOKED_PROCEDURES, HOOKS
from tests.support import CONFIGURATION, ROOT

# With 32-bit pointers and sizes, they cannot name a 64-bit process's memory.
REPLACED_IN = 3020


def typedefs():
    """Parameters by procedure, version and default stream."""
    text = (Path(CONFIGURATION["cuda_include"]) / "cudaTypedefs.h").read_text()
    found = re.findall(r"\*PFN_(\w+?)_v(\d+)(_pt[sd][sz])?\)\s*\((.*?)\);", text, re.DOTALL)
    return {
        (name, int(version), "PER_THREAD" if suffix else "LEGACY"): parameters.split(",")
        for name, version, suffix, parameters in found
    }


class HookTable(unittest.TestCase):
    def setUp(self):
        self.nvidias = typedefs()
        newest = max(version for _, version, _ in self.nvidias)
        rows = {(name, int(version), stream) for _, name, version, stream in HOOKS}
        self.ours = {row for row in rows if row[1] <= newest}

    def test_each_row_is_a_variant(self):
        self.assertEqual(self.ours - set(self.nvidias), set())

    def test_each_variant_of_a_hooked_function_is_a_row(self):
        missing = {row for row in self.nvidias if row[0] in HOOKED_PROCEDURES} - self.ours
        replaced = {name for name, version, _ in self.ours if version == REPLACED_IN}
        self.assertEqual({r for r in missing if r[0] not in replaced or r[1] > REPLACED_IN}, set())

    def test_forwarded_functions_take_few_enough_words(self):
        source = "".join(
            (ROOT / f"src/driver/{n}.h").read_text() for n in ("forwarded", "checked_calls")
        )
        words = len(re.findall(r"uintptr_t \w\b", source))
        for row in self.ours:
            if f'"{row[0]}"' in source:
                self.assertLessEqual(len(self.nvidias[row]), words, row)
                self.assertNotRegex(",".join(self.nvidias[row]), r"\b(float|double) \w", row)
