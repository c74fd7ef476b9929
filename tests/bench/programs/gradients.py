"""PyCUDA: 30 rounds of conjugate gradients on 2^18 unknowns, with a new array for each result."""

import numpy
import pycuda.autoprimaryctx
import pycuda.elementwise
import pycuda.gpuarray

from tests.bench.programs.turns import digest, serve


def main() -> None:
    stencil = pycuda.elementwise.ElementwiseKernel(
        "float *y, const float *x",
        "y[i] = 2.01f * x[i] - (i ? x[i - 1] : 0) - (i + 1 < n ? x[i + 1] : 0)",
    )
    target = pycuda.gpuarray.to_gpu(numpy.random.default_rng(0).random(1 << 18, "f"))
    latest = [target]

    def dot(a: object, b: object) -> float:
        return float(pycuda.gpuarray.dot(a, b).get())

    def step() -> None:
        solution, residual, direction = target * 0, target, target
        norm = dot(residual, residual)
        for _ in range(30):
            product = pycuda.gpuarray.empty_like(direction)
            stencil(product, direction)
            length = norm / dot(direction, product)
            solution, residual = solution + length * direction, residual - length * product
            norm, last_norm = dot(residual, residual), norm
            direction = residual + norm / last_norm * direction
        latest[0] = solution

    serve(step, 3, lambda: digest(latest[0].get()))


if __name__ == "__main__":
    main()
