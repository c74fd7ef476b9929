"""The wheel in dist/, in a new environment, on the real driver."""

import unittest

from tests.install.checks import WHEEL, InstalledChecks
from tests.support import shares_card


@shares_card
@unittest.skipUnless(WHEEL, "run scripts/wheel")
class Wheel(InstalledChecks, unittest.TestCase):
    simulated = False

    @classmethod
    def source(cls):
        return WHEEL
