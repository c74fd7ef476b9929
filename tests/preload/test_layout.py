"""Includes go one way, as the table in docs/design.md says."""

import re
import unittest

from tests.support import ROOT


class Layout(unittest.TestCase):
    def test_each_folder_includes_only_what_it_may(self):
        rows = re.findall(
            r"(?m)^\| `src/(\w+)` \|.*\|(.*)\|$", (ROOT / "docs/design.md").read_text()
        )
        allowed = {folder: {folder, *re.findall(r"`(\w+)`", rest)} for folder, rest in rows}
        sources = list((ROOT / "src").glob("*/*.[ch]"))
        self.assertEqual({path.parent.name for path in sources}, set(allowed))
        for path in sources:
            included = set(re.findall(r'#include "(\w+)/', path.read_text()))
            self.assertLessEqual(included, allowed[path.parent.name], path)

    def test_the_pool_has_no_cuda_locks_or_output(self):
        for path in (ROOT / "src/pool").iterdir():
            self.assertNotRegex(path.read_text(), r"#include .(cuda|pthread|stdio|base/message)")
