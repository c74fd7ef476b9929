"""Fails the Nth allocation, for every N, once and for good. workload.c has the checks."""

import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.support import BUILD, SANITIZER, run

FOLDER = BUILD / "tests/faults"
FOR_GOOD = 1 << 30

# The limit is tight enough to release the cache now and then.
SETTINGS = {"GPUPOOL_LIMIT": "160M", "GPUPOOL_IDLE_RELEASE": "never"}
LOGGED = {"GPUPOOL_LOG": "/dev/null", "GPUPOOL_STACKS": "on"}
DEFERRED = {"GPUPOOL_FREE": "deferred"}
VARIANTS = ({}, {"GPUPOOL_INITIAL": "32M"}, DEFERRED, DEFERRED | {"GPUPOOL_SEGMENTS": "mapped"})


def firsts_of(calls, turn):
    """A sanitizer is slow to start, so there the variants share the calls out among them."""
    return range(turn, calls, 5) if SANITIZER else range(calls)


def workload(target, first, count, settings):
    library = FOLDER / "libfaulty.so"
    done = run(FOLDER / "workload", target, first, count, preload=[library], **settings)
    return {name: int(value) for name, value in map(str.split, done.stdout.splitlines())}


class Sweeps(unittest.TestCase):
    def sweep(self, target, count, turn=0, **more):
        """Gives how many calls were refused in each run."""
        settings = SETTINGS | more
        clean = workload(target, 0, 0, settings)
        self.assertEqual(clean["refusals"], 0)
        self.assertGreater(clean["calls"], 3)
        with ThreadPoolExecutor(2) as threads:
            firsts = firsts_of(clean["calls"], turn) if target == "host" else range(clean["calls"])
            outcomes = list(threads.map(lambda n: workload(target, n, count, settings), firsts))
        # What stays is the record of the device and of its context, with their empty tables.
        self.assertLess(clean["unfreed"], 12)
        for first, outcome in zip(firsts, outcomes, strict=True):
            self.assertLessEqual(outcome["unfreed"], clean["unfreed"], f"from call {first}")
        return [outcome["refusals"] for outcome in outcomes]

    def test_the_host_fails_and_the_program_never_sees_it(self):
        for count in (1, FOR_GOOD):
            for turn, more in enumerate((*VARIANTS, {"GPUPOOL_MODE": "observe"})):
                with self.subTest(count=count, **more):
                    self.assertEqual(set(self.sweep("host", count, turn, **more)), {0})

    def test_the_host_fails_while_blocks_are_spilled(self):
        spilling = SETTINGS | {"GPUPOOL_LIMIT": "80M", "GPUPOOL_SPILL": "1G"}
        spilling["GPUPOOL_SEGMENTS"] = "mapped"  # so that it exports nothing
        with ThreadPoolExecutor(2) as threads:
            sweep = partial(workload, "host", count=1, settings=spilling)
            clean = sweep(FOR_GOOD)
            outcomes = list(threads.map(sweep, range(0, clean["calls"], 29 if SANITIZER else 7)))
        self.assertEqual(clean["refusals"], 0)
        self.assertLessEqual(max(outcome["refusals"] for outcome in outcomes), 1)

    def test_the_host_fails_under_a_log(self):
        for count in (1, FOR_GOOD):
            with self.subTest(count=count):
                calls = workload("host", 0, 0, SETTINGS | LOGGED)["calls"]
                with ThreadPoolExecutor(2) as threads:
                    sweep = partial(workload, "host", count=count, settings=SETTINGS | LOGGED)
                    outcomes = list(threads.map(sweep, firsts_of(calls, count == 1)))
                self.assertEqual({outcome["refusals"] for outcome in outcomes}, {0})

    def test_the_driver_fails_once_and_the_call_is_rescued(self):
        for target in ("cuMemAlloc_v2", "cuMemHostAlloc", "cuEventCreate"):
            with self.subTest(target):
                # Under a tight limit, the failure could meet the ladder's last try.
                self.assertEqual(set(self.sweep(target, 1, GPUPOOL_LIMIT="1G")), {0})

    def test_the_driver_fails_for_good(self):
        for target in ("cuMemAlloc_v2", "cuMemHostAlloc"):
            for more in VARIANTS:
                with self.subTest(target, **more):
                    self.assertGreater(self.sweep(target, FOR_GOOD, **more)[0], 0)
