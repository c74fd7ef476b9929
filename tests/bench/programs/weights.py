"""Ordinary work that moves a Llama's weights between the host and the card.

The model has 1.7 GB in bfloat16, or 0.3 GB with the argument `small`.
"""

import tempfile
from typing import Any

import accelerate
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from tests.bench.programs.turns import Work


def make_model(size: str) -> Any:
    torch.manual_seed(0)
    shape = LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=2 if size == "small" else 12,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=8000 if size == "small" else 32000,
    )
    with torch.device("cuda"):
        return LlamaForCausalLM(shape).bfloat16().eval()


def checksum(model: Any) -> int:
    """On the card, where it takes a moment."""
    return hash(tuple(int(w.cuda().view(torch.int64).sum()) for w in model.parameters()))


def offload(size: str = "") -> Work:
    model = accelerate.cpu_offload(make_model(size).cpu(), torch.device("cuda"))
    prompt = torch.arange(64, device="cuda")[None]
    tokens: list[int] = []

    def generate() -> None:
        counts = {"min_new_tokens": 4, "max_new_tokens": 4}
        tokens[:] = model.generate(prompt, do_sample=False, pad_token_id=0, **counts)[0].tolist()

    return Work(generate, lambda: hash(tuple(tokens)))


def to_host(size: str = "") -> Work:
    model = make_model(size)
    return Work(model.cpu, lambda: checksum(model.cuda()))


def to_card(size: str = "") -> Work:
    model = make_model(size)

    def prepare() -> None:
        model.cpu()
        torch.cuda.empty_cache()

    return Work(model.cuda, lambda: checksum(model), prepare)


def load(size: str = "") -> Work:
    folder = tempfile.TemporaryDirectory()
    make_model(size).save_pretrained(folder.name)
    loaded: list[Any] = []

    def prepare() -> None:
        loaded.clear()
        torch.cuda.empty_cache()

    def step() -> None:
        options = {"device_map": "cuda", "dtype": torch.bfloat16}
        loaded.append(LlamaForCausalLM.from_pretrained(folder.name, **options))
        torch.cuda.synchronize()

    return Work(step, lambda: checksum(loaded[0]), prepare)
