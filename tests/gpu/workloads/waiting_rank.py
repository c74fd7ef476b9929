"""Usage: waiting_rank.py FOLDER. Trains, leaves its counters there, and waits for `done`."""

import json
import os
import sys
import time
from pathlib import Path

import torch

folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
model = torch.nn.Linear(4096, 4096, device="cuda")
kept = torch.empty(300 + 100 * rank, 1 << 18, device="cuda")  # the largest
model(torch.ones(1000, 4096, device="cuda")).sum().backward()
counters = os.getpid(), torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
(folder / f"{rank}.part").write_text(json.dumps(counters))
(folder / f"{rank}.part").rename(folder / f"{rank}.json")
while not (folder / "done").exists():
    time.sleep(0.1)
