"""The median time of a ResNet-18 training step, and every loss, in the form that run.py reads."""

import statistics
import time

import torch
import torchvision

WARM_UP = 10
STEPS = 60


def main() -> None:
    torch.backends.cudnn.deterministic = True
    torch.manual_seed(0)
    model = torchvision.models.resnet18().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images = torch.randn(64, 3, 224, 224, device="cuda")
    labels = torch.randint(1000, (64,), device="cuda")

    losses = []
    seconds = []
    for _ in range(WARM_UP + STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)

    print("result", *(loss.hex() for loss in losses))
    print("microseconds", statistics.median(seconds[WARM_UP:]) * 1e6)


if __name__ == "__main__":
    main()
