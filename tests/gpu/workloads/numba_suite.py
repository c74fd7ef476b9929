"""Runs numba-cuda's own memory, IPC and context tests, and prints the outcome of each."""

import sys
import unittest

import numpy

# Its tests predate NumPy 2.5. At the top level, so that the processes they spawn get it too.
numpy.row_stack = numpy.vstack

MODULES = {
    "cudadrv": "context_stack cuda_auto_context cuda_driver cuda_memory cuda_ndarray deallocations "
    "emm_plugins host_alloc managed_alloc pinned reset_device select_device",
    "cudapy": "ipc cuda_array_interface multiprocessing multithreads",
}

# These ask for up to twice the card in managed memory, which can hang it.
LEFT_OUT = "test_managed_alloc_driver_"


class Outcomes(unittest.TestResult):
    def __init__(self):
        super().__init__()
        self.passed = []

    def addSuccess(self, test):
        self.passed.append((test, ""))


def flatten(suite):
    for member in suite:
        yield from flatten(member) if isinstance(member, unittest.TestSuite) else [member]


def main():
    names = [
        f"numba.cuda.tests.{package}.test_{module}"
        for package, modules in MODULES.items()
        for module in modules.split()
    ]
    outcomes = Outcomes()
    outcomes.buffer = True
    tests = flatten(unittest.defaultTestLoader.loadTestsFromNames(names))
    unittest.TestSuite(test for test in tests if LEFT_OUT not in test.id()).run(outcomes)
    for kind in ("passed", "failures", "errors", "skipped"):
        for test, details in getattr(outcomes, kind):
            print("outcome", kind, test.id())
            print(details, end="", file=sys.stderr)
    print("finished")


if __name__ == "__main__":
    main()
