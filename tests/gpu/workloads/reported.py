"""Usage: reported.py JOB [cured] [batch=N]. Ten jobs like those of public bug reports.

Each runs out of memory on a card of 4 GiB. "cured" is the change that its verdict should advise.
"""

import contextlib
import io
import itertools
import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint as recompute

IS_CURED = "cured" in sys.argv
torch.set_default_device("cuda")


def batch_or(usual):
    return next((int(word[6:]) for word in sys.argv if word.startswith("batch=")), usual)


def without_gradients_if_cured():
    return torch.no_grad() if IS_CURED else contextlib.nullcontext()


def segmenter():
    widths = (3, 32, 64, 64, 32, 8)
    stages = itertools.pairwise(widths)
    return nn.Sequential(*(nn.Sequential(nn.Conv2d(*each, 3, 1, 1), nn.GELU()) for each in stages))


def train(model, optimizer, loss_of, steps=3):
    for _ in range(steps):
        loss_of(model).backward()
        optimizer.step()
        optimizer.zero_grad()


def gpt2(**sizes):
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config(**sizes))


def t5(**sizes):
    from transformers import T5Config, T5ForConditionalGeneration

    return T5ForConditionalGeneration(T5Config(decoder_start_token_id=0, **sizes))


def on_words(rows, length):
    ids = torch.randint(30000, (rows, length))
    return lambda model: model(input_ids=ids, labels=ids).loss


def validation():
    model = segmenter()
    train(model, torch.optim.SGD(model.parameters()), lambda m: m(torch.ones(2, 3, 256, 256)).sum())
    model.eval()
    with without_gradients_if_cured():
        model(torch.ones(12, 3, 512, 512)).argmax(1)


def summed_metric():
    model, results = segmenter().eval(), {"mse": 0}
    with without_gradients_if_cured():
        for _ in range(200):
            results["mse"] += model(torch.ones(1, 3, 256, 256)).square().mean()


def predictions():
    model, kept = nn.LSTM(256, 512, 3, batch_first=True), []
    with without_gradients_if_cured():
        for _ in range(150):
            kept.append(model(torch.ones(16, 200, 256))[0].mean(1).cpu())


def resumed():
    model = gpt2(n_layer=10)
    optimizer, saved = torch.optim.AdamW(model.parameters(), fused=True), io.BytesIO()
    train(model, optimizer, on_words(1, 8), 1)
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, saved)
    saved.seek(0)
    checkpoint = torch.load(saved, map_location="cuda")
    model.load_state_dict(checkpoint["model"])
    if IS_CURED:
        del checkpoint
    train(model, optimizer, on_words(2, 512))


@torch.no_grad()
def hidden_states():
    model, vectors = gpt2(n_layer=1).transformer.eval(), []
    for _ in range(150):
        last = model(torch.randint(30000, (16, 1024))).last_hidden_state[:, -1]
        vectors.append(last.clone() if IS_CURED else last)


def vision_transformer():
    import timm

    model, images = (
        timm.create_model("vit_small_patch16_224"),
        torch.ones(batch_or(256), 3, 224, 224),
    )

    def loss_of(model):
        with torch.autocast("cuda", torch.bfloat16):
            return model(images).float().mean()

    train(model, torch.optim.AdamW(model.parameters()), loss_of)


def batch_of_one():
    model = t5(d_model=1024, d_ff=4096, num_layers=10)
    kind = torch.optim.Adafactor if IS_CURED else torch.optim.AdamW
    train(model, kind(model.parameters()), on_words(1, 16))


def translation():
    model = t5()
    train(model, torch.optim.AdamW(model.parameters()), on_words(batch_or(32), 128))


def beam_search():
    ids = torch.randint(30000, (batch_or(96), 16))
    options = {"num_beams": 4, "max_new_tokens": 160, "min_new_tokens": 160, "pad_token_id": 0}
    gpt2().eval().generate(ids, attention_mask=torch.ones_like(ids), **options)


class LongRecording(nn.Module):
    def __init__(self):
        super().__init__()
        layers = (nn.TransformerEncoderLayer(512, 8, batch_first=True) for _ in range(12))
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        for layer in self.layers:
            x = recompute(layer, x, use_reentrant=False) if IS_CURED else layer(x)
        return x


def long_recording():
    model = LongRecording()
    train(
        model, torch.optim.Adam(model.parameters()), lambda m: m(torch.ones(1, 12000, 512)).mean()
    )


globals()[sys.argv[1]]()
