"""ASTRA: ten rounds of SciPy's LSQR over its 2D projector, for 256 x 256 pixels at 180 angles."""

import astra
import numpy
import scipy.sparse.linalg

from tests.bench.programs.turns import digest, serve


def main() -> None:
    angles = numpy.linspace(0, numpy.pi, 180, endpoint=False)
    beams, pixels = astra.create_proj_geom("parallel", 1.0, 384, angles), astra.create_vol_geom(256)
    scan = astra.OpTomo(astra.create_projector("cuda", beams, pixels))
    # The newest SciPy refuses ASTRA's own operator.
    projection = scipy.sparse.linalg.LinearOperator(
        scan.shape, lambda x: scan.FP(x).ravel(), lambda y: scan.BP(y).ravel(), dtype="f"
    )
    sinogram = projection * numpy.random.default_rng(0).random(256 * 256, "f")
    latest = [sinogram]

    def step() -> None:
        latest[0] = scipy.sparse.linalg.lsqr(projection, sinogram, atol=0, btol=0, iter_lim=10)[0]

    serve(step, 3, lambda: digest(latest[0]))


if __name__ == "__main__":
    main()
