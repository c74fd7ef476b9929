"""The C API's scenarios, on the simulated driver."""

import unittest

from tests.checks import ApiChecks
from tests.scenarios import add_scenario_tests
from tests.support import BUILD


class Scenarios(ApiChecks, unittest.TestCase):
    program = BUILD / "tests/api/simulated-api"
    simulated = True


add_scenario_tests(Scenarios, Scenarios.program, simulated=True)
