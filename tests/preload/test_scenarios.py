"""The scenarios, on the simulated driver."""

import unittest

from tests.scenarios import add_scenario_tests
from tests.support import BUILD, SANITIZER


class Scenarios(unittest.TestCase):
    pass


add_scenario_tests(
    Scenarios,
    BUILD / "tests/preload/simulated-scenarios",
    simulated=True,
    # A fork copies a sanitizer's shadow memory.
    SCENARIO_FORKS=50 if SANITIZER else 1000,
    SCENARIO_STEPS=400 if SANITIZER else 1500,
)
