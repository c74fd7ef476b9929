"""Who holds the memory, in real frameworks."""

import json
import pickle
import shutil
import subprocess
import sys
import unittest

from tests.cli.logs import WithFiles, bytes_of, gpupool
from tests.support import MIB, ROOT, needs, run, shares_card

WORKLOADS = ROOT / "tests/gpu/workloads"

READ_SNAPSHOT = """
import pickle, sys
from torch.cuda import _memory_viz as viz
snapshot = pickle.load(open(sys.argv[1], "rb"))
print(viz.segsum(snapshot), viz.trace(snapshot))
print(viz.memory(snapshot, str), viz.segments(snapshot, str))
assert "base64" in viz.trace_plot(snapshot) and "base64" in viz.segment_plot(snapshot)
"""


def line_of(source, comment, function):
    lines = (WORKLOADS / source).read_text().splitlines()
    (number,) = [i + 1 for i, line in enumerate(lines) if line.endswith(comment)]
    return f"{source}:{number} in {function}"


@shares_card
class Stacks(WithFiles):
    def holders(self, *command, **options):
        self.log = self.folder / "run.jsonl"
        self.log.unlink(missing_ok=True)
        gpupool("run", "--stacks", "--log", self.log, *command, simulated=False, **options)
        report = json.loads(gpupool("report", "--json", self.log).stdout)
        return report["processes"][0]["devices"][0]["holders"]

    def run_out_of_memory(self, **variables):
        return self.holders(
            "--limit=1G", sys.executable, WORKLOADS / "mixed.py", status=1, **variables
        )

    @needs("torch", "cupy")
    def test_the_lines_of_both_frameworks_are_named(self):
        pytorch = line_of("mixed.py", "# PyTorch", "load_batch")
        expected = {
            pytorch: 6 * 96 * MIB,
            line_of("mixed.py", "# CuPy", "make_table"): 6 * 64 * MIB,
            line_of("mixed.py", "# thread", "prefetch"): 48 * MIB,
        }
        for variables in ({}, {"PYTORCH_NO_CUDA_MEMORY_CACHING": 1, "GPUPOOL_FREE": "deferred"}):
            failure = self.run_out_of_memory(**variables)[-2]
            self.assertEqual(bytes_of(failure["lines"]), expected)
            self.assert_has(failure["request"], name=pytorch, size=96 * MIB)
            self.assertEqual(
                bytes_of(failure["libraries"]), {"PyTorch": 624 * MIB, "CuPy": 384 * MIB}
            )
            self.assertIn(f"It came from {pytorch}", gpupool("report", self.log).stdout)

    @needs("torch", "cupy")
    def test_pytorch_reads_the_snapshot(self):
        self.run_out_of_memory()
        snapshot = self.folder / "snapshot.pickle"
        gpupool("export", "--format=torch", "-o", snapshot, self.log)
        printed = run(
            sys.executable, "-c", READ_SNAPSHOT, snapshot, preload=(), simulated=False
        ).stdout
        self.assertIn("raise OutOfMemoryError # 96.0MiB requested", printed)
        self.assertIn(line_of("mixed.py", "# CuPy", "make_table").replace(" in ", ":"), printed)
        # Python has freed the tensors by the end, so they are only in the history.
        (history,) = pickle.loads(snapshot.read_bytes())["device_traces"]
        tensor = next(e for e in history if e["action"] == "alloc" and e["size"] == 96 * MIB)
        self.assertRegex(" ".join(f["name"] for f in tensor["frames"]), "c10::cuda::.* load_batch")

    @needs("torch")
    def test_the_backward_pass_is_named_by_its_steps(self):
        script = "import torch\nx = torch.ones(9, 9).cuda().requires_grad_()\n"
        script += "(x @ x).sum().backward()"
        moments = self.holders(sys.executable, "-c", script)
        self.assertIn("MmBackward0 in the backward pass", bytes_of(moments[0]["lines"]))

    @unittest.skipUnless(shutil.which("nvcc"), "needs nvcc")
    def test_the_lines_of_a_cuda_program_are_named(self):
        program = self.folder / "sorter"
        subprocess.run(
            ["nvcc", "-g", "-O2", "-arch=native", "-o", program, WORKLOADS / "sorter.cu"],
            check=True,
        )
        expected = {
            line_of("sorter.cu", "// Thrust", "app::hold"): 64 * MIB,
            line_of("sorter.cu", "// direct", "app::hold"): MIB,
        }
        self.assertEqual(bytes_of(self.holders(program)[0]["lines"]), expected)
