"""Includes go one way, as the table in docs/design.md says, and within src/cli too."""

import graphlib
import re
import unittest

from tests.support import ROOT


def includes_by_folder(root, pattern):
    """For each folder in `root` that has C, at any depth."""
    included = {}
    for path in root.glob("*/**/*.[ch]"):
        folder = path.relative_to(root).parts[0]
        included.setdefault(folder, set()).update(re.findall(pattern, path.read_text()))
    return included


class Layout(unittest.TestCase):
    def test_each_folder_includes_only_what_it_may(self):
        rows = re.findall(
            r"(?m)^\| `src/(\w+)` \|.*\|(.*)\|$", (ROOT / "docs/design.md").read_text()
        )
        allowed = {folder: {folder, *re.findall(r"`(\w+)`", rest)} for folder, rest in rows}
        included = includes_by_folder(ROOT / "src", r'#include "(\w+)/')
        self.assertLessEqual(set(included), set(allowed))
        self.assertLessEqual(set(allowed), {path.name for path in (ROOT / "src").iterdir()})
        for folder, others in included.items():
            self.assertLessEqual(others, allowed[folder], folder)

    def test_the_commands_folders_include_each_other_one_way(self):
        included = includes_by_folder(ROOT / "src/cli", r'#include "cli/([\w.]+)')
        graph = {folder: others - {folder} for folder, others in included.items()}
        graphlib.TopologicalSorter(graph).prepare()  # raises on a cycle
        self.assertEqual(graph["common"], set())
        self.assertNotIn("commands.h", set().union(*graph.values()))

    def test_the_pool_has_no_cuda_locks_or_output(self):
        for path in (ROOT / "src/pool").iterdir():
            self.assertNotRegex(path.read_text(), r"#include .(cuda|pthread|stdio|base/message)")
