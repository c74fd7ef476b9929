"""The benchmarks' own logic, with small Python programs in place of the contenders."""

import math
import platform
import random
import sys
import tempfile
import unittest
from pathlib import Path

from tests.bench import compare, report, spill
from tests.bench.measure import measure_row
from tests.bench.ratio import Estimate, ratio
from tests.bench.results import Cell, Results
from tests.bench.rows import ASYNC, BARE, CUB, DEFERRED, STAGES, SYNC, Entry, Row, peak_live
from tests.bench.stock import parse_turns
from tests.support import ROOT, SANITIZER, not_applicable, run

# Its time is the number of turns that all contenders have taken, and its result is its own count.
COUNTER = """
import sys
print("a library's chatter\\nready", flush=True)
own = 0
while sys.stdin.read(1):
    own += 1
    with open(sys.argv[1], "a") as turns:
        turns.write("x")
        count = turns.tell()
    print(count, own, flush=True)
"""


class Turns(unittest.TestCase):
    def measure(self, cold, processes=1, **more):
        with tempfile.NamedTemporaryFile() as turns:
            counter = Entry([sys.executable, "-c", COUNTER, turns.name])
            row = Row("row", {BARE: counter, CUB: counter} | more, cold, processes=processes)
            return measure_row(row, 3, lambda: 1000 - 10 * Path(turns.name).stat().st_size)

    def test_contenders_alternate_after_an_untimed_turn_for_memory(self):
        cells = self.measure(cold=False)
        self.assertEqual(cells[BARE], Cell([4, 5, 8], ["2", "3", "4"], held=10))
        self.assertEqual(cells[CUB], Cell([3, 6, 7], ["2", "3", "4"], held=10))

    def test_another_build_meets_each_of_our_contenders_and_no_peer(self):
        (row,) = compare.paired(
            [Row("pair", {BARE: Entry([]), SYNC: Entry([], preloaded=True)}), Row("own", {})],
            Path("old.so"),
        )
        libraries = [entry.library.name for entry in row.entries.values()]
        self.assertEqual(libraries, ["libgpupool.so", "old.so"])
        cells = dict(zip(row.entries, (Cell([3, 3]), Cell([2, 2])), strict=True))
        self.assertEqual(
            list(compare.table_rows("pair", cells)),
            ["| pair | gpupool | 2 us ±0% | 3 us ±0% | **+50.0% (+50.0% to +50.0%)** |"],
        )

    def test_a_cold_row_has_a_new_process_for_each_turn(self):
        expected = Cell([3, 5, 7], ["1"] * 3, held=10, processes=3)
        self.assertEqual(self.measure(cold=True)[BARE], expected)

    def test_processes_of_a_contender_take_turns_for_one_cell(self):
        cells = self.measure(cold=False, processes=2)
        for name, times in ((BARE, [8, 11, 14, 6, 9, 16]), (CUB, [5, 12, 15, 7, 10, 13])):
            self.assertEqual(cells[name], Cell(times, list("234234"), held=10, processes=2))

    def test_the_fourth_process_starts_when_the_first_three_have_ended(self):
        cell = self.measure(cold=False, processes=4)[BARE]
        self.assertEqual(cell.results, list("234" * 4))
        self.assertEqual(cell.microseconds[-3:], [28, 29, 32])

    def test_a_failure_costs_only_its_own_cell(self):
        dying = Entry([sys.executable, "-c", "print('ready'); input(); exit('out of memory')"])
        cells = self.measure(cold=False, **{ASYNC: dying})
        self.assertEqual(cells[ASYNC].failure, "out of memory")
        self.assertEqual(len(cells[BARE].microseconds), 3)


# Prints how many allocations gpupool has seen: at first, after one in a bypass, and after one more.
BYPASSING = """
import ctypes, gpupool
from tests.bench.programs.bypass import Bypass
cuda, context, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
def allocate():
    assert cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(8)) == 0
    print(gpupool.stats(0).allocations)
    assert cuda.cuMemFree_v2(block) == 0
assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
allocate()
with Bypass().applied():
    allocate()
allocate()
"""


