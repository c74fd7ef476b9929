"""Settings at work, and what the user is told, on simulated devices of 1000 MiB."""

import re
import unittest
from dataclasses import dataclass

from tests.support import MIB, PROGRAMS, ROOT, run, summary_counts


@dataclass
class Outcome:
    results: list
    driver_asks: list  # in MiB
    driver_frees: int
    lines: list

    def said(self, start):
        """The rest of the one line that starts so."""
        (rest,) = re.findall(f"(?m)^gpupool: +{start}(.*)", "\n".join(self.lines))
        return rest


def steps(script, driver=None, **settings):
    """As programs/steps.c, but with sizes in MiB."""
    words = [f"{w[0]}{int(float(w[1:]) * MIB)}" if w[0] in "+a" else w for w in script.split()]
    variables = {f"GPUPOOL_{name}": value for name, value in settings.items()}
    simulation = {"SIM_CAPACITY_MIB": 1000, "SIM_TRACE": 1} | (driver or {})
    done = run(PROGRAMS / "steps", *words, status=int("!" in words), **simulation, **variables)
    return Outcome(
        [int(code) for code in re.findall(r"result (\d+)", done.stdout)],
        [int(size) / MIB for size in re.findall(r"driver cuMemAlloc (\d+)", done.stdout)],
        done.stdout.count("driver cuMemFree"),
        # In a forked child, LeakSanitizer remarks on the threads that did not come along.
        re.sub(r"pid \d+", "pid N", re.sub(r"==\d+==Running.*\n", "", done.stderr)).splitlines(),
    )


# A large segment is cached from its first free, on a card that is smaller than the headroom.
CACHING = {"MAX_CACHED": "100%", "HEADROOM": 0}


class Ladder(unittest.TestCase):
    def test_steps_down_until_the_card_gives(self):
        outcome = steps("+4 +900", INITIAL="1030M", STATS="on")
        self.assertEqual(outcome.results, [0, 0])
        self.assertEqual(outcome.driver_asks, [1030, 1018, 1006, 994])
        self.assertEqual(
            outcome.lines[-1],
            "gpupool:   last rescue, of a 4 MiB request: tried a segment of 1.01 GiB, "
            "then 3 steps of 99% down to 994 MiB",
        )

    def test_ends_on_the_request(self):
        outcome = steps("+5", INITIAL="4000M", RETRY_RATE="0.8", RETRY_COUNT="2")
        self.assertEqual((outcome.results, outcome.lines), ([0], []))
        self.assertEqual(outcome.driver_asks, [4000, 3200, 2560, 5])

    def test_releases_the_cache_and_asks_again(self):
        outcome = steps("+600 -0 +701", **CACHING)
        self.assertEqual((outcome.results, outcome.lines), ([0, 0, 0], []))
        self.assertEqual(outcome.driver_asks, [600, 702, 701, 701])

    def test_the_initial_segment_gives_way(self):
        self.assertEqual(steps("+0.001 +950", INITIAL="90%").results, [0, 0])

    def test_a_small_request_falls_back_on_a_segment_that_fills_the_limit(self):
        outcome = steps("+4 +0.001", LIMIT="100M", INITIAL="100%")
        self.assertEqual((outcome.results, outcome.driver_asks), ([0, 0], [100]))

    def test_a_hopeless_request_does_not_wait(self):
        self.assertEqual(steps("+1001", OOM_WAIT="1000s").results, [2])

    def test_a_wait_ends(self):
        outcome = steps("+600 +600", OOM_WAIT="50ms", STATS="on")
        self.assertEqual(outcome.results, [0, 2])
        self.assertRegex(outcome.said("gpupool tried"), r"and kept on for \d+ ms.$")


