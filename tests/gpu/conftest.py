"""Readies the GPU for a run."""

from tests.support import has_gpu


def pytest_configure(config):
    # Holds the driver open, so that it does not set the card up again for every process.
    if not hasattr(config, "workerinput"):
        has_gpu()
