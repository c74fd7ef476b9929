"""Two ranks under mpirun and torchrun, on the simulated driver."""

from tests.cli.logs import WithFiles
from tests.cli.ranks import RankChecks


class Ranks(RankChecks, WithFiles):
    simulated = True
