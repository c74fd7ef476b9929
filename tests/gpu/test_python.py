"""The Python module, on the real driver."""

import unittest

from tests.python.checks import ModuleChecks
from tests.support import shares_card


@shares_card
class Module(ModuleChecks, unittest.TestCase):
    simulated = False
