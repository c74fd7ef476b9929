"""GPT-2 small, with seeded random weights, generates 20 tokens for each of 32 prompts.

With the argument `short` it generates three.
"""

import torch
import transformers

from tests.bench.programs.turns import Work, serve


def decoding(size: str = "") -> Work:
    count = 3 if size == "short" else 20
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
        prompts = torch.randint(50000, (32, 16))
    tokens: list[int] = []

    def step() -> None:
        tokens[:] = (
            model.generate(
                prompts,
                attention_mask=torch.ones_like(prompts),
                min_new_tokens=count,
                max_new_tokens=count,
                do_sample=False,
                pad_token_id=0,
            )
            .flatten()
            .tolist()
        )

    return Work(step, lambda: hash(tuple(tokens)))


if __name__ == "__main__":
    work = decoding()
    serve(work.step, 1, work.result, rewarm=False)
