"""gpupool export --format torch. The GPU tests give it to PyTorch itself."""

import os
import pickle
import pickletools

from tests.cli.logs import (
    FORMAT_1,
    GIB,
    WITH_STACKS,
    Log,
    WithFiles,
    gpupool,
    gpupool_into,
    with_stacks,
)
from tests.support import MIB

# Among those that the viewer's own reader knows. None of them runs code.
OPCODES = {
    *("PROTO", "STOP", "MARK", "BININT", "LONG1", "BINUNICODE", "EMPTY_DICT", "SETITEMS"),
    *("EMPTY_LIST", "APPEND", "MEMOIZE", "BINGET", "LONG_BINGET"),
}


class Snapshot(WithFiles):
    def snapshot(self, log, *flags):
        path = self.folder / "snapshot"
        gpupool("export", "--format=torch", *flags, "-o", path, self.path_of(log))
        self.assertLessEqual(
            {op.name for op, _, _ in pickletools.genops(path.read_bytes())}, OPCODES
        )
        return pickle.loads(path.read_bytes())

    def test_the_history_and_the_segments_at_the_end(self):
        log = with_stacks()
        stack = log.stack(("inner.py", 1, "f"), ("é\x1b.py", 2, "g"))
        start = int(log.segment(2 * MIB)["ptr"], 16)
        first = log.alloc(512, ptr=hex(start))
        log.alloc(100, ptr=hex(start + 512), stack=stack)
        log.alloc(1, kind="pinned")
        snapshot = self.snapshot(log.free(first).oom(2**64 - 1, used=15 * GIB, stack=stack))

        (history,) = snapshot["device_traces"]
        self.assertEqual(
            [(entry["action"], entry.get("addr"), entry["size"]) for entry in history],
            [
                ("segment_alloc", start, 2 * MIB),
                ("alloc", start, 512),
                ("alloc", start + 512, 100),
                ("free_requested", start, 512),
                ("free_completed", start, 512),
                ("oom", None, 2**64 - 1),
            ],
        )
        self.assert_has(history[-1], device_free=GIB, time_us=1767323040250000 + log.t // 1000)
        (segment,) = snapshot["segments"]
        self.assert_has(segment, device=0, address=start, total_size=2 * MIB, allocated_size=100)
        blocks = [(block["state"], block["size"]) for block in segment["blocks"]]
        self.assertEqual(
            blocks, [("inactive", 512), ("active_allocated", 100), ("inactive", 2 * MIB - 612)]
        )
        self.assertEqual(
            segment["blocks"][1]["frames"][1:],
            [
                {"filename": "inner.py", "line": 1, "name": "f"},
                {"filename": r"é\x1b.py", "line": 2, "name": "g"},
            ],
        )

    def test_handles_get_addresses_that_do_not_overlap(self):
        log = Log()
        for handle in ("0x10", "0x20"):
            log.alloc(MIB, kind="mapped", ptr=handle)
        first, second = self.snapshot(log)["segments"]
        self.assertEqual(second["address"] - first["address"], MIB)

    def test_a_device_keeps_its_ordinal(self):
        log = Log()
        log.alloc(1, kind="async")
        log.alloc(2, kind="async", device=2)
        self.assertEqual(list(map(len, self.snapshot(log)["device_traces"])), [2, 0, 2])
        self.assertEqual(
            [s["total_size"] for s in self.snapshot(log, "--device=2")["segments"]], [2]
        )

    def test_real_histories_end_in_their_segments(self):
        for path in (FORMAT_1, WITH_STACKS):
            snapshot = self.snapshot(path)
            blocks, segments = {}, {}
            for entry in snapshot["device_traces"][0]:
                table = segments if entry["action"].startswith("segment") else blocks
                if entry["action"].endswith("alloc"):
                    table[entry["addr"]] = entry["size"]
                elif entry["action"] in ("segment_free", "free_completed"):
                    self.assertEqual(table.pop(entry["addr"]), entry["size"])
            self.assertEqual(
                {s["address"]: s["total_size"] for s in snapshot["segments"]}, segments
            )
            live = [
                b for s in snapshot["segments"] for b in s["blocks"] if b["state"] != "inactive"
            ]
            self.assertEqual({block["address"]: block["size"] for block in live}, blocks)

    def test_several_processes_are_refused_and_the_old_file_stays(self):
        old = self.save("old")
        done = gpupool("export", "-f", "torch", "-o", old, self.save(f"{Log()}{Log()}"), status=1)
        self.assertIn("a snapshot is of one process", done.stderr)
        self.assertEqual(old.read_text(), "old")

    def test_it_is_not_written_to_a_terminal(self):
        ours, theirs = os.openpty()
        done = gpupool_into(theirs, "export", "-f", "torch", FORMAT_1)
        os.close(ours)
        os.close(theirs)
        self.assertEqual(done.returncode, 2)
        self.assertIn("add -o FILE", done.stderr)