class Settings(unittest.TestCase):
    def test_the_cache_is_released_before_the_limit_refuses(self):
        outcome = steps("+60 -0 +100 +2", LIMIT="100M", **CACHING)
        self.assertEqual((outcome.results, outcome.driver_asks), ([0, 0, 0, 2], [60, 100]))

    def test_limits_by_device(self):
        outcome = steps("+200 +100 @1 +502 +500", LIMIT="0:100M,1:50%")
        self.assertEqual(outcome.results, [2, 0, 0, 2, 0])

    def test_a_limit_above_the_card_is_clamped(self):
        self.assertEqual(
            steps("+4 +4", LIMIT="2G").lines,
            ["gpupool: GPUPOOL_LIMIT is 2 GiB, more than device 0 has; using its 1000 MiB"],
        )

    def test_percentages_are_of_the_limit(self):
        self.assertEqual(steps("+4", LIMIT="200M", INITIAL="50%").driver_asks, [100])

    def test_grow(self):
        outcome = steps("+4 +4 +70", GROW="64M", MAX_STRANDED="unlimited")
        self.assertEqual(outcome.driver_asks, [64, 70])

    def test_the_cache_cap(self):
        self.assertEqual(steps("+4 +4 -0 -1").driver_frees, 0)
        self.assertEqual(steps("+4 +4 -0 -1", MAX_CACHED="4M").driver_frees, 1)
        self.assertEqual(steps("+4 +4 -0 -1", MAX_CACHED="0").driver_frees, 2)

    def test_the_stranding_budget(self):
        self.assertEqual(steps("+100 -0 +4", **CACHING).driver_asks, [100, 4])
        self.assertEqual(steps("+100 -0 +4", MAX_STRANDED="96M", **CACHING).driver_asks, [100])

    def test_observe_counts_and_limits_but_does_not_pool(self):
        outcome = steps("+0.25 +0.25 x1 -0 +3 +98", MODE="observe", LIMIT="100M", STATS="on")
        self.assertEqual(outcome.results, [0, 0, 0, 0, 0, 2])
        self.assertEqual((outcome.driver_asks, outcome.driver_frees), ([0.25, 0.25, 3], 1))
        self.assertEqual(summary_counts("\n".join(outcome.lines)), [(4, 0)])

    def test_each_mistake_draws_one_line_and_the_program_goes_on(self):
        outcome = steps("+4 -0 +4", LIMIT="lots", LIMT="1G")
        self.assertEqual((outcome.results, outcome.driver_asks), ([0, 0, 0], [4]))
        self.assertEqual(len(outcome.lines), 2)

    def test_the_manual_has_each_setting_with_its_default(self):
        source = (ROOT / "src/base/settings.c").read_text()
        manual = (ROOT / "docs/settings.md").read_text()
        table = re.findall(r'\{PREFIX "(\w+)", "(.*?)"', source)
        self.assertIn(("MODE", "pool"), table)
        self.assertEqual(re.findall(r"(?m)^\| `GPUPOOL_(\w+)` \| `(.*?)` \|", manual), table)


