"""Loads a checkpoint of 604 MB, from a mapped file in the page cache, into a model on the GPU."""

import tempfile

import torch

from tests.bench.programs.turns import serve


def main() -> None:
    torch.manual_seed(0)
    layers = (torch.nn.TransformerEncoderLayer(1024, 16, 4096, device="cuda") for _ in range(12))
    model = torch.nn.Sequential(*layers)
    with tempfile.TemporaryFile() as checkpoint:
        torch.save(model.state_dict(), checkpoint)
        checkpoint.flush()
        path = f"/proc/self/fd/{checkpoint.fileno()}"
        for weights in model.state_dict().values():
            weights.zero_()

        def step() -> None:
            model.load_state_dict(torch.load(path, map_location="cpu", mmap=True))
            torch.cuda.synchronize()

        serve(step, 3, lambda: sum(int(w.view(torch.int32).sum()) for w in model.parameters()))


if __name__ == "__main__":
    main()
