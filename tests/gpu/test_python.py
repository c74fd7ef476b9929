"""The Python module, on the real driver."""

import unittest

from tests.python.checks import ModuleChecks


class Module(ModuleChecks, unittest.TestCase):
    simulated = False
