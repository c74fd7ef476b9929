"""CuPy's FFT at 40 lengths. That is more than it keeps plans for, so cuFFT plans each anew."""

import cupy
import numpy

from tests.bench.programs.turns import digest, serve


def main() -> None:
    signal = cupy.asarray(numpy.random.default_rng(0).random(8192, "f").astype("F"))
    spectra: list[object] = []

    def step() -> None:
        spectra[:] = (cupy.fft.fft(signal[: 1000 + 100 * n]).get() for n in range(40))

    serve(step, 1, lambda: digest(numpy.concatenate(spectra)), rewarm=False)


if __name__ == "__main__":
    main()
