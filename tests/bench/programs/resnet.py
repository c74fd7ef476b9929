"""Usage: resnet [empty_cache]. A step of ResNet-18; the result covers every loss."""

import copy
import sys

import torch
import torchvision

from tests.bench.programs.turns import Work, serve


class Training:
    def __init__(self) -> None:
        torch.backends.cudnn.deterministic = True
        torch.manual_seed(0)
        self.model = torchvision.models.resnet18().cuda()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.9)
        self.images = torch.randn(64, 3, 224, 224, device="cuda")
        self.labels = torch.randint(1000, (64,), device="cuda")
        self.losses: list[float] = []

    def step(self, batch: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(self.model(batch.to("cuda")), self.labels)
        loss.backward()
        self.optimizer.step()
        self.losses.append(loss.item())
        if "empty_cache" in sys.argv:
            torch.cuda.empty_cache()

    def result(self) -> int:
        return hash(tuple(self.losses))


def from_pageable(size: str = "") -> Work:
    """Steps on batches that are not pinned, from the same weights in each turn."""
    training = Training()
    batches = [training.images.cpu() + n for n in range(4 if size == "small" else 12)]
    weights = copy.deepcopy(training.model.state_dict())

    def prepare() -> None:
        training.model.load_state_dict(weights)
        training.optimizer.state.clear()
        training.losses.clear()

    def steps() -> None:
        for batch in batches:
            training.step(batch)

    return Work(steps, training.result, prepare)


def main() -> None:
    training = Training()
    serve(lambda: training.step(training.images), 11, training.result)


if __name__ == "__main__":
    main()
