"""The frames that a program's allocations were logged with."""

import pickle

from tests.cli.logs import gpupool
from tests.log.checks import Logging, named
from tests.support import BUILD

STACKS = BUILD / "tests/stacks"


class WithStacks(Logging):
    def logged(self, *command, **variables):
        return super().logged(*command, **{"GPUPOOL_STACKS": "on"} | variables)

    def named_frames(self):
        """By the allocation's size: file, function and line, as the command resolves them."""
        snapshot = self.folder / "snapshot"
        gpupool("export", "--format=torch", "-o", snapshot, self.path)
        return {
            entry["size"]: [(f["filename"], f["name"], f["line"]) for f in entry["frames"]]
            for entry in pickle.loads(snapshot.read_bytes())["device_traces"][0]
            if entry["action"] == "alloc"
        }


def logged_frames(events, language):
    """By the allocation's size: its `frame` events. Each must be defined once, before its use."""
    tables = {"module": {}, "frame": {}, "stack": {}}
    by_size = {}
    for event in named(events, *tables, "alloc", "oom"):
        if event["event"] not in tables:
            by_size[event["size"]] = tables["stack"][event["stack"]]
            continue
        table, number = tables[event["event"]], event[event["event"]]
        assert number not in table, event
        if event["event"] == "stack":
            table[number] = [tables["frame"][frame] for frame in event.get(language, [])]
        else:
            table[number] = event | tables["module"].get(event.get("module"), {})
    return by_size
