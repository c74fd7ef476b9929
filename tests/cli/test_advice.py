"""Which setting a report says to change."""

import re

from tests.cli.logs import GIB, MS, SECOND, Log, WithFiles, churn, device_in, gpupool
from tests.support import MIB, PROGRAMS, run

PYTORCH = "/site-packages/torch/lib/libc10_cuda.so"
FULL = {"live": 15 * GIB, "held": 15 * GIB, "used": 16 * GIB}


class Advice(WithFiles):
    def assert_advises(self, log, topic, words):
        pieces = self.report(log if topic == "cut_log" else log.end(t=log.t))["advice"]
        (piece,) = [piece for piece in pieces if piece["topic"] != "fast_mode"]
        self.assertEqual(piece["topic"], topic)
        self.assertIn(words, piece["text"])
        self.assertIn(words, " ".join(self.text(log).partition("\nNotes\n")[0].split()))

    def test_a_frameworks_own_cache(self):
        log = Log()
        for _ in range(50):
            log.segment(20 * MIB, duration=MS)
            log.alloc(20 * MIB)
        self.assert_advises(
            log.add("retry", t=SECOND, device=0), "nothing_to_gain", "nothing to gain here"
        )

    def test_a_pool_that_works(self):
        log = Log()
        log.segment(4 * MIB, duration=MS)
        self.assert_advises(churn(log, segments=False, hits=True), "nothing_to_gain", "may be sav")
        log = Log()
        log.segment(4 * MIB, duration=MS)
        for _ in range(300):
            log.free(log.alloc(4 * MIB, reused=True))
        self.assert_advises(log, "nothing_to_gain", "is saving")

    def test_small_blocks_that_are_never_freed_save_no_time(self):
        log = Log()
        log.segment(2 * MIB, duration=MS)
        for _ in range(100):
            log.alloc(1024, reused=True)
        self.assert_advises(log, "nothing_to_gain", "nothing to gain here")
        self.assertEqual(device_in(self.report(log))["most_saved_ns"], 0)

    def test_a_cut_log_does_not_show_that_there_is_nothing_to_gain(self):
        log = Log()
        log.alloc(MIB, t=2 * SECOND)
        self.assert_advises(log, "cut_log", "stops after 2.00 s with no exit")

    def test_a_cache_that_grows_is_not_called_a_leak(self):
        def growing(library):
            log = Log()
            stack = log.stack(library=library)
            for second in range(80):
                log.alloc(20 * MIB, t=second * SECOND, stack=stack)
            return log

        self.assert_advises(growing("/lib/libown.so"), "growth", "Look for a leak")
        self.assert_advises(growing(PYTORCH), "nothing_to_gain", "")
        failure, growth = self.report(growing(PYTORCH).oom(GIB, **FULL | {"live": 2 * GIB}))[
            "advice"
        ]
        self.assertIn("real need, or fragmentation in PyTorch's cache", failure["text"])
        self.assertRegex(growth["text"], "PyTorch's cache kept growing.*but so do sizes that vary")

    def test_the_note_on_a_cache_is_left_out_where_the_calls_show_that_it_was_off(self):
        for size, freed, has_note in (
            (4 * MIB, True, True),
            (512, False, True),
            (512, True, False),
        ):
            log = Log()
            stack = log.stack(library=PYTORCH)
            for _ in range(10):
                block = log.alloc(size, stack=stack)
                if freed:
                    log.free(block)
            notes = " ".join(self.report(log)["notes"])
            self.assertEqual("Under PyTorch's own cache" in notes, has_note, (size, freed))

    def test_jax_that_frees_its_pages_has_no_cache(self):
        for freed in (False, True):
            log = Log()
            stack = log.stack(library="/site-packages/jax_plugins/xla_cuda13/xla_cuda_plugin.so")
            for _ in range(10):
                block = log.alloc(4 * MIB, kind="mapped", stack=stack)
                if freed:
                    log.free(block)
            self.assertEqual("JAX's own cache" in " ".join(self.report(log)["notes"]), not freed)

    def test_each_cause_of_a_failure(self):
        for size, fields, words in (
            (GIB, {"cause": "limit", "held": 2 * GIB}, "room beyond GPUPOOL_LIMIT"),
            (GIB, FULL | {"live": 14 * GIB, "stranded": GIB}, "GPUPOOL_MAX_STRANDED=0"),
            (GIB, FULL | {"live": GIB, "held": GIB}, "other processes. 15 GiB of the card"),
            (GIB, FULL, "real need"),
            (17 * GIB, {}, "larger than the card"),
            (17 * GIB, {"cause": "limit"}, "larger than the card"),
            (2 * GIB, FULL | {"cause": "limit"}, "real need"),
            (GIB, {}, "did not say what else was on the card"),
            (GIB, {"kind": "pinned", "cause": "host"}, "could not pin 1 GiB"),
        ):
            with self.subTest(words):
                self.assert_advises(Log().oom(size, **fields), "failure", words)

    def job(self, sizes, **settings):
        """On a card of 1000 MiB. Gives the library's own log, and whether all calls succeeded."""
        path = self.folder / f"{len(list(self.folder.iterdir()))}.jsonl"
        words = [size if isinstance(size, str) else f"+{size * MIB}" for size in sizes]
        variables = {f"GPUPOOL_{name}": value for name, value in settings.items()}
        done = run(PROGRAMS / "steps", *words, SIM_CAPACITY_MIB=1000, GPUPOOL_LOG=path, **variables)
        return path, set(re.findall(r"result (\d+)", done.stdout)) == {"0"}

    def failing(self, sizes, **settings):
        path, succeeded = self.job(sizes, **settings)
        self.assertFalse(succeeded)
        return self.report(path)["advice"][0]["text"]

    def test_the_way_to_a_limit_leads_to_one_that_is_enough(self):
        sizes = [60, 50, "-0", 200]
        advice = self.failing(sizes, LIMIT="100M")
        self.assertRegex(advice, "beyond GPUPOOL_LIMIT.*gpupool replay")
        self.assertNotIn("GPUPOOL_LIMIT=", advice)
        (limit,) = re.findall(r"GPUPOOL_LIMIT=(\w+)", gpupool("replay", self.job(sizes)[0]).stdout)
        self.assertTrue(self.job(sizes, LIMIT=limit)[1])

    def test_pinning_less_succeeds(self):
        failed = run(PROGRAMS / "steps", f"p{200 * MIB}", SIM_HOST_MIB=100)
        self.assertIn("To do: pin less at once", failed.stderr)
        self.assertEqual(run(PROGRAMS / "steps", f"p{50 * MIB}", SIM_HOST_MIB=100).stderr, "")

    def test_the_drivers_rounding_is_blamed_on_neither_the_pool_nor_other_processes(self):
        for settings in ({}, {"MAX_STRANDED": 0}, {"MODE": "observe"}):
            with self.subTest(settings):
                self.assertRegex(
                    self.failing([3] * 251, **settings),
                    "real need.* 250 MiB was lost in the driver's 2 MiB pages",
                )

    def test_stranding_is_blamed_on_a_setting_that_is_in_force_and_that_then_helps(self):
        sizes, caching = [600, "-0", 3, 700], {"MAX_CACHED": "100%", "HEADROOM": 0}
        self.assertRegex(
            self.failing(sizes, MAX_STRANDED="unlimited", **caching),
            "596 MiB was stranded by the pool.* set GPUPOOL_MAX_STRANDED=0.$",
        )
        self.assertTrue(self.job(sizes, MAX_STRANDED=0, **caching)[1])
        self.assertRegex(
            self.failing([3, 700], INITIAL="600M", MAX_STRANDED=0),
            "set a smaller GPUPOOL_INITIAL.$",
        )
        self.assertTrue(self.job([3, 700], INITIAL="200M", MAX_STRANDED=0)[1])

    def test_an_older_log_blames_stranding_only_beyond_a_page_for_each_block(self):
        for stranded, words in ((10, "too old to tell"), (30, "At least 10 MiB was stranded")):
            log = Log()
            for _ in range(10):
                log.alloc(3 * MIB)
            log.oom(3 * MIB, stranded=stranded * MIB, **FULL)
            self.assert_advises(log, "failure", words)

    def test_a_leak_under_a_saw_tooth(self):
        for leak, topic, words in (
            (10 * MIB, "growth", "about 9.9"),
            (0, "nothing_to_gain", "nothing"),
        ):
            log = Log()
            for step in range(640):
                log.free(log.alloc(GIB, t=step * SECOND // 10))
                log.alloc(leak // 10)
            self.assert_advises(log, topic, words)

    def test_a_leak_after_a_long_start_and_a_start_alone(self):
        for leak, topic in ((10 * MIB, "growth"), (0, "nothing_to_gain")):
            log = Log()
            for second in range(80):
                log.alloc(GIB if second == 35 else leak * (second > 35), t=second * SECOND)
            self.assert_advises(log, topic, "MiB a second" if leak else "nothing")

    def test_time_in_the_driver(self):
        self.assert_advises(churn(Log()), "misses", "gpupool replay --max-stranded unlimited")
        observed = Log(settings={"MODE": "observe"})
        self.assert_advises(churn(observed), "not_pooled", "100 ms in the driver")
        observed = Log(settings={"MODE": "observe"})
        handles = churn(observed, "mapped", segments=False, duration=MS)
        self.assert_advises(handles, "not_pooled", "100 ms in the driver")
        self.assert_advises(churn(Log(), "pinned"), "pinned_misses", "GPUPOOL_PINNED_MAX_CACHED")

    def test_frees_that_wait(self):
        options = {"segments": False, "duration": MS}
        self.assert_advises(churn(Log(), **options), "waiting_frees", "GPUPOOL_FREE=deferred")
        deferred = Log(settings={"FREE": "deferred"})
        self.assert_advises(churn(deferred, **options), "nothing_to_gain", "nothing")

    def test_slow_copies(self):
        copy = {"size": GIB, "direction": "host_to_device", "duration": 200 * MS, "t": SECOND}
        self.assert_advises(
            Log().add("copy", host_memory="pageable", **copy), "pageable_copies", "20.0%"
        )
        for quick in ({"host_memory": "pinned"}, {"host_memory": "pageable", "staged": True}):
            self.assert_advises(Log().add("copy", **quick, **copy), "nothing_to_gain", "")

    def test_far_more_held_than_live(self):
        log = Log()
        log.segment(8 * GIB)
        log.alloc(GIB)
        self.assert_advises(log, "holds_much", "8 GiB was held, for 1 GiB live")

    def test_a_lower_cap_holds_less(self):
        sizes = [word for n in range(9) for word in (90 + 4 * n, f"-{n}")]
        for cap, topic in (("100%", "holds_much"), ("100M", "nothing_to_gain")):
            path, _ = self.job(sizes, MAX_CACHED=cap, HEADROOM=0)
            self.assertEqual(self.report(path)["advice"][-1]["topic"], topic)

    def test_no_setting_is_to_be_lowered_from_0(self):
        for settings, words in (
            ({}, "lower GPUPOOL_MAX_CACHED or GPUPOOL_MAX_STRANDED."),
            ({"INITIAL": "8G"}, "lower GPUPOOL_INITIAL, GPUPOOL_MAX_CACHED or GPUPOOL_MAX_"),
            ({"MAX_STRANDED": "0:0"}, "lower GPUPOOL_MAX_CACHED."),
        ):
            log = Log(settings=settings)
            log.segment(8 * GIB)
            self.assert_advises(log, "holds_much", words)
