"""Advice on speed is given where it applies, and no longer once it has been followed."""

import sys

from tests.cli.logs import WithFiles
from tests.support import ROOT, run

HABITS = ROOT / "tests/gpu/workloads/habits.py"


class Followed(WithFiles):
    def topics(self, words, settings):
        log = self.folder / f"{len(list(self.folder.iterdir()))}.jsonl"
        variables = {f"GPUPOOL_{name}": value for name, value in (settings | {"LOG": log}).items()}
        run(sys.executable, HABITS, *words.split(), simulated=False, PYTHONPATH=ROOT, **variables)
        return [piece["topic"] for piece in self.report(log)["advice"]]

    def assert_helps(self, topic, words, before, after, change=""):
        self.assertIn(topic, self.topics(words, before))
        self.assertNotIn(topic, self.topics(f"{words} {change}", after))

    def test_pooling(self):
        self.assert_helps("not_pooled", "churns", {"MODE": "observe"}, {})

    def test_more_cache(self):
        self.assert_helps("misses", "churns", {"MAX_CACHED": "0"}, {"MAX_CACHED": "100%"})

    def test_more_pinned_cache(self):
        more = {"PINNED_MAX_CACHED": "64M", "IDLE_RELEASE": "never"}
        self.assert_helps("pinned_misses", "pins", {"PINNED_MAX_CACHED": "0"}, more)

    def test_deferred_free(self):
        self.assert_helps("waiting_frees", "frees_after_work", {}, {"FREE": "deferred"})

    def test_fast_mode(self):
        self.assert_helps("fast_mode", "frees_after_work", {}, {"MODE": "fast"})

    def test_pinned_memory_or_copy_threads(self):
        self.assert_helps(
            "pageable_copies", "copies", {"COPY_THREADS": 0}, {"COPY_THREADS": 0}, "changed"
        )
        self.assertNotIn("pageable_copies", self.topics("copies", {}))
