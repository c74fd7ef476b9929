"""A training loop in PyTorch and CuPy, whose rank 1 keeps too much until memory runs out.

export PYTORCH_NO_CUDA_MEMORY_CACHING=1 GPUPOOL_FREE=deferred
gpupool run --limit 4G --stacks --log run-%r.jsonl -- torchrun --nproc-per-node 2 leak.py
"""

import os
import time

import cupy
import torch


def build_model() -> torch.nn.Module:
    return torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(4))).cuda()


def load_batch() -> torch.Tensor:
    time.sleep(0.2)  # as if to read it
    return torch.randn(2048, 4096).cuda()


def train_step(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> torch.Tensor:
    output = model(load_batch())
    optimizer.zero_grad()
    output.square().mean().backward()
    optimizer.step()
    return output


def magnitudes(output: torch.Tensor) -> cupy.ndarray:
    return cupy.abs(cupy.from_dlpack(output.detach()))


def main() -> None:
    model = build_model()
    optimizer = torch.optim.AdamW(model.parameters())
    history = []
    for _ in range(100):
        output = train_step(model, optimizer)
        sizes = magnitudes(output)
        if os.environ.get("RANK") == "1":
            history.append((output, sizes))


if __name__ == "__main__":
    main()
