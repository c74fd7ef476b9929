"""Usage: counted.py [compiled|graph|profiled]. Trains, fails, and prints PyTorch's account."""

import collections
import json
import sys

import torch

MIB = 1 << 20
records = torch.cuda.get_allocator_backend() == "native"
if records:
    torch.cuda.memory._record_memory_history(stacks="python")

first = torch.nn.Linear(2048, 4096, bias=False, device="cuda")
second = torch.nn.Linear(4096, 4096, bias=False, device="cuda")
model = torch.nn.Sequential(first, torch.nn.GELU(), second)
optimizer = torch.optim.AdamW(model.parameters())
if "compiled" in sys.argv:
    model = torch.compile(model, mode="reduce-overhead")
batch = torch.randn(3000, 2048, device="cuda")
memory_events = None
model(batch).sum().backward()  # cuBLAS starts

for _ in range(4):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
optimizer.zero_grad()

if "graph" in sys.argv:
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        captured = model(batch)
    graph.replay()
if "profiled" in sys.argv:
    with torch.profiler.profile(profile_memory=True) as profile:
        torch.empty(7 * MIB, dtype=torch.uint8, device="cuda")
    memory_events = sum(
        abs(event.self_device_memory_usage) == 7 * MIB for event in profile.events()
    )

output = model(batch)
try:
    torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
except RuntimeError:
    pass

lines = collections.Counter()
for segment in torch.cuda.memory._snapshot()["segments"] if records else ():
    for block in segment["blocks"]:
        own = [frame["line"] for frame in block["frames"] if frame["filename"] == __file__]
        if own and block["state"] == "active_allocated":
            lines[f"counted.py:{own[0]} in <module>"] += block["size"]
totals = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
print(json.dumps([*totals, lines, memory_events]))