class Reports(unittest.TestCase):
    def test_deferred_free_falls_back_with_one_line_before_cuda_12_5(self):
        line = "gpupool: GPUPOOL_FREE=deferred needs a driver for CUDA 12.5 or later; using sync"
        for version, lines in ((12040, [line]), (12050, [])):
            outcome = steps("+4 -0 +4 -1", {"SIM_VERSION": version}, FREE="deferred")
            self.assertEqual((outcome.driver_asks, outcome.lines), ([4], lines))

    def test_the_summary_is_by_device_and_not_repeated_by_a_child(self):
        self.assertEqual(
            steps("+3 -0 +3 fork @1 +0.5", STATS="on").lines,
            [
                "gpupool: device 0 (Simulated GPU), pid N",
                "gpupool:   2 allocations, 1 free, hit rate 50.0%, 0 retries, 0 failures",
                "gpupool:   peak live 3 MiB, peak held 4 MiB",
                "gpupool: device 1 (Simulated GPU), pid N",
                "gpupool:   1 allocation, 0 frees, hit rate 0.0%, 0 retries, 0 failures",
                "gpupool:   peak live 512 KiB, peak held 2 MiB",
            ],
        )

    def test_the_summary_says_when_nothing_was_seen(self):
        self.assertIn("made no cudaMalloc", steps("@0", STATS="on").lines[0])

    def test_the_summary_has_what_is_not_pooled(self):
        self.assertEqual(
            steps("a300 a100", STATS="on").said("not pooled: "), "2 allocations, peak live 400 MiB"
        )

    def test_the_limits_refusal_is_explained_at_once_and_once(self):
        self.assertEqual(
            steps("+40 +20 -1 +71 +71", LIMIT="100M").lines,
            [
                "gpupool: out of memory on device 0 (Simulated GPU), pid N",
                "gpupool:   A request for 71 MiB was refused by the limit of 100 MiB.",
                "gpupool:   Of the card's 1000 MiB, 960 MiB was free. The rest:",
                "gpupool:          40 MiB  the program's allocations",
                "gpupool:             0 B  gpupool's cache, and rounding",
                "gpupool:             0 B  other processes, and CUDA's contexts and kernels",
                "gpupool:   Cause: real need. 40 MiB is in use, and there is no room for 71 MiB "
                "more.",
                "gpupool:   To do: keep less on the card at once, for instance with smaller "
                "batches. The card itself has room beyond GPUPOOL_LIMIT, and gpupool replay finds "
                "a limit that is enough in the log of a run without it.",
                "gpupool:   gpupool tried a segment of 72 MiB, then exactly the request, then "
                "again after finishing pending frees and releasing 20 MiB of cache.",
            ],
        )

    def test_the_cards_refusal_is_explained_at_exit_unless_the_program_recovered(self):
        outcome = steps("+600 +700 +600")
        self.assertIn("never recovered", outcome.lines[0])
        self.assertEqual(outcome.said("A request for "), "600 MiB was refused by the card.")
        for script in ("+600 +600 -0 +600", "+600 +600 +300", "+600 +600" + " +1" * 100 + " !"):
            self.assertEqual(steps(script).lines, [], script)
        for script in ("+600 +600 +300 !", "+600 +600 @1 +600", "+600 +600 fork"):
            self.assertRegex(steps(script).said("Cause: "), "^real need", script)

    def test_stream_ordered_memory_is_not_taken_for_other_processes(self):
        for settings in ({}, {"LIMIT": "100%"}):
            outcome = steps("+2 a640 a640", **settings)
            self.assertEqual(outcome.results, [0, 0, 2])
            self.assertRegex(outcome.said("Cause: "), "^real need. 642 MiB is in use")

    def test_with_stats_a_few_failures_are_explained_and_with_off_none(self):
        script = "+600" + " +600" * 9
        lines = steps(script, STATS="on").lines
        self.assertEqual(sum("was refused by the card" in line for line in lines), 3)
        self.assertIn(
            "gpupool:   10 allocations, 0 frees, hit rate 0.0%, 0 retries, 9 failures", lines
        )
        self.assertEqual(steps(script, STATS="off", LIMIT="700M").lines, [])

    def test_stranding_that_explains_a_failure_is_reported_at_once(self):
        outcome = steps("+600 -0 +4 +700 -1 +700", MAX_STRANDED="unlimited", **CACHING)
        self.assertIn("596 MiB was stranded", outcome.said("Cause: "))
        self.assertIn("GPUPOOL_MAX_STRANDED", outcome.said("To do: "))

    def test_the_drivers_own_rounding_is_not_blamed_on_stranding(self):
        card = {"SIM_CAPACITY_MIB": 100}
        for script in ("+3 " * 26, "+1.25 " * 51, "+3 " * 24 + "+5"):
            outcome = steps(script, card)
            self.assertEqual(outcome.results[-1], 2)
            self.assertRegex(outcome.said("Cause: "), "^real need.*the driver's 2 MiB pages")
            self.assertEqual(steps(script, card, MODE="off").results, outcome.results)
        self.assertIn("beyond GPUPOOL_LIMIT", steps("+3 " * 26, LIMIT="100M").said("To do: "))

    def test_only_the_setting_that_stranded_the_bytes_is_named(self):
        initial = steps("+4 +700", INITIAL="600M")
        self.assertEqual(initial.said("To do: "), "set a smaller GPUPOOL_INITIAL.")
        split = steps("+4 +600 -1 +4 +700", INITIAL="4M", MAX_STRANDED="unlimited", **CACHING)
        self.assertEqual(split.said("To do: "), "set GPUPOOL_MAX_STRANDED=0.")

    def test_a_higher_limit_is_not_advised_where_the_card_is_too_small(self):
        self.assertNotIn("GPUPOOL_LIMIT", steps("+90 +950", LIMIT="100M").said("To do: "))


class RefusedExports(unittest.TestCase):
    """Each says why, and names a setting that then lets the export through."""

    def test_a_driver_whose_handles_are_laid_out_differently(self):
        script, driver = "+0.25 +0.25 x0 x1 x1", {"SIM_OTHER_HANDLES": 1}
        outcome = steps(script, driver)
        self.assertEqual(outcome.results[2:], [0, 801, 801])
        (line,) = outcome.lines
        self.assertRegex(line, "cudaIpcGetMemHandle refused.*GPUPOOL_MODE=observe")
        self.assertEqual(steps(script, driver, MODE="observe").results[2:], [0, 0, 0])

    def test_a_block_deep_in_the_initial_segment(self):
        script, driver = "+4094 +2 +4 x1 x2", {"SIM_CAPACITY_MIB": 8192}
        outcome = steps(script, driver, INITIAL="6G")
        self.assertEqual(outcome.results[3:], [0, 801])
        self.assertRegex(outcome.lines[0], "starts 4 GiB into its segment.*GPUPOOL_INITIAL to 4G")
        self.assertEqual(steps(script, driver, INITIAL="4G").results[3:], [0, 0])


class ComputeSanitizer(unittest.TestCase):
    def test_pooling_steps_aside_unless_a_mode_is_chosen(self):
        injected = {"NV_SANITIZER_INJECTION_PORT_BASE": 49152}
        outcome = steps("+0.25 -0 +0.25", injected)
        self.assertEqual(outcome.driver_asks, [0.25, 0.25])
        self.assertRegex(outcome.lines[0], "compute-sanitizer.*GPUPOOL_MODE=pool")
        outcome = steps("+0.25 -0 +0.25", injected, MODE="pool")
        self.assertEqual((outcome.driver_asks, outcome.lines), ([2], []))
