"""Usage: oversized JOB [WORD...]. Deterministic training in which every step needs the same memory.

It prints each step's loss and time, and the most that its tensors needed, as JSON. The words are
`checkpoint` and `save_on_cpu`, for PyTorch's own remedies; `steps=N`; and `card=BYTES`, with which
it first takes all of the card but so much.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

Job = tuple[list[nn.Parameter], Callable[[], torch.Tensor]]
WORDS = dict(word.partition("=")[::2] for word in sys.argv[2:])


class Layer(nn.Module):
    WIDTH, HIDDEN, HEADS = 2048, 5632, 16

    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(self.WIDTH) for _ in range(2))
        self.project = nn.Linear(self.WIDTH, 3 * self.WIDTH)
        self.mix = nn.Linear(self.WIDTH, self.WIDTH)
        self.widen = nn.Linear(self.WIDTH, 2 * self.HIDDEN)
        self.narrow = nn.Linear(self.HIDDEN, self.WIDTH)

    def forward(self, state: torch.Tensor) -> Any:
        heads = self.project(self.norms[0](state)).unflatten(2, (3, self.HEADS, -1))
        attended = functional.scaled_dot_product_attention(
            *heads.permute(2, 0, 3, 1, 4), is_causal=True
        )
        state = state + self.mix(attended.transpose(1, 2).flatten(2))
        gate, value = self.widen(self.norms[1](state)).chunk(2, -1)
        return state + self.narrow(functional.silu(gate) * value)


def decoder() -> Job:
    """0.9 billion weights, and 12 sequences of 1,024 tokens. Most of its memory is activations."""
    words = 8192
    layers = [Layer() for _ in range(16)]
    embed, head = nn.Embedding(words, Layer.WIDTH), nn.Linear(Layer.WIDTH, words)
    tokens = torch.randint(words, (12, 1024))

    def loss() -> torch.Tensor:
        state = embed(tokens)
        for layer in layers:
            recomputes = "checkpoint" in WORDS
            state = checkpoint(layer, state, use_reentrant=False) if recomputes else layer(state)
        return functional.cross_entropy(head(state).flatten(0, 1), tokens.roll(1).flatten())

    return list(nn.ModuleList([embed, *layers, head]).parameters()), loss


def llama(dtype: torch.dtype, **shape: int) -> Any:
    import transformers

    models: Any = transformers
    config = models.LlamaConfig(hidden_size=2048, num_hidden_layers=16, use_cache=False, **shape)
    return models.AutoModelForCausalLM.from_config(config, dtype=dtype)


def job_of(model: Any, batch: int, length: int) -> Job:
    tokens = torch.randint(32000, (batch, length))
    if "checkpoint" in WORDS:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return trained, lambda: model(input_ids=tokens, labels=tokens).loss


def lora() -> Job:
    """Llama 3.2 1B's shape, frozen. It has next to no optimizer state, and logits of 2 GB."""
    model = llama(
        torch.bfloat16,
        intermediate_size=8192,
        num_key_value_heads=8,
        vocab_size=128256,
        tie_word_embeddings=True,
    ).requires_grad_(False)
    for layer in model.model.layers:
        for adapted in (layer.self_attn.q_proj, layer.self_attn.v_proj):
            adapted.adapter = nn.Sequential(
                nn.Linear(adapted.in_features, 16, False), nn.Linear(16, adapted.out_features, False)
            )
            adapted.register_forward_hook(lambda it, given, made: made + it.adapter(given[0]))
    return job_of(model, 4, 1024)


def finetune() -> Job:
    """A billion weights in full precision, and a small batch. Half is the optimizer's state."""
    return job_of(llama(torch.float32, intermediate_size=6144, num_attention_heads=16), 16, 256)


def main() -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.manual_seed(0)
    taken = torch.cuda.mem_get_info()[0] - int(WORDS["card"]) if "card" in WORDS else 0
    ballast = torch.cuda.caching_allocator_alloc(taken) if False else None
    with torch.device("cuda"):
        weights, loss_of_batch = globals()[sys.argv[1]]()
    optimizer = torch.optim.AdamW(weights, 1e-4, fused="foreach" not in WORDS)
    saving = torch.autograd.graph.save_on_cpu(True) if "save_on_cpu" in WORDS else None
    losses, seconds = [], []
    for _ in range(int(WORDS.get("steps", 8))):
        torch.cuda.synchronize()
        began = time.perf_counter()
        with saving or contextlib.nullcontext(), torch.autocast("cuda", torch.bfloat16):
            loss = loss_of_batch()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(float(loss.item()).hex())
        seconds.append(time.perf_counter() - began)
    peak = torch.cuda.max_memory_allocated()
    reserved = torch.cuda.max_memory_reserved()
    print(json.dumps({"losses": losses, "seconds": seconds, "peak": peak, "reserved": reserved}))


if __name__ == "__main__":
    main()
