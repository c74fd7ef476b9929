"""Usage: finetune [once] [leak]. Tunes a small Llama in mixed precision on texts of varied length.

A turn is one pass over a few batches, or one batch with the argument `short`. With `once` it is an
ordinary job, of 60 batches.
"""

import itertools
import random
import sys

import torch
import transformers

from tests.bench.programs.turns import Work, serve

VOCABULARY = 32000


def make_batches(count: int) -> list[torch.Tensor]:
    chance = random.Random(0)
    longest = (max(chance.lognormvariate(5.5, 0.6) for _ in range(4)) for _ in range(count))
    return [torch.randint(VOCABULARY, (4, min(int(n), 1024))).pin_memory() for n in longest]


def tuning(size: str = "") -> Work:
    torch.manual_seed(0)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would plan anew for each length
    shape = transformers.LlamaConfig(
        hidden_size=1024,
        intermediate_size=2816,
        num_hidden_layers=8,
        num_attention_heads=16,
        vocab_size=VOCABULARY,
        use_cache=False,
    )
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(shape)  # weights
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    batches = make_batches(60 if "once" in sys.argv else 4)
    history: list[torch.Tensor] = []
    # Both turns of a pair get the same batch.
    in_turn = itertools.cycle([[batch] for batch in batches for _ in range(2)])

    def train() -> None:
        for batch in next(in_turn) if size == "short" else batches:
            tokens = batch.cuda(non_blocking=True)
            with torch.autocast("cuda", torch.bfloat16):
                output = model(input_ids=tokens, labels=tokens)  # forward
            output.loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if "leak" in sys.argv:
                history.append(output.logits.detach().float())  # the leak
            output.loss.item()

    # Its losses differ from run to run, in the fifth digit.
    return Work(train, lambda: len(batches))


if __name__ == "__main__":
    work = tuning()
    if "once" in sys.argv:
        work.step()
    else:
        serve(work.step, 3, work.result, rewarm=False)
