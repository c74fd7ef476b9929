"""Tells each failure as it happens, fails on an undeclared skip in CI, and records each outcome."""

import os
import signal
from collections import Counter
from collections.abc import Generator
from pathlib import Path

import pytest

# How tests.support.not_applicable starts its reasons.
DECLARED = "not applicable: "


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--strict-skips",
        action="store_true",
        default=os.environ.get("CI") == "true",
        help="fail a test that skips for want of a tool; the default where CI=true",
    )
    parser.addoption(
        "--results", metavar="FILE", help="add a line for each test as it ends: outcome, time, name"
    )


def reason_to_skip(report: pytest.TestReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return reason.removeprefix("Skipped: ")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.skipped and item.config.getoption("strict_skips"):
        reason = reason_to_skip(report)
        if DECLARED not in reason:
            report.outcome, report.longrepr = "failed", f"an unexpected skip: {reason}"
    return report


class Results:
    """One outcome for each test, however many phases and subtests it has."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.outcomes: dict[str, str] = {}
        self.seconds: dict[str, float] = {}
        self.unfinished: set[str] = set()
        self.unstarted: set[str] = set()
        self.reasons: Counter[str] = Counter()

    def say(self, text: str) -> None:
        terminal = self.config.pluginmanager.getplugin("terminalreporter")
        terminal.write(f"{text}\n", flush=True)

    def record(self, name: str) -> None:
        if path := self.config.getoption("results"):
            with Path(path).open("a") as file:
                print(self.outcomes[name], f"{self.seconds.get(name, 0):.2f}", name, file=file)

    def note_failure(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        self.outcomes[report.nodeid] = "failed"
        captured = "".join(f"\n{title}:\n{text}" for title, text in report.sections)
        self.say(f"\nFAILED {report.nodeid}\n{report.longreprtext}{captured}")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and report.nodeid not in self.outcomes:
            self.note_failure(report)
            self.record(report.nodeid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self.unstarted = set(ids) - self.unfinished - self.outcomes.keys()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.unstarted.discard(nodeid)
        self.unfinished.add(nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        name = report.nodeid
        if report.failed:
            self.note_failure(report)
        if type(report) is not pytest.TestReport:  # a subtest's
            return
        self.seconds[name] = self.seconds.get(name, 0) + report.duration
        if report.skipped:
            self.reasons[reason_to_skip(report)] += 1
        if report.skipped or report.when == "call":
            self.outcomes.setdefault(name, report.outcome)
        # A worker that crashes gives its test a report of no phase.
        if report.when not in ("setup", "call") and name in self.outcomes:
            self.unfinished.discard(name)
            self.record(name)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.outcomes and session.exitstatus == pytest.ExitCode.OK:
            if "failed" in self.outcomes.values():
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            elif "passed" not in self.outcomes.values():
                self.say("\nEvery test was skipped, which is no pass.")
                session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_unconfigure(self) -> None:
        for reason, count in self.reasons.items():
            self.say(f"{count} skipped: {reason}")
        for name in sorted(self.unfinished):
            self.say(f"UNFINISHED {name}")
        if self.unstarted:
            first = ", ".join(sorted(self.unstarted)[:10])
            self.say(f"{len(self.unstarted)} NOT STARTED, among them: {first}")
        for name, outcome in sorted(self.outcomes.items()):
            if outcome == "failed":
                self.say(f"FAILED {name}")
        if counts := Counter(self.outcomes.values()):
            self.say(
                ", ".join(f"{counts[word]} {word}" for word in ("passed", "failed", "skipped"))
            )


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Results(config))
        # A run that `timeout` ends still gives its summary.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
