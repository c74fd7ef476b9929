"""Usage: oversized JOB [WORD...]. Deterministic jobs, for a card that is too small for them.

It prints a line after its imports, and starts once its input has ended. It then prints each
step's result and time, and the most that its tensors needed, as JSON. The words are `checkpoint`
and `save_on_cpu`, for PyTorch's own remedies, and `foreach`, for the optimizer that is not fused.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

Steps = Iterator[Callable[[], float]]
JOB, *WORDS = sys.argv[1:]
STEPS, STEPS_BEFORE_SPIKE = 11, 20
PEAKS: list[int] = []  # of memory that PyTorch does not count


def trained(model: nn.Module, loss_of_batch: Callable[[], torch.Tensor]) -> Callable[[], float]:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-4, fused="foreach" not in WORDS or None)
    saving = torch.autograd.graph.save_on_cpu(True) if "save_on_cpu" in WORDS else None

    def step() -> float:
        with saving or contextlib.nullcontext(), torch.autocast("cuda", torch.bfloat16):
            loss: Any = loss_of_batch()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


# Every step of these needs the same memory.


class Layer(nn.Module):  # type: ignore[misc]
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


def decoder() -> Steps:
    """0.9 billion weights, and 12 sequences of 1,024 tokens. Most of its memory is activations."""
    words = 8192
    with torch.device("cuda"):
        layers = [Layer() for _ in range(16)]
        embed, head = nn.Embedding(words, Layer.WIDTH), nn.Linear(Layer.WIDTH, words)
        tokens = torch.randint(words, (12, 1024))

    def loss() -> torch.Tensor:
        state = embed(tokens)
        for layer in layers:
            recomputes = "checkpoint" in WORDS
            state = checkpoint(layer, state, use_reentrant=False) if recomputes else layer(state)
        return functional.cross_entropy(head(state).flatten(0, 1), tokens.roll(1).flatten())

    return iter([trained(nn.ModuleList([embed, *layers, head]), loss)] * STEPS)


def llama(dtype: torch.dtype, **shape: int) -> Any:
    import transformers

    models: Any = transformers
    shape = {"hidden_size": 2048, "num_hidden_layers": 16} | shape
    config = models.LlamaConfig(use_cache=False, **shape)
    with torch.device("cuda"):
        return models.AutoModelForCausalLM.from_config(config, dtype=dtype)


def steps_of(model: Any, batch: int, length: int) -> Steps:
    tokens = torch.randint(32000, (batch, length), device="cuda")
    if "checkpoint" in WORDS:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return iter([trained(model, lambda: model(input_ids=tokens, labels=tokens).loss)] * STEPS)


def lora() -> Steps:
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
                nn.Linear(adapted.in_features, 16, False),
                nn.Linear(16, adapted.out_features, False),
            ).cuda()
            adapted.register_forward_hook(lambda it, given, made: made + it.adapter(given[0]))
    return steps_of(model, 4, 1024)


def finetune() -> Steps:
    """A billion weights in full precision, and a small batch. Half is the optimizer's state."""
    return steps_of(llama(torch.float32, intermediate_size=6144, num_attention_heads=16), 16, 256)


def finetune_on_one_text(width: int, layers: int) -> Steps:
    """Its activations are small, so only the optimizer's state has to be on the host."""
    model = llama(
        torch.float32,
        hidden_size=width,
        num_hidden_layers=layers,
        intermediate_size=3 * width,
        num_attention_heads=width // 128,
    )
    return steps_of(model, 1, 256)


def deep_finetune() -> Steps:
    return finetune_on_one_text(1024, 54)


def wide_finetune() -> Steps:
    return finetune_on_one_text(4096, 10)


def arrays() -> Steps:
    """CuPy goes through eight arrays in turn, so no memory is colder than any other."""
    import cupy

    kept = [cupy.zeros(1 << 27, "f") for _ in range(8)]
    PEAKS.append(sum(array.nbytes for array in kept))

    def step() -> float:
        for array in kept:
            array += 1
        return float(sum(array[-1] for array in kept))

    return iter([step] * 5 * STEPS)


# In these, one step needs more than the others.


def long_batch() -> Steps:
    """Twelve residual layers, and one batch four times as long as the rest."""
    width, rows = 1024, 16384
    with torch.device("cuda"):
        blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width),
                nn.Linear(width, 2 * width),
                nn.GELU(),
                nn.Linear(2 * width, width),
            )
            for _ in range(12)
        )
    lengths = [rows] * STEPS_BEFORE_SPIKE + [4 * rows] + [rows] * 150
    to_come = iter(lengths)

    def loss() -> torch.Tensor:
        inputs = outputs = torch.randn(next(to_come), width, device="cuda")
        for block in blocks:
            outputs = outputs + block(outputs)
        return (outputs - inputs.roll(1, 1)).square().mean()

    return iter([trained(blocks, loss)] * len(lengths))


def serving(weight_rows: int, spike_rows: int) -> Steps:
    """A server that is never idle. With no `spike_rows`, it loads new weights beside the old."""
    weights = [torch.ones(weight_rows, 1024, device="cuda")]

    def answer(rows: int = 32768) -> float:
        state = torch.ones(rows, 1024, device="cuda")
        for _ in range(4):
            state = torch.tanh(state * weights[0][0])
        return float(state.sum() + weights[0].sum())

    def spike() -> float:
        if spike_rows:
            return answer(spike_rows)
        weights[0] = torch.ones_like(weights[0])
        return answer()

    return iter([answer] * STEPS_BEFORE_SPIKE + [spike] + [answer] * 1500)


def long_request() -> Steps:
    return serving(1 << 18, 200_000)


def swap() -> Steps:
    return serving(450_000, 0)


def bus() -> Steps:
    """Each step copies a GiB to pinned memory, and back."""
    on_card = torch.zeros(1 << 28, device="cuda")
    on_host = torch.empty(1 << 28, pin_memory=True)
    return iter([lambda: float(on_card.copy_(on_host.copy_(on_card))[0])] * STEPS)


def run() -> None:
    results, seconds = [], []
    for step in globals()[JOB]():
        torch.cuda.synchronize()
        began = time.perf_counter()
        results.append(step().hex())
        seconds.append(time.perf_counter() - began)
    peak = torch.cuda.max_memory_allocated() + sum(PEAKS)
    print(json.dumps({"results": results, "seconds": seconds, "peak": peak}))


def main() -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.manual_seed(0)
    torch.optim.SGD([torch.ones(1)])  # which imports much
    if JOB.endswith(("lora", "finetune")):
        import transformers.models.llama.modeling_llama  # noqa: F401
    print("ready", flush=True)
    sys.stdin.read()
    # A server's work is not on Python's main thread.
    ThreadPoolExecutor().submit(run).result()


if __name__ == "__main__":
    main()
