"""Checks that run both on the simulated driver and on a GPU."""

import json
import re
import sys
import tempfile
import unittest
from pathlib import Path

from tests.log.checks import named, parse
from tests.scenarios import list_scenarios
from tests.support import (
    COMMAND,
    LIBRARY,
    MIB,
    PROGRAMS,
    ROOT,
    SANITIZER,
    UCX,
    not_applicable,
    run,
    shares_card,
    summary_counts,
)

HOOKS = re.findall(
    r'X\((\w+),[\s\\]*"(\w+)",[\s\\]*(\d+),[\s\\]*(\w+)[,)]',
    "".join(path.read_text() for path in (ROOT / "src/driver").glob("*.h")),
)
HOOKED_PROCEDURES = sorted({procedure for _, procedure, _, _ in HOOKS})
OTHER_PROCEDURES = ["", "cuDeviceGet", "cuMemAdvise", "cuMemAlloc_v2", "cuNoSuchThing"]


class ApiChecks:
    """For a test class with the C API's `program`, and `simulated`."""

    @shares_card  # with the pool off, a failure asks nothing of the neighbours
    def test_the_api_still_works_when_the_pool_is_off(self):
        scenarios = list_scenarios(self.program, simulated=self.simulated)
        names = [scenario.name for scenario in scenarios if scenario.audience == "both"]
        self.assertTrue(names)
        for name in names:
            with self.subTest(name):
                run(self.program, name, simulated=self.simulated, GPUPOOL_MODE="off")

    def test_scopes_are_in_the_log_and_the_reports(self):
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder) / "log"
            name = "scopes_nest_and_belong_to_their_thread"
            run(self.program, name, preload=(), simulated=self.simulated, GPUPOOL_LOG=log)
            events = parse(log.read_text())
            text = run(COMMAND, "report", log, preload=()).stdout
            report = json.loads(run(COMMAND, "report", "--json", log, preload=()).stdout)
        scopes = {event["stack"]: event.get("scope") for event in events if "native" in event}
        self.assertEqual(
            [scopes[event["stack"]] for event in events if event["event"] in ("alloc", "oom")],
            ["train", 'train/a/<b>"\n\ufffd', None, "train/" + "x" * 505, "train", None, "huge"],
        )
        failure = report["processes"][0]["devices"][0]["holders"][1]
        self.assertEqual(failure["request"]["scope"], "huge")
        self.assertEqual(
            {row["name"]: row["bytes"] // MIB for row in failure["scopes"]},
            {"train": 40, 'train/a/<b>"\\x0a\ufffd': 16, "(no scope)": 6},
        )
        self.assertIn("The request's scope was huge.", text)
        self.assertRegex(text, r"share  scope\n +40 MiB +2 +64.5%  train\n")


@unittest.skipUnless(UCX.exists(), "run scripts/setup extras")
@not_applicable(SANITIZER, "UCX patches the functions that a sanitizer does")
class UcxChecks:
    """For a test class with `simulated`. UCX patches the hooks with a short jump or a long one."""

    def follow_memory(self, **variables):
        command = (sys.executable, "-B", ROOT / "tests/preload/ucx_events.py", UCX)
        return run(*command, simulated=self.simulated, PYTHONPATH=ROOT, **variables)

    def test_ucx_sees_each_block_freed(self):
        for far in ("n", "y"):
            done = self.follow_memory(UCX_MEM_BISTRO_FORCE_FAR_JUMP=far, GPUPOOL_STATS="on")
            self.assertEqual(summary_counts(done.stderr), [(12, 75)])

    def test_ucx_is_not_taken_for_the_library_that_allocates(self):
        with tempfile.TemporaryDirectory() as folder:
            self.follow_memory(GPUPOOL_LOG=f"{folder}/log")
            holders = named(parse(Path(folder, "log").read_text()), "holder")
        (library,) = [row["name"] for row in holders if row["role"] == "library"]
        self.assertRegex(library, "^libffi|^_ctypes")


def look_up(*arguments, preload=(LIBRARY,), **options):
    """Rows of query, outcome, symbol and file."""
    done = run(PROGRAMS / "lookups", *arguments, preload=preload, **options)
    return [line.split(" ") for line in done.stdout.splitlines()]


def check_resolvers(test, version, **options):
    """Each answer is the driver's own variant, by name, and is ours exactly where we hook it."""
    query = ("procedures", version, *HOOKED_PROCEDURES, *OTHER_PROCEDURES)
    bare = look_up(*query, preload=(), **options)
    pooled = look_up(*query, **options)
    test.assertEqual([row[:3] for row in pooled], [row[:3] for row in bare])
    ours = {row[0] for row in pooled if row[3] == LIBRARY.name}
    found = {row[0] for row in bare if row[3] != "-"}
    test.assertEqual(ours, {query for query in found if query.split(":")[0] in HOOKED_PROCEDURES})
    test.assertIn("cuMemAlloc:0:new", ours)
