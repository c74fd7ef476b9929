"""CuPy's spsolve, on the Laplacian of a grid of 24 x 24. cuSOLVER allocates inside each call."""

import cupy
import cupyx.scipy.sparse
import cupyx.scipy.sparse.linalg
import scipy.sparse

from tests.bench.programs.turns import digest, serve


def main() -> None:
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (24, 24))
    matrix = cupyx.scipy.sparse.csr_matrix(scipy.sparse.kronsum(line, line, "csr"))
    target = cupy.ones(24 * 24)
    latest = [target]

    def step() -> None:
        latest[0] = cupyx.scipy.sparse.linalg.spsolve(matrix, target).get()

    serve(step, 5, lambda: digest(latest[0]))


if __name__ == "__main__":
    main()
