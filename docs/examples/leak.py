"""A training loop whose rank 1 keeps every output, until memory runs out.

gpupool run --limit 4G --stacks --log run-%r.jsonl -- torchrun --nproc-per-node 2 leak.py
"""

import os
import time

import torch


def build_model() -> torch.nn.Module:
    return torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(4))).cuda()


def load_batch() -> torch.Tensor:
    time.sleep(0.05)  # as if to read it
    return torch.randn(4096, 4096, device="cuda")


def main() -> None:
    model = build_model()
    optimizer = torch.optim.AdamW(model.parameters())
    history = []
    for _ in range(60):
        output = model(load_batch())
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if os.environ.get("RANK", "1") == "1":
            history.append(output.detach().softmax(-1))


if __name__ == "__main__":
    main()
