"""PyTorch's tensors, and the verdicts on them, with the real frameworks."""

import json
import re
import sys

from tests.cli.logs import WithFiles, bytes_of, gpupool
from tests.gpu.test_stacks import READ_SNAPSHOT
from tests.support import MIB, ROOT, needs, run, shares_card, whole_card
from tests.tensors.stand_in import ASYNC, EXPANDABLE, NO_RECLAIM, line_of, printed_by_gpupool

SHORTAGES = ROOT / "tests/gpu/workloads/shortages.py"
COUNTED = SHORTAGES.with_name("counted.py")
FINETUNE = ROOT / "tests/bench/programs/finetune.py"


class WithPyTorch(WithFiles):
    def job(self, script, words, status=0, **variables):
        options = {"simulated": False, "timeout": 300, "status": status, "PYTHONPATH": ROOT}
        return run(sys.executable, script, *words.split(), **options, **variables)


@shares_card
@needs("torch")
class Totals(WithPyTorch):
    def assert_agrees(self, words="", **variables):
        log = self.folder / "run.jsonl"
        done = self.job(COUNTED, words, GPUPOOL_LOG=log, **variables)
        allocated, reserved, lines, memory_events = json.loads(done.stdout.splitlines()[-1])
        verdict = self.report(log)["verdict"]
        self.assertEqual(verdict["tensor_bytes"], allocated)
        if not lines:
            return None
        self.assertEqual(verdict["framework_cached_bytes"], reserved - allocated)
        # PyTorch has no Python frames for the backward pass, and does not see cuBLAS.
        left_out = ("the backward pass", line_of("cuBLAS starts", COUNTED) + "<module>")
        ours = {k: v for k, v in bytes_of(verdict["lines"]).items() if k not in left_out}
        self.assertGreaterEqual(len(ours), 3)
        for name, size in ours.items():
            self.assertAlmostEqual(size, lines[name], delta=MIB, msg=name)
        largest = max(lines, key=lines.get)
        self.assertIn(largest, ours)
        return memory_events

    def test_the_default_allocator_with_a_graph_and_the_profiler(self):
        self.assertEqual(self.assert_agrees("graph profiled"), 2)

    @whole_card  # PyTorch takes pages until the card is full, and only then gives up
    def test_expandable_segments(self):
        self.assert_agrees("graph", **EXPANDABLE)

    def test_the_drivers_pools(self):
        self.assert_agrees(**ASYNC)

    def test_compiled(self):
        self.assert_agrees("compiled")

    def test_pytorchs_viewer_reads_the_tensors(self):
        log, snapshot = self.folder / "run.jsonl", self.folder / "snapshot"
        self.job(SHORTAGES, "holds", GPUPOOL_LOG=log, GPUPOOL_STACKS="on", **EXPANDABLE)
        gpupool("export", "--format=torch", "-o", snapshot, log)
        done = run(sys.executable, "-c", READ_SNAPSHOT, snapshot, preload=(), simulated=False)
        self.assertEqual(
            len(re.findall(r"= \w+\[\d+:16.0MiB\]", done.stdout)), 64, done.stdout[:2000]
        )


@shares_card
@needs("torch")
class Verdicts(WithPyTorch):
    def assert_verdict(self, script, words, limit, cause, **variables):
        done = self.job(script, words, 1, GPUPOOL_LIMIT=limit, **variables)
        lines = printed_by_gpupool(done)
        self.assertLessEqual(len(lines), 20)
        self.assertRegex(lines[-2], f"Cause: {cause}", "\n".join(lines))
        return "\n".join(lines)

    def assert_fits(self, script, words, limit, **variables):
        self.assertEqual(
            printed_by_gpupool(self.job(script, words, GPUPOOL_LIMIT=limit, **variables)), []
        )

    def test_the_line_that_holds_and_not_the_one_that_came_first(self):
        told = self.assert_verdict(SHORTAGES, "holds", "1500M", "(real need|`)")
        self.assertRegex(told, f"1 GiB +100%  {line_of('holds', SHORTAGES)}")

    def test_fragmentation(self):
        told = self.assert_verdict(SHORTAGES, "fragments", "2200M", "fragmentation")
        self.assertIn("40 MiB  other tensors", told)
        self.assert_fits(SHORTAGES, "fragments", "2200M", **EXPANDABLE)

    @needs("cupy")
    def test_gaps_that_another_library_lacks(self):
        self.assert_verdict(SHORTAGES, "fragments_then_cupy", "2400M", "fragmentation")
        self.assert_fits(SHORTAGES, "fragments_then_cupy", "2400M", **EXPANDABLE)

    def test_the_true_request(self):
        told = self.assert_verdict(SHORTAGES, "too_large", "2G", "the request", **EXPANDABLE)
        self.assertIn("A request for 6 GiB", told)

    def test_pytorchs_own_cap(self):
        self.assert_verdict(SHORTAGES, "capped", "none", "PyTorch's own cap")
        self.assert_fits(SHORTAGES, "capped changed", "none")

    def test_a_graph(self):
        self.assert_verdict(SHORTAGES, "graph", "2G", "real need, of CUDA graphs")
        self.assert_fits(SHORTAGES, "graph changed", "2G")

    @needs("cupy")
    def test_pytorchs_cache(self):
        self.assert_verdict(SHORTAGES, "then_cupy", "8G", "another library's cache", **NO_RECLAIM)
        self.assert_fits(SHORTAGES, "then_cupy changed", "8G", **NO_RECLAIM)

    @needs("cupy")
    def test_cupys_cache(self):
        self.assert_verdict(
            SHORTAGES, "after_cupy", "8G", "another library's cache. CuPy keeps 5 GiB", **NO_RECLAIM
        )
        self.assert_fits(SHORTAGES, "after_cupy changed", "8G", **NO_RECLAIM)

    @needs("jax")
    def test_jaxs_preallocation(self):
        self.assert_verdict(SHORTAGES, "after_jax", "8G", "JAX's preallocation")
        self.assert_fits(SHORTAGES, "after_jax", "8G", XLA_PYTHON_CLIENT_PREALLOCATE="false")

    def test_a_job_that_skips_batches(self):
        done = self.job(SHORTAGES, "skips_batches", GPUPOOL_LIMIT="2G", GPUPOOL_STATS="on")
        self.assertEqual(done.stderr.count("Cause: "), 1)
        self.assertIn("20 out-of-memory errors", done.stderr)

    @needs("transformers")
    def test_a_leak_in_a_fine_tune(self):
        told = self.assert_verdict(FINETUNE, "once leak", "8G", "a leak")
        self.assertRegex(
            told, rf"(?s){line_of('the leak', FINETUNE)}.*grew.*Cause: a leak. `\w+` keeps"
        )

    @needs("transformers")
    def test_the_way_from_a_limit_that_is_too_low_to_one_that_is_enough(self):
        self.assertNotIn(
            "grew", self.assert_verdict(FINETUNE, "once", "3G", "(activations|training)")
        )
        self.job(FINETUNE, "once", GPUPOOL_LOG=self.folder / "log")
        (limit,) = re.findall(r"GPUPOOL_LIMIT=(\w+)", gpupool("replay", self.folder / "log").stdout)
        self.assert_fits(FINETUNE, "once", limit)
