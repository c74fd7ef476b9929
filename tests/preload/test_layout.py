"""The source keeps the layout that docs/design.md gives."""

import graphlib
import json
import re
import subprocess
import unittest
from collections import Counter

from tests.support import BUILD, ROOT

SRC = ROOT / "src"
MOST_MODULES = 15
# From the top down.
FOLDERS = re.findall(r"(?m)^\| `src/([\w/]+)` \|", (ROOT / "docs/design.md").read_text())


def folder_of(path):
    return next(name for name in FOLDERS if path.is_relative_to(SRC / name))


def includes(path):
    found = re.findall(r'#include "(\w+/[\w/.]+)"', path.read_text())
    return [SRC / name for name in found]


def symbols(objects, option):
    """Pairs of an object and a name. The target spares nm the compiler's slow plug-in."""
    command = ["nm", "-A", "-g", "-P", "--target=elf64-little", option, *objects]
    listed = subprocess.check_output(command, text=True)
    return re.findall(r"(?m)^(.+): (\S+) ", listed)


def calls_between(is_part):
    """For each source file that is a part, those whose functions or variables it uses."""
    sources = {
        str(BUILD / entry["output"]): source
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
        if entry["output"].startswith("src/")
        and is_part(source := (BUILD / entry["file"]).resolve())
    }
    homes = {name: sources[path] for path, name in symbols(sources, "--defined-only")}
    graph = {source: set() for source in sources.values()}
    for path, name in symbols(sources, "--undefined-only"):
        graph[sources[path]] |= {homes[name]} if name in homes else set()
    return graph


class Layout(unittest.TestCase):
    def assert_no_circle(self, graph):
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            self.fail("a circle: " + " <- ".join(map(str, error.args[1])))

    def test_each_folder_includes_only_those_below_it(self):
        self.assertTrue(all((SRC / name).is_dir() for name in FOLDERS))
        for path in SRC.rglob("*.[chS]"):
            below = FOLDERS[FOLDERS.index(folder_of(path)) :]
            for header in includes(path):
                self.assertIn(folder_of(header), below, path)

    def test_the_command_leaves_the_librarys_own_folders_alone(self):
        used = {folder_of(each) for path in SRC.glob("cli/**/*.[ch]") for each in includes(path)}
        self.assertEqual([name for name in used if name.startswith(("allocator", "preload"))], [])

    def test_no_folder_has_too_many_modules(self):
        modules = {path.with_suffix("") for path in SRC.rglob("*.[chS]")}
        counts = Counter(module.parent for module in modules)
        self.assertEqual({path: n for path, n in counts.items() if n > MOST_MODULES}, {})

    def test_the_librarys_files_call_each_other_one_way(self):
        graph = calls_between(lambda source: not source.is_relative_to(SRC / "cli"))
        self.assertIn(SRC / "pool/pool.c", graph[SRC / "allocator/calls/allocate.c"])
        self.assert_no_circle(graph)

    def test_the_commands_files_call_each_other_one_way(self):
        graph = calls_between(lambda source: source.is_relative_to(SRC / "cli"))
        self.assertTrue(graph[SRC / "cli/main.c"])
        self.assert_no_circle(graph)

    def test_the_commands_folders_include_each_other_one_way(self):
        graph = {}
        for path in SRC.glob("cli/*/*.[ch]"):
            found = re.findall(r'#include "cli/([\w.]+)', path.read_text())
            graph.setdefault(path.parent.name, set()).update(set(found) - {path.parent.name})
        self.assert_no_circle(graph)
        self.assertEqual(graph["common"], set())
        self.assertNotIn("commands.h", set().union(*graph.values()))

    def test_each_struct_tag_has_one_meaning(self):
        text = "".join(path.read_text() for path in SRC.rglob("*.[ch]"))
        tags = Counter(re.findall(r"struct (\w+) \{", text))
        self.assertEqual([tag for tag, count in tags.items() if count > 1], [])

    def test_the_pool_has_no_cuda_locks_or_output(self):
        for path in (SRC / "pool").iterdir():
            self.assertNotRegex(
                path.read_text(), r"#include .(cuda|pthread|stdio|base/message|base/lock)"
            )