class InOneProcess(unittest.TestCase):
    @not_applicable(SANITIZER or platform.machine() != "x86_64", "it patches x86-64 code in Python")
    def test_a_bypass_takes_gpupool_out_of_the_way_while_it_lasts(self):
        done = run(sys.executable, "-c", BYPASSING, PYTHONPATH=f"{ROOT}:{ROOT}/src/python")
        self.assertEqual(done.stdout.split(), ["1", "1", "2"])

    def test_processes_that_take_a_turn_together_give_it_one_time(self):
        printed = "w ours 9 a\nw ours 11 a\nw bare 20 a\nw bare 20 b\nw bare 30 a\nw bare 30 a\n"
        self.assertEqual(
            parse_turns(printed, 2, SYNC),
            {"w": {SYNC: Cell([10], ["a"]), BARE: Cell([20, 30], ["a", "b"])}},
        )


class Ratios(unittest.TestCase):
    def cells(self, chance, processes, by_process):
        """Times in the ratio 1.02, on a host whose speed drifts far more than that."""
        drift = [chance.lognormvariate(0, 0.3) for _ in range(30 * processes)]
        for time in (102, 100):
            own = [chance.lognormvariate(0, by_process) for _ in range(processes)]
            noise = [own[n // 30] * chance.lognormvariate(0, 0.01) for n in range(len(drift))]
            times = [time * a * b for a, b in zip(drift, noise, strict=True)]
            yield Cell(times, processes=processes)

    def test_the_interval_holds_the_true_ratio_19_times_in_20(self):
        chance = random.Random(1)
        for processes, by_process in ((1, 0), (3, 0.03), (6, 0.03)):
            found = [ratio(*self.cells(chance, processes, by_process)) for _ in range(500)]
            held = sum(each.low < 1.02 < each.high for each in found)
            self.assertIn(held, range(460, 490), processes)

    def test_drift_does_not_widen_it(self):
        found = ratio(*self.cells(random.Random(1), 1, 0))
        self.assertLess(found.high - found.low, 0.02)

    def test_one_turn_settles_nothing(self):
        self.assertEqual(ratio(Cell([2]), Cell([1])), Estimate(2, 0, math.inf))


def pair_row(**microseconds):
    names = {"bare": BARE, "sync": SYNC, "deferred": DEFERRED, "peer": ASYNC}
    cells = {names[key]: Cell([time] * 2, ["same"], 4 << 20) for key, time in microseconds.items()}
    return Results("a card", {"pair, 4 MiB": cells})


class Reports(unittest.TestCase):
    def test_one_slow_size_or_poor_overlap_misses_a_target(self):
        def problems(small_copy, prefetched):
            stages = zip(STAGES, (100, 110, 210, prefetched), strict=True)
            rows = {
                "copy from device, 1 MiB": {BARE: Cell([100] * 2), SYNC: Cell([small_copy] * 2)},
                "copy to device, 64 MiB": {BARE: Cell([900] * 2), SYNC: Cell([300] * 2)},
                "copy, prefetch example": {name: Cell([time]) for name, time in stages},
            }
            return report.problems(Results("a card", rows))

        self.assertEqual(problems(102, 119), [])
        self.assertEqual(problems(104, 119), ["missed: copy: the worst size, slower by"])
        self.assertEqual(problems(102, 121), ["missed: copy: time hidden by the prefetch example"])

    def test_one_stray_turn_does_not_set_the_spread(self):
        self.assertEqual(report.cell_text(Cell([9, 9, 10, 11, 50])), "10 us ±10%")

    def test_a_lost_row_names_the_winner(self):
        row = report.table_row(pair_row(bare=2000, sync=1.5, deferred=1.2, peer=1), "pair, 4 MiB")
        self.assertIn("| 2 ms ±0%, 4 MiB | 1.5 us", row)
        self.assertTrue(row.endswith("| **cudaMallocAsync**, by 20.0% |"))

    def test_a_missed_floor_is_a_problem_and_a_missed_goal_is_not(self):
        self.assertEqual(report.problems(pair_row(bare=101, sync=1, deferred=1, peer=1)), [])
        self.assertEqual(
            report.problems(pair_row(bare=99, sync=1)),
            ["missed: pair, 4 MiB: gpupool against bare driver"],
        )

    def test_an_interval_on_both_sides_of_a_target_settles_nothing(self):
        def outcome(*ours):
            cells = {BARE: Cell([100] * 4), SYNC: Cell(list(ours))}
            table = report.targets_table(Results("a card", {"stock, fine-tune": cells}))
            return next(line for line in table if "fine-tune: " in line).split(" | ")[-1]

        self.assertEqual(outcome(100.4, 100.5, 100.5, 100.6), "met |")
        self.assertEqual(outcome(98, 100, 101, 103), "not settled |")
        self.assertEqual(outcome(101.4, 101.5, 101.5, 101.6), "**MISSED** |")

    def test_problems_include_another_result_and_a_failure_of_ours(self):
        results = pair_row(bare=101, sync=1, deferred=1)
        results.rows["pair, 4 MiB"][SYNC].results = ["other"]
        results.rows["pair, 4 MiB"][DEFERRED].failure = "crashed"
        self.assertEqual(
            report.problems(results),
            ["failed: pair, 4 MiB: gpupool, deferred", "results differ: pair, 4 MiB"],
        )

    def test_a_saved_run_loads_whole(self):
        results = pair_row(bare=100, sync=1)
        with tempfile.TemporaryDirectory() as folder:
            results.save(Path(folder) / "run.json")
            self.assertEqual(Results.load(Path(folder) / "run.json"), results)

    def test_so_does_one_that_an_editor_saved_again(self):
        results = pair_row(bare=100, sync=1)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "run.json"
            for encoding in ("utf-8-sig", "utf-16"):
                results.save(path)
                path.write_text(path.read_text(), encoding, newline="\r\n")
                self.assertEqual(Results.load(path), results)

    def test_a_damaged_run_is_refused_with_its_cause(self):
        damages = [
            ("100", "Infinity", "pair, 4 MiB: bare driver: inf is not a time"),
            ("100", "NaN", "nan is not a time"),
            ("100", '"100"', "'100' is not a time"),
            ("100", "0", "0 is not a time"),
            ("100,\n     100", "", "bare driver: it has neither times nor a failure"),
            ("4194304", "null", "bare driver: None is not a number"),
            ("0.25", '"n/a"', "start: 'n/a' is not a number"),
            ('"a card"', "null", "the card has no name"),
            ('"card"', '"kart"', "it lacks 'card'"),
        ]
        results = pair_row(bare=100, sync=1)
        results.host["start"] = 0.25
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "run.json"
            for good, bad, cause in damages:
                results.save(path)
                path.write_text(path.read_text().replace(good, bad))
                with self.subTest(bad), self.assertRaisesRegex(ValueError, cause):
                    Results.load(path)

    def test_peak_live(self):
        self.assertEqual(peak_live(["+5", "+7", "-0", "+6", "-1", "+1"]), 13)


class SpillingTargets(unittest.TestCase):
    def are_met(self, job, slowdown, where_nothing_moves=None, allocator="default"):
        """For each of its rows that has a target. It needs 130 bytes, and 1 s where it fits."""
        runs, judged = {}, []
        for roomy in (spill.Setup(job, each) for each in spill.ALLOCATORS):
            runs[roomy] = spill.Run([], [1] * 9, 130)
            for setup in spill.tight_setups(roomy, 130):
                if step := where_nothing_moves if setup.segments == "ordinary" else slowdown:
                    runs[setup] = spill.Run([], [step] * 9, 130)
                if step and setup.allocator == allocator:
                    judged.append(spill.judge(setup, runs, bus=0.01)[1])
        return [is_met for is_met in judged if is_met is not None]

    def test_lora_may_add_half_as_much_again_as_the_bus(self):
        self.assertEqual(self.are_met("lora", 1.44), [False, True, True, True])
        self.assertEqual(self.are_met("lora", 1.46), [False, False, True, False])

    def test_a_fine_tune_is_held_against_a_run_in_which_nothing_moves(self):
        self.assertEqual(self.are_met("wide_finetune", 3, 3.1), [True, True])
        self.assertEqual(self.are_met("wide_finetune", 3, 2.9), [False, False])

    def test_the_deep_one_has_bounds_of_its_own_too(self):
        self.assertEqual(self.are_met("deep_finetune", 1.5, 3), [False, True])

    def test_expandable_segments_are_held_against_the_same_run(self):
        self.assertEqual(self.are_met("finetune", 3, 3.1, "expandable"), [True, True])
        self.assertEqual(self.are_met("finetune", 1.1, 1.05, "expandable"), [False, False])

    def test_without_that_run_only_a_missed_bound_is_known(self):
        self.assertEqual(self.are_met("deep_finetune", 1.5), [False])
        self.assertEqual(self.are_met("wide_finetune", 1.1), [])

    def test_a_job_that_the_host_paces_is_timed_anew_before_each_row(self):
        deep, wide = (spill.Setup(job) for job in ("deep_finetune", "wide_finetune"))
        rows = [spill.over(deep, 130, 14), spill.over(deep, 130, 30), spill.over(wide, 130, 14)]
        self.assertEqual(list(spill.with_baselines(rows)), [deep, rows[0], deep, *rows[1:]])
