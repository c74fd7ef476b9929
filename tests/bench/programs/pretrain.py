"""Usage: pretrain [varied]. AdamW steps of GPT-2 small on 8 texts; the result covers every loss.

One step of 512 tokens, or four of varied length.
"""

import sys

import torch
import transformers

from tests.bench.programs.turns import serve


def main() -> None:
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    # The fused kernels' gradients differ from run to run.
    shape = transformers.GPT2Config(attn_implementation="eager", use_cache=False)
    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(shape)
        tokens = torch.randint(50000, (8, 512))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    losses: list[float] = []

    def step() -> None:
        for length in (200, 320, 512, 440) if "varied" in sys.argv else (512,):
            texts = tokens[:, :length]
            optimizer.zero_grad()
            loss = model(input_ids=texts, labels=texts).loss
            loss.backward()
            optimizer.step()
            losses.append(loss.item())

    serve(step, 3, lambda: hash(tuple(losses)))


if __name__ == "__main__":
    main()
