"""Fills the limit from PyTorch and CuPy. The tests find their lines by the comments."""

import threading

import cupy
import torch

MIB = 1 << 20


def load_batch():
    return torch.empty(96 * MIB, dtype=torch.uint8, device="cuda")  # PyTorch


def make_table():
    return cupy.empty(64 * MIB, dtype=cupy.uint8)  # CuPy


def prefetch(kept):
    kept.append(torch.empty(48 * MIB, dtype=torch.uint8, device="cuda"))  # thread


def main():
    kept = []
    thread = threading.Thread(target=prefetch, args=[kept])
    thread.start()
    thread.join()
    while True:
        kept += [load_batch(), make_table()]


main()
