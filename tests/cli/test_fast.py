"""GPUPOOL_MODE=fast, as the command and a user's terminal see it."""

import json
import re
import shutil

from tests.cli.logs import MS, Log, WithFiles, churn, device_in, gpupool
from tests.lifetimes import TRACES, steps_of_trace
from tests.support import BUILD, LIBRARY, MIB, PROGRAMS, run

STEPS = PROGRAMS / "steps"
FAST = {"GPUPOOL_MODE": "fast"}


class Fast(WithFiles):
    def logged(self, *steps, **variables):
        log = self.folder / f"{len(list(self.folder.iterdir()))}.jsonl"
        self.done = run(STEPS, *steps, GPUPOOL_LOG=log, **variables)
        return log

    def replayed(self, *arguments):
        return json.loads(gpupool("replay", "--json", *arguments).stdout)[0]

    def test_an_export_is_refused_with_the_way_out(self):
        steps = (f"+{4 * MIB}", "x0")
        done = run(STEPS, *steps, **FAST)
        self.assertEqual(done.stdout, "result 0\nresult 801\n")
        name, value = re.search(r"Set (\w+)=(\w+)", done.stderr).groups()
        self.assertEqual(run(STEPS, *steps, **FAST, **{name: value}).stdout, "result 0\n" * 2)

    def test_a_program_with_mpi_gets_ordinary_segments_and_one_line(self):
        mpi = shutil.copy(BUILD / "tests/tensors/libc10.so", self.folder / "libmpi.so.40")
        library_path = f"{self.folder}:{BUILD}/tests/sim"
        steps = (f"+{4 * MIB}", f"+{8 * MIB}", "x1")
        done = run(STEPS, *steps, preload=(LIBRARY, mpi), LD_LIBRARY_PATH=library_path, **FAST)
        self.assertEqual(done.stdout, "result 0\n" * 3)
        self.assertRegex(done.stderr, r"\Agpupool: using ordinary segments.*uses MPI.*\n\Z")

    def test_replay_does_what_the_library_did(self):
        steps = [f"+{100 * MIB}", f"+{5 * MIB}", "-0", f"+{40 * MIB}", f"+{90 * MIB}", "-1"]
        log = self.logged(*steps, GPUPOOL_SEGMENTS="mapped", GPUPOOL_IDLE_RELEASE="never")
        device = device_in(self.report(log))
        self.assert_has(
            self.replayed(log),
            **{name: device[name] for name in ("hits", "peak_live_bytes", "peak_held_bytes")},
            smallest_limit_bytes=136 * MIB,
        )
        ordinary = self.logged(*steps)
        self.assertEqual(self.replayed(ordinary)["hits"], 0)
        self.assertEqual(self.replayed("--mode", "fast", ordinary)["hits"], device["hits"])
        self.assertGreater(device["hits"], 0)

    def test_the_traces_hit_and_hold_little(self):
        for path in TRACES:
            with self.subTest(path.name):
                outcome = self.replayed("--mode", "fast", path)
                live = outcome["peak_live_bytes"]
                most = 1.35 * live if "cupy" in path.name else 1.15 * live + 64 * MIB
                self.assertLessEqual(outcome["peak_held_bytes"], most)
                self.assertGreater(outcome["hit_rate"], 0.95)

    def test_the_traces_hit_the_same_bound_in_the_library_which_defers_frees(self):
        (path,) = (path for path in TRACES if "gpt2-train" in path.name)
        settings = {"GPUPOOL_STATS": "on", "GPUPOOL_IDLE_RELEASE": "never", **FAST}
        done = run(STEPS, *steps_of_trace(path), SIM_CAPACITY_MIB=80 << 10, **settings)
        live, held = re.search(r"peak live (\S+) GiB, peak held (\S+) GiB", done.stderr).groups()
        self.assertLessEqual(float(held), 1.15 * float(live) + 1 / 16)

    def test_the_page_shows_a_block_across_its_handles(self):
        page = gpupool("report", "--html", "-", self.logged(f"+{96 * MIB}", **FAST)).stdout
        data = json.loads(re.search('type="application/json">([^<]*)', page)[1])
        (segment,) = device_in(data)["holders"][0]["map"]["segments"]
        self.assertEqual(segment["size"], 96 * MIB)

    def advice_on(self, log):
        pieces = self.report(log.end(t=log.t))["advice"]
        return "".join(piece["text"] for piece in pieces if piece["topic"] == "fast_mode")

    def test_the_report_says_what_it_would_work_on(self):
        self.assertIn("100 ms in misses and 0 ns in frees", self.advice_on(churn(Log())))
        self.assertEqual(self.advice_on(churn(Log(settings={"MODE": "fast"}))), "")
        self.assertEqual(self.advice_on(churn(Log(), segments=False)), "")

    def test_it_warns_of_exports(self):
        log = self.logged(f"+{4 * MIB}", f"+{MIB}", "x0", "x1")
        (export,) = [line for line in log.read_text().splitlines() if '"export"' in line]
        exporting = churn(Log(), duration=MS).add(**json.loads(export) | {"t": None})
        self.assertRegex(self.advice_on(exporting), "0 ns in misses.*GPUPOOL_SEGMENTS=ordinary")
