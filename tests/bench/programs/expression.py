"""Usage: expression [uncached]. A CuPy expression with eight temporaries of 2^20 floats."""

import sys

import cupy

from tests.bench.programs.turns import serve


def main() -> None:
    if "uncached" in sys.argv:
        cupy.cuda.set_allocator(None)
    x = cupy.linspace(0, 1, 1 << 20, dtype=cupy.float32)
    y = x + 1
    latest = [x]

    def step() -> None:
        latest[0] = (cupy.sin(x) * y + cupy.sqrt(y)) * (x - y) / (y + 2)
        cupy.cuda.Stream.null.synchronize()

    serve(step, 300, lambda: hash(tuple(latest[0][::1024].tolist())))


if __name__ == "__main__":
    main()
