"""Triton's profiler, which has its own CUPTI. With "early", it is imported before CUDA starts."""

import importlib
import json
import sys
import tempfile
from pathlib import Path

import torch


def kernels_in(node):
    return sum(map(kernels_in, node["children"])) or node["metrics"].get("count", 0)


if sys.argv[1] == "early":
    importlib.import_module("triton.profiler")
values = torch.zeros(1024, device="cuda")
values.add_(1).cpu()

profiler = importlib.import_module("triton.profiler")
with tempfile.TemporaryDirectory() as folder:
    profiler.start(f"{folder}/profile")
    with profiler.scope("additions"):
        for _ in range(7):
            values.add_(1)
    torch.cuda.synchronize()
    profiler.finalize()
    print("kernels:", kernels_in(json.loads(Path(folder, "profile.hatchet").read_text())[0]))
