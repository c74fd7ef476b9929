"""Passes CUDA tensors to another process, cut from memory that empty_cache() gave up."""

import torch
import torch.multiprocessing

MIB = 1 << 20


def add_one(requests, answers):
    while (tensors := requests.get()) is not None:
        seen = [(int(tensor.min()), int(tensor.max())) for tensor in tensors]
        for tensor in tensors:
            tensor += 1
        torch.cuda.synchronize()
        del tensors, tensor
        answers.put(seen)


def main():
    context = torch.multiprocessing.get_context("spawn")
    requests, answers = context.Queue(), context.Queue()
    worker = context.Process(target=add_one, args=(requests, answers), daemon=True)
    worker.start()
    for step in range(8):
        torch.empty(400 * MIB, dtype=torch.uint8, device="cuda")
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
        sizes = [1000, 3 * MIB, (24 + step) * MIB, 30 * MIB, 50 * MIB]
        values = [step * 20 + 2 * number for number in range(len(sizes))]
        tensors = [
            torch.full((size,), value, dtype=torch.uint8, device="cuda")
            for size, value in zip(sizes, values, strict=True)
        ]
        requests.put(tensors)
        assert answers.get(timeout=120) == [(value, value) for value in values]
        print([(int(tensor.min()), int(tensor.max())) for tensor in tensors])
        del tensors
    requests.put(None)
    worker.join()
    print("finished")


if __name__ == "__main__":
    main()
