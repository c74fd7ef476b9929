"""Usage: spike [BYTES]. Deterministic training, with one batch four times as long as the rest.

It first takes all of the card but so many bytes. It prints each step's loss and time, as JSON.
"""

import json
import os
import sys
import time

import torch

WIDTH, LAYERS, ROWS = 1024, 12, 8192
STEPS_BEFORE, STEPS_AFTER = 20, 200


def main() -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    torch.set_default_device("cuda")
    nn = torch.nn
    blocks = nn.ModuleList(
        nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )
        for _ in range(LAYERS)
    )
    optimizer = torch.optim.AdamW(blocks.parameters(), lr=1e-4)

    def step(rows: int) -> float:
        inputs = outputs = torch.randn(rows, WIDTH)
        for block in blocks:
            outputs = outputs + block(outputs)
        loss = (outputs - inputs.roll(1, 1)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    step(ROWS)  # which loads the kernels, and makes the libraries' handles
    torch.cuda.empty_cache()
    room = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    ballast = torch.empty(room - int(sys.argv[1]) if sys.argv[1:] else 0, dtype=torch.uint8)
    losses, seconds = [], []
    for rows in [ROWS] * STEPS_BEFORE + [4 * ROWS] + [ROWS] * STEPS_AFTER:
        began = time.perf_counter()
        losses.append(step(rows).hex())
        seconds.append(time.perf_counter() - began)
    peak = torch.cuda.max_memory_allocated() - ballast.numel()
    print(json.dumps({"losses": losses, "seconds": seconds, "spike": STEPS_BEFORE, "peak": peak}))


if __name__ == "__main__":
    main()
