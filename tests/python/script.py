"""A user of the Python module. Runs the case that its argument names."""

import dataclasses
import os
import sys
import threading
import unittest

import gpupool

import driver
from driver import MIB

expect = unittest.TestCase()


def nonzero(stats):
    return {name: value for name, value in dataclasses.asdict(stats).items() if value}


def figures_follow_the_program():
    driver.use(0)
    driver.free(driver.allocate(8 * MIB))
    driver.allocate(5 * MIB)
    driver.free(driver.allocate(20 * MIB))
    sizes = {"live": 5, "held": 28, "cached": 20, "stranded": 3, "peak_live": 25, "peak_held": 28}
    expected = {name: size * MIB for name, size in sizes.items()}
    expected |= {"allocations": 3, "hits": 1, "frees": 2}
    expect.assertEqual(nonzero(gpupool.stats()), expected)
    expect.assertEqual(gpupool.stats(0), gpupool.stats())
    expect.assertEqual([gpupool.trim(), gpupool.trim(0)], [20 * MIB, 0])
    expect.assertEqual(gpupool.stats().held, 8 * MIB)


def nothing_starts_cuda():
    for load_the_driver in (False, True):
        if load_the_driver:
            driver.library()
        with gpupool.scope("early"):
            expect.assertEqual([nonzero(gpupool.stats(device)) for device in (None, 0)], [{}, {}])
            expect.assertEqual([gpupool.trim(), gpupool.trim(0)], [0, 0])
    expect.assertFalse(driver.has_started())


def a_forked_child_has_nothing():
    driver.use(0)
    driver.free(driver.allocate(4 * MIB))
    if (child := os.fork()) == 0:
        os._exit(len(nonzero(gpupool.stats())) + bool(gpupool.trim()))
    expect.assertEqual(os.waitpid(child, 0)[1], 0)


def a_bad_device_is_refused():
    driver.use(0)
    for function in (gpupool.stats, gpupool.trim):
        for device in (-1, 99, 2**32, 2**64):
            with expect.assertRaisesRegex(gpupool.Error, f"^there is no device {device}\\b"):
                function(device)
        for device in ("0", 0.0):
            expect.assertRaises(TypeError, function, device)


def each_device_has_its_own():
    for device in (0, 1):
        driver.use(device)
        driver.free(driver.allocate((device + 1) * 4 * MIB))
    held = [gpupool.stats(device).held // MIB for device in (0, 1, None)]
    thread = threading.Thread(target=lambda: held.append(gpupool.stats().held // MIB))
    thread.start()
    thread.join()
    expect.assertEqual(held, [4, 8, 8, 4])
    expect.assertEqual(gpupool.trim(0), 4 * MIB)
    driver.use(0)
    driver.free(driver.allocate(2 * MIB))
    expect.assertEqual(gpupool.trim(), 10 * MIB)


def no_device_is_no_error():
    driver.library().cuInit(0)
    expect.assertEqual((nonzero(gpupool.stats()), gpupool.trim()), ({}, 0))


def scopes():
    @gpupool.scope("decorated")
    def step():
        driver.allocate(MIB)

    with gpupool.scope("train"):
        driver.use(0)
        step()
        step()
        with expect.assertRaises(KeyError), gpupool.scope('é"\udc80'):
            driver.allocate(MIB)
            raise KeyError
        for name, error in (("", ValueError), ("a\0b", ValueError), (b"a", TypeError)):
            with expect.assertRaisesRegex(error, "a scope's name"), gpupool.scope(name):
                pass
        if gpupool.is_loaded():
            with expect.assertRaisesRegex(gpupool.Error, "511 bytes"), gpupool.scope("x" * 600):
                pass
        driver.allocate(MIB)
    driver.allocate(MIB)


def without_gpupool():
    scopes()
    expect.assertFalse(gpupool.is_loaded())
    expect.assertEqual(gpupool.trim(), 0)
    expect.assertRaisesRegex(gpupool.Error, "gpupool run", gpupool.stats)


def fields():
    print(*(field.name for field in dataclasses.fields(gpupool.Stats)))


globals()[sys.argv[1]]()
