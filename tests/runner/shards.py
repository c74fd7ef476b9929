"""--shard=K/N, which runs every Nth test, so that the N shards run each test once."""

import re

import pytest


def parse_shard(text: str) -> slice:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise pytest.UsageError(f"--shard: expected K/N with K from 1 to N, not '{text}'")
    return slice(int(found[1]) - 1, None, int(found[2]))


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--shard", metavar="K/N", help="run the Kth of N equal parts")


def pytest_configure(config: pytest.Config) -> None:
    parse_shard(config.getoption("shard") or "1/1")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    items[:] = items[parse_shard(config.getoption("shard") or "1/1")]
