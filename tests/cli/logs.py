"""Made-up logs, and the command that reads them."""

import json
import subprocess
import unittest
from collections import Counter
from pathlib import Path

from tests.support import COMMAND, MIB, ROOT, run, temporary_folder

FORMAT_1 = ROOT / "tests/logs/format-1.jsonl"
WITH_STACKS = ROOT / "tests/logs/format-1-stacks.jsonl"
GIB = 1024 * MIB
MS = 10**6
SECOND = 10**9


class Log:
    """Each event comes a millisecond after the last, unless it is given a time."""

    def __init__(self, second=0, settings=None, uuid="GPU-a", **start):
        self.t, self.events, self.next_address = -MS, [], 1 << 40
        self.defined = Counter()
        settings = {f"GPUPOOL_{name}": value for name, value in (settings or {}).items()}
        facts = {"pid": 7, "host": "node", "command": ["train"], "settings": settings} | start
        self.add("start", format=1, time=f"2026-01-02T03:04:{second:02}.250000Z", **facts)
        self.add("device", device=0, name="Card", uuid=uuid, size=16 * GIB)

    def add(self, event, t=None, **fields):
        self.t = self.t + MS if t is None else t
        self.events.append({"event": event, "t": self.t} | fields)
        return self

    def take(self, event, size, **fields):
        self.next_address += 1 << 36
        block = {"device": 0, "ptr": hex(self.next_address), "size": size, "kind": "device"}
        block |= {name: fields.pop(name) for name in ("device", "kind", "ptr") if name in fields}
        self.add(event, **block, **fields)
        return block

    def alloc(self, size, **fields):
        return self.take("alloc", size, **fields)

    def segment(self, size, **fields):
        return self.take("segment_alloc", size, **fields)

    def free(self, block, **fields):
        return self.add("free", **block, **fields)

    def define(self, event, **fields):
        self.defined[event] += 1
        self.add(event, t=self.t, **{event: self.defined[event]}, **fields)
        return self.defined[event]

    def stack(self, *frames, library="/lib/libown.so", **fields):
        """Python's frames are file, line and function, innermost first."""
        native = self.define("frame", module=self.define("module", path=library), offset="0x10")
        python = [
            self.define("frame", file=file, line=line, function=function)
            for file, line, function in frames
        ]
        return self.define("stack", native=[native], python=python, **fields)

    def oom(self, size, **fields):
        return self.add("oom", **{"device": 0, "size": size, "cause": "card"} | fields)

    def end(self, status=0, **fields):
        return self.add("end", status=status, **fields)

    def __str__(self):
        return "".join(json.dumps(event) + "\n" for event in self.events)


def with_stacks(**start):
    return Log(settings={"STACKS": "on"}, **start)


def churn(log, kind="device", segments=True, hits=False, **free_fields):
    for _ in range(100):
        segment = log.segment(4 * MIB, kind=kind, duration=MS) if segments else None
        log.free(log.alloc(4 * MIB, kind=kind, reused=hits), **free_fields)
        if segment:
            log.add("segment_free", **segment)
    return log


def bytes_of(rows):
    return {row["name"]: row["bytes"] for row in rows}


def device_in(report):
    return report["processes"][0]["devices"][0]


def gpupool(*arguments, **options):
    return run(COMMAND, *arguments, preload=(), **options)


def gpupool_into(output, *arguments):
    """With an open file as its standard output."""
    return subprocess.run(
        [COMMAND, *arguments], stdout=output, stderr=subprocess.PIPE, text=True, check=False
    )


class WithFiles(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.folder = temporary_folder(self.addCleanup)

    def save(self, content, name=None):
        path = self.folder / (name or str(len(list(self.folder.iterdir()))))
        path.write_bytes(content if isinstance(content, bytes) else str(content).encode())
        return path

    def path_of(self, log):
        return log if isinstance(log, Path) else self.save(log)

    def report(self, *logs):
        done = gpupool("report", "--json", *map(self.path_of, logs))
        self.assertEqual(done.stderr, "")
        return json.loads(done.stdout)

    def text(self, *logs):
        return gpupool("report", *map(self.path_of, logs)).stdout

    def details(self, *logs):
        return gpupool("report", "--details", *map(self.path_of, logs)).stdout

    def assert_has(self, actual, **expected):
        self.assertEqual({name: actual[name] for name in expected}, expected)
