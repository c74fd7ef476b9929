"""Numba launches, each with a new output array. A step is ten, as Numba frees in tens."""

from typing import Any

import numpy

from tests.bench.programs.turns import serve

numpy.row_stack = numpy.vstack  # numba-cuda predates NumPy 2.5

from numba import cuda  # noqa: E402

LENGTH = 1 << 20


def double(source: Any, target: Any) -> None:
    index = cuda.grid(1)
    target[index] = 2 * source[index]


def main() -> None:
    kernel = cuda.jit(double)[LENGTH // 256, 256]
    source = cuda.to_device(numpy.arange(LENGTH, dtype=numpy.float32))
    latest = [source]

    def step() -> None:
        for _ in range(10):
            latest[0] = cuda.device_array_like(source)
            kernel(source, latest[0])
        cuda.synchronize()

    serve(step, 50, lambda: latest[0].copy_to_host().sum())


if __name__ == "__main__":
    main()
