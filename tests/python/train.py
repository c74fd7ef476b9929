"""A job that knows nothing of gpupool. Ranks that are given a folder meet there, holding memory."""

import os
import sys
import time
from pathlib import Path

import driver
from driver import MIB


def meet_the_other_rank(folder):
    (folder / str(os.getpid())).touch()
    deadline = time.monotonic() + 60
    while len(list(folder.iterdir())) < 2:
        assert time.monotonic() < deadline, "the other rank never came"
        time.sleep(0.01)


driver.use(0)
for _ in range(10):
    driver.free(driver.allocate(4 * MIB))

if sys.argv[1:]:
    driver.allocate(200 * MIB)
    meet_the_other_rank(Path(sys.argv[1]))
    if "1" in map(os.getenv, ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")):
        try:
            driver.allocate(100 * MIB)
        except RuntimeError as error:
            print(error)
