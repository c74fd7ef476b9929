"""One small PyTorch operation, under 16 nested modules and so over 50 Python frames."""

import torch

from tests.bench.programs.turns import serve


class Level(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.inner = Level(depth - 1) if depth > 1 else None

    def forward(self, x: torch.Tensor) -> None:
        if self.inner is not None:
            self.inner(x)
        else:
            serve(lambda: x + 1, 5000, lambda: int((x + 1).sum()))


if __name__ == "__main__":
    Level(16)(torch.ones(1024, device="cuda"))
