"""Makes a test of each scenario in each configuration, on the simulated driver or on a GPU."""

import functools
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.log.checks import assert_consistent, named, parse
from tests.support import ROOT, SANITIZER, run, summary_counts

CONFIGURATIONS = {
    "bare": None,
    "pool": {},
    "observe": {"GPUPOOL_MODE": "observe"},
    "deferred": {"GPUPOOL_FREE": "deferred"},
    "fast": {"GPUPOOL_MODE": "fast"},
    "initial": {"GPUPOOL_INITIAL": "64M"},
    "logged": {"GPUPOOL_LOG": "/dev/null", "GPUPOOL_STACKS": "on"},
}

# What the conformance programs printed on a real driver, without gpupool.
TRANSCRIPTS = ROOT / "tests/preload/conformance/transcripts"

# Every scenario in these has the card to itself: it fills it, waits for it all the time, or runs in
# simulation only.
WHOLE_CARD_FILES = re.compile(r"(full_card|neighbours|stress|races|simulated.*)\.c")


@dataclass(frozen=True)
class Scenario:
    name: str
    audience: str
    whole_card: bool
    waiting_frees: bool
    ordinary_segments: bool
    large_copies: bool
    defers: bool

    def labels(self, simulated):
        """The configurations that it applies to."""
        pooled = ["pool", "logged", *["fast"] * self.defers]
        labels = {"pooled": pooled, "helper": []}.get(self.audience, CONFIGURATIONS)
        left_out = {"deferred", "fast"} if self.waiting_frees else set()
        if self.ordinary_segments:
            left_out.add("fast")
        if SANITIZER:  # which would see none of gpupool's code
            left_out.add("bare")
        if self.large_copies:  # which are slow, and the same wherever the block came from
            left_out |= set(CONFIGURATIONS) - ({"pool"} if SANITIZER else {"bare", "pool", "fast"})
        if self.whole_card and not simulated:  # on a GPU these run one at a time
            left_out |= {"observe", "initial"}
        return [label for label in labels if label not in left_out]


def list_scenarios(program, **options):
    listing = run(program, "--list", preload=(), **options).stdout
    return [
        Scenario(
            name,
            audience,
            whole_card="whole_card" in traits or bool(WHOLE_CARD_FILES.fullmatch(file)),
            waiting_frees="waiting_frees" in traits,
            ordinary_segments="ordinary_segments" in traits,
            large_copies=file in ("copies.c", "simulated_staging.c"),
            defers=file == "deferred.c",
        )
        for name, audience, file, *traits in map(str.split, listing.splitlines())
    ]


def without_sharing(transcript):
    """Mapped segments refuse exports and network cards, and say that they would."""
    transcript = re.sub(r"(?m)^(device: .*; \S+) 0/1", r"\1 0/0", transcript)
    transcript = re.sub(r"(export:?) 801", r"\1 0", transcript)
    return re.sub(r"((?:singly|together \d):(?: \S+){7}) \d", r"\1", transcript)


def check_logs(folder, stderr):
    """Each log is consistent, and they hold at least the frees that the exit summaries count."""
    # A process that was killed may not have finished its last line.
    texts = [log.read_text().rpartition("\n")[0] for log in folder.iterdir()]
    logs = [parse(text) for text in texts if text]
    assert logs, "nothing was logged"
    for events in logs:
        assert_consistent(events)
    assert any(named(events, "alloc", "oom") for events in logs), "no allocation was logged"
    logged = sum(len(named(events, "free")) for events in logs)
    counted = sum(map(int, re.findall(r"(\d+) frees?, hit rate", stderr)))
    assert logged >= counted, f"the logs have {logged} frees of {counted}"


def output_of(program, scenario, label, **options):
    if not scenario.whole_card:
        options["SCENARIO_SHARES_CARD"] = 1
    if SANITIZER or label not in ("bare", "pool"):  # where a fork is slow, or adds nothing
        options["SCENARIO_FORKS"] = min(40, options.get("SCENARIO_FORKS", 40))
    settings = CONFIGURATIONS[label]
    if settings is None:
        return run(program, scenario.name, preload=(), **options).stdout
    with tempfile.TemporaryDirectory() as folder:
        if label == "logged":
            settings = settings | {"GPUPOOL_LOG": Path(folder) / "log"}
        done = run(program, scenario.name, GPUPOOL_STATS="on", **settings, **options)
        assert summary_counts(done.stderr), "gpupool saw no allocation"
        if label == "logged":
            check_logs(Path(folder), done.stderr)
    return done.stdout


def add_scenario_tests(test_class, program, simulated, only="", **variables):
    """Gives the class one test for each scenario in each configuration that it applies to.

    `only` is a pattern that the start of a test's "SCENARIO__CONFIGURATION" must match.
    """
    output = functools.cache(
        functools.partial(output_of, program, simulated=simulated, **variables)
    )

    def make_test(scenario, label):
        def test(self):
            printed = output(scenario, label)
            transcript = TRANSCRIPTS / f"{scenario.name}.txt"
            if scenario.audience != "compared":
                return
            self.assertNotEqual(printed, "")
            if label == "fast":
                self.assertEqual(
                    without_sharing(printed), without_sharing(output(scenario, "bare"))
                )
            elif label != "bare":
                self.assertEqual(printed, output(scenario, "bare"))
            elif simulated or transcript.exists():
                self.assertEqual(printed, transcript.read_text())

        test.shares_card = not scenario.whole_card
        return test

    test_class.maxDiff = None
    for scenario in list_scenarios(program, simulated=simulated, **variables):
        for label in scenario.labels(simulated):
            if re.match(only, f"{scenario.name}__{label}"):
                setattr(test_class, f"test_{scenario.name}__{label}", make_test(scenario, label))
