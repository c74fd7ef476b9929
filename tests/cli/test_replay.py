"""`gpupool replay` foretells what the library does, here on the simulated driver."""

import json

from tests.cli.logs import GIB, SECOND, Log, WithFiles, device_in, gpupool
from tests.lifetimes import TRACES, random_steps
from tests.support import MIB, PROGRAMS, run


def replay(path, *flags, **variables):
    (row,) = json.loads(gpupool("replay", "--json", *flags, path, **variables).stdout)
    return row


class AgainstTheLibrary(WithFiles):
    def live(self, steps, **settings):
        """Gives the log, and the report on its device."""
        path = self.folder / "log"
        path.unlink(missing_ok=True)
        variables = {f"GPUPOOL_{name}": value for name, value in settings.items()}
        variables |= {"GPUPOOL_LOG": path, "GPUPOOL_IDLE_RELEASE": "never"}
        run(PROGRAMS / "replay", 0, stdin="\n".join(steps) + "\n", **variables)
        return path, device_in(self.report(path))

    def test_hits_and_peaks(self):
        for seed, settings in enumerate(
            (
                {},
                {"MAX_STRANDED": "unlimited"},
                {"INITIAL": "200M"},
                {"GROW": "16M"},
                {"MAX_CACHED": 0},
            )
        ):
            with self.subTest(**settings):
                path, live = self.live(random_steps(seed, 100, 60 * MIB), **settings)
                replayed = replay(path)
                self.assert_has(replayed, refused=0, peak_live_bytes=live["peak_live_bytes"])
                # Addresses break ties between equal fits, and the driver's are its own.
                self.assertAlmostEqual(replayed["hits"], live["hits"], delta=live["hits"] / 50)
                self.assertAlmostEqual(
                    replayed["peak_held_bytes"] / live["peak_held_bytes"], 1, delta=0.02
                )

    def test_the_smallest_limit_does_and_a_mebibyte_less_does_not(self):
        for seed in range(3):
            steps = random_steps(seed, 100, 60 * MIB)
            path, _ = self.live(steps, MODE="observe")
            limit = replay(path)["smallest_limit_bytes"]
            self.assertGreater(replay(path, "--limit", limit - MIB)["refused"], 0)
            self.assertEqual(self.live(steps, LIMIT=limit)[1]["failures"], 0)
            self.assertGreater(self.live(steps, LIMIT=limit - MIB)[1]["failures"], 0)


class Settings(WithFiles):
    def twice(self, pause=0, **options):
        log = Log(**options)
        log.free(log.alloc(8 * MIB))
        log.alloc(8 * MIB, t=log.t + pause)
        return self.save(log)

    def test_a_flag_overrides_a_variable_which_overrides_the_log(self):
        path = self.twice(settings={"MAX_CACHED": "0", "MODE": "observe"})
        self.assertEqual(replay(path)["hits"], 0)
        self.assertEqual(replay(path, GPUPOOL_MAX_CACHED="auto")["hits"], 1)
        self.assertEqual(replay(path, "--max-cached=1M", GPUPOOL_MAX_CACHED="auto")["hits"], 0)
        self.assertEqual(replay(path, "--max-cached=auto", "--mode=observe")["hits"], 0)
        self.assertIn("GPUPOOL_MAX_CACHED=0\n", gpupool("replay", path).stdout)

    def test_a_list_of_devices_replaces_the_logs_value_for_the_others_too(self):
        path = self.twice(settings={"LIMIT": "1M"})
        self.assertEqual(
            [replay(path, *flags)["refused"] for flags in ([], ["--limit=1:1M"])], [2, 0]
        )

    def test_idle_segments_go_back(self):
        self.assertEqual(replay(self.twice(SECOND // 2))["hits"], 1)
        self.assertEqual(replay(self.twice(2 * SECOND))["hits"], 0)
        self.assertEqual(replay(self.twice(2 * SECOND), "--idle-release=never")["hits"], 1)

    def test_memory_that_is_not_pooled_counts_against_the_limit(self):
        log = Log()
        log.free(log.alloc(8 * MIB))
        log.alloc(20 * MIB, kind="mapped")
        log.alloc(GIB, kind="pinned")
        log.alloc(4 * MIB)
        self.assert_has(replay(self.save(log)), allocations=3, smallest_limit_bytes=24 * MIB)

    def test_a_card_that_is_too_small(self):
        path = self.twice()
        self.assert_has(replay(path, "--card-size=4M"), refused=2, smallest_limit_bytes=None)
        self.assertIn("the card is too small", gpupool("replay", "--card-size=4M", path).stdout)

    def test_a_limit_is_named_only_for_a_whole_run_and_has_a_margin(self):
        def limits(finish, library="/lib/libown.so"):
            log = Log()
            log.alloc(1000 * MIB, stack=log.stack(library=library))
            path = self.save(finish(log))
            text = gpupool("replay", path).stdout.partition("smallest limit")[2]
            return " ".join(text.split()), replay(path)["safe_limit_bytes"]

        safe = "safe limit GPUPOOL_LIMIT=1052M"
        self.assertEqual(limits(Log.end), (f"1000 MiB {safe}", 1052 * MIB))
        self.assertRegex(limits(Log.end, "/libc10_cuda.so")[0], f"^unknown: .*PyTorch's.*{safe}$")
        self.assertIsNone(limits(Log.end, "/jax_plugins/plugin.so")[1])
        for finish in (str, lambda log: log.end(1), lambda log: log.oom(GIB).end()):
            text, limit = limits(finish)
            self.assertRegex(text, "^unknown: the log is not of a whole run")
            self.assertEqual(("GPUPOOL_LIMIT" in text, limit), (False, None))

    def test_a_recorded_program(self):
        (trace,) = (path for path in TRACES if "gpt2-train" in path.name)
        row = replay(trace)
        self.assertEqual((row["allocations"], row["peak_live_bytes"] // MIB), (33362, 23322))
        self.assertLessEqual(row["peak_held_bytes"], 1.5 * row["peak_live_bytes"] + 64 * MIB)
        self.assertGreater(replay(trace, "--max-stranded=unlimited")["hits"], row["hits"])
