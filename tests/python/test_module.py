"""The Python module, on the simulated driver."""

import re
import unittest

from tests.python.checks import ModuleChecks
from tests.support import DEPS, ROOT, SANITIZER, not_applicable

OLDEST_PYTHON = DEPS / "pythons/3.10/bin/python"


class Module(ModuleChecks, unittest.TestCase):
    simulated = True

    def test_each_device_has_its_own(self):
        self.run_case("each_device_has_its_own")

    def test_stats_has_the_headers_fields_in_their_order(self):
        header = (ROOT / "include/gpupool.h").read_text().partition("} gpupool_statistics;")[0]
        declared = re.findall(r"(?m)^    uint64_t (\w+);", header)
        self.assertEqual(self.run_case("fields").stdout.split(), declared)


@not_applicable(SANITIZER, "sanitizers get one interpreter")
@unittest.skipUnless(OLDEST_PYTHON.exists(), "run scripts/setup pythons")
class OldestPython(Module):
    python = OLDEST_PYTHON
