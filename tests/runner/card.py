"""Keeps other tests off the GPU while one runs that is not marked `shares_card`."""

import fcntl
from collections.abc import Generator
from pathlib import Path

import pytest

GPU_TESTS = Path(__file__).resolve().parent.parent / "gpu"


def runs_alone(item: pytest.Item) -> bool:
    assert isinstance(item, pytest.Function)
    of_class = getattr(item.cls, "shares_card", False)
    return item.path.is_relative_to(GPU_TESTS) and not getattr(
        item.function, "shares_card", of_class
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in filter(runs_alone, items):
        item.add_marker("alone")
    # Last, because a worker that waits for the card runs nothing else meanwhile.
    items.sort(key=runs_alone)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    if not item.path.is_relative_to(GPU_TESTS):
        return (yield)
    # A file that every worker can open, wherever the tree is.
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if runs_alone(item) else fcntl.LOCK_SH)
        return (yield)
