"""Other tools' formats."""

import contextlib
import csv
import json
import os
import shlex
import signal
import subprocess
from itertools import pairwise, product

from tests.cli.logs import FORMAT_1, GIB, MS, Log, WithFiles, gpupool
from tests.support import COMMAND, run


def sample_log():
    log = Log(rank=2, command=['"\x1b'])
    log.segment(2048, duration=500, thread=41)
    block = log.alloc(1000, actual=1024, reused=False, thread=41, api="cudaMalloc", duration=700)
    log.alloc(5, kind="pinned")
    log.alloc(64, kind="async", device=1, thread=42, api='=HYPERLINK("a,b")\n')
    log.oom(GIB, thread=41)
    log.free(block, thread=41, api="cudaFree", duration=5 * MS)
    log.add("copy", size=9, direction="device_to_host", stream=7, duration=1500, t=MS)
    return log


class Export(WithFiles):
    def export(self, name, *flags):
        return gpupool("export", "--format", name, *flags, self.save(sample_log())).stdout

    def test_rmm(self):
        self.assertEqual(
            self.export("rmm").splitlines(),
            [
                "Thread,Time,Action,Pointer,Size,Stream",
                "41,03:04:00.253000,allocate,0x12000000000,1000,0x0",
                "42,03:04:00.255000,allocate,0x14000000000,64,0x0",
                "41,03:04:00.256000,allocate failure,0x0,1073741824,0x0",
                "41,03:04:00.257000,free,0x12000000000,1000,0x0",
            ],
        )
        self.assertEqual(self.export("rmm", "--device", 1).count("\n"), 2)

    def test_rmm_replays_to_the_logs_own_peak(self):
        table = gpupool("export", "--format=rmm", FORMAT_1).stdout
        (row,) = json.loads(gpupool("replay", "--json", "-", stdin=table).stdout)
        report = self.report(FORMAT_1)
        self.assertEqual(row["peak_live_bytes"], report["peak_live_bytes"])

    def test_mxnet(self):
        lines = self.export("mxnet").splitlines()
        self.assertEqual(
            lines[0], '"Attribute Name","Requested Size","Device","Actual Size","Reuse?"'
        )
        self.assertEqual(
            list(csv.reader(lines[1:])),
            [
                ["device:cudaMalloc", "1000", "0", "1024", "0"],
                ['async:=HYPERLINK("a,b")\\x0a', "64", "1", "64", "0"],
            ],
        )

    def test_mxnet_can_list_only_what_was_live(self):
        log = Log()
        log.free(log.alloc(1))
        kept, early = log.alloc(20), log.alloc(300)
        log.alloc(7, device=1)
        log.alloc(GIB, kind="pinned")
        log.free(early).oom(GIB).alloc(40)
        log.oom(GIB).free(kept).alloc(5)
        log.oom(GIB, kind="pinned")
        for when, sizes in (("peak", [20, 300, 7]), ("failure", [20, 40]), ("exit", [40, 5, 7])):
            with self.subTest(when):
                table = gpupool("export", "-fmxnet", "--live", when, "-", stdin=str(log) * 2).stdout
                rows = csv.DictReader(table.splitlines())
                self.assertEqual([int(row["Requested Size"]) for row in rows], sizes * 2)
        done = gpupool("export", "-fmxnet", "--live=failure", self.save(Log()), status=1)
        self.assertIn("has no failure", done.stderr)

    def test_perfetto(self):
        events = json.loads(self.export("perfetto"))["traceEvents"]
        self.assertEqual(events[0]["args"]["name"], "rank 2: $'\"\\x1b'")
        self.assertEqual(
            [(e["ts"], e["args"]) for e in events if e["name"] == "device 0"],
            [(2000, {"held": 2048}), (3000, {"live": 1000}), (7000, {"live": 0})],
        )
        tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
        self.assertEqual(
            [(tracks[e["tid"]], e["name"], e["ts"], e["dur"]) for e in events if e["ph"] == "X"],
            [
                ("thread 41, in the driver", "segment_alloc", 1999.5, 0.5),
                ("thread 41", "cudaMalloc", 2999.3, 0.7),
                ("thread 41", "cudaFree", 6000, 5000),
                ("device 0, stream 7", "device_to_host", 1000, 1.5),
            ],
        )
        self.assertEqual([e["ts"] for e in events if e["name"] == "out of memory"], [6000])

    def test_a_real_logs_slices_do_not_overlap(self):
        events = json.loads(gpupool("export", "-f", "perfetto", FORMAT_1).stdout)["traceEvents"]
        slices = sorted((e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X")
        self.assertGreater(len(slices), 20)
        for (track, start, length), (next_track, next_start, _) in pairwise(slices):
            self.assertTrue(track != next_track or start + length <= next_start + 1e-6)

    def test_an_output_file_is_replaced_only_by_a_whole_export(self):
        log, output = self.save(sample_log(), "log"), self.save("precious", "output")
        gpupool(
            "export", "-f", "rmm", "-o", output, self.save(f"{sample_log()}x\n", "bad"), status=1
        )
        self.assertEqual(output.read_text(), "precious")
        self.assertIn(
            "replace the log", gpupool("export", "-frmm", log, "-o", log, status=2).stderr
        )
        gpupool("export", "-f", "rmm", "-o", output, log)
        self.assertEqual(
            sorted(path.name for path in self.folder.iterdir()), ["bad", "log", "output"]
        )
        self.assertEqual(output.read_text(), self.export("rmm"))

    def test_an_interruption_leaves_nothing_behind(self):
        output = self.save("precious", "output")
        signals = [signal.SIGTERM, signal.SIGALRM]
        with contextlib.suppress(OSError):
            os.close(os.open(self.folder, os.O_TMPFILE | os.O_WRONLY))
            signals.append(signal.SIGKILL)
        for words, number in product((("export", "-frmm", "-o"), ("report", "--html")), signals):
            command = [COMMAND, *words, output, "-"]
            with self.subTest(words[0], signal=number):
                with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
                    # More than a pipe holds, so it has begun to read when this returns.
                    process.stdin.write(str(sample_log()).encode() + b"\n" * 300_000)
                    process.stdin.flush()
                    process.send_signal(number)
                    self.assertEqual(process.wait(), -number)
                self.assertEqual(list(self.folder.iterdir()), [output])
                self.assertEqual(output.read_text(), "precious")

    def test_a_file_that_the_shell_opened_is_added_to(self):
        log = self.save(sample_log())
        for name, descriptor in (
            ("/dev/stdout", 1),
            ("/dev/stderr", 2),
            ("/dev/fd/3", 3),
            ("/proc/self/fd/3", 3),
        ):
            with self.subTest(name):
                output = self.save("kept\n")
                script = f'exec "$@" {descriptor}>>{shlex.quote(str(output))}'
                run(
                    "sh",
                    "-c",
                    script,
                    "sh",
                    COMMAND,
                    "export",
                    "-frmm",
                    "-o",
                    name,
                    log,
                    preload=(),
                )
                self.assertEqual(output.read_text(), "kept\n" + self.export("rmm"))

    def test_an_output_that_cannot_be_written(self):
        for path, cause in (("/dev/full", "No space"), (self.folder / "no/file", "No such file")):
            self.assertIn(cause, gpupool("export", "-frmm", "-o", path, FORMAT_1, status=1).stderr)
