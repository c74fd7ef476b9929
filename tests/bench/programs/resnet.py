"""Usage: resnet [empty_cache|pageable]. A step of ResNet-18; the result covers every loss."""

import sys

import torch
import torchvision

from tests.bench.programs.turns import serve


def main() -> None:
    torch.backends.cudnn.deterministic = True
    torch.manual_seed(0)
    model = torchvision.models.resnet18().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images = torch.randn(64, 3, 224, 224, device="cuda")
    labels = torch.randint(1000, (64,), device="cuda")
    batches = [images.cpu() + n for n in range(11)] if "pageable" in sys.argv else [images]
    losses: list[float] = []

    def step() -> None:
        optimizer.zero_grad()
        batch = batches[len(losses) % len(batches)].to("cuda")
        loss = torch.nn.functional.cross_entropy(model(batch), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if "empty_cache" in sys.argv:
            torch.cuda.empty_cache()

    serve(step, 11, lambda: hash(tuple(losses)))


if __name__ == "__main__":
    main()
