"""A card of a given size for PyTorch's CPU build, and the inspector's answer when it is full."""

import gc
import threading
import unittest.mock
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from src.inspector import main
from src.inspector.facts import ROLES, Failure

MIB = 1 << 20


class Card(TorchDispatchMode):
    """Counts the storage of each operation's results, as a GPU's allocator would."""

    def __init__(self, size=1 << 40):
        super().__init__()
        self.size, self.live, self.peak, self.request, self.sizes = size, 0, 0, 0, {}

    def forget(self, key):
        self.live -= self.sizes.pop(key)

    def count(self, results):
        storages = [
            each.untyped_storage() for each in tree_leaves(results) if torch.is_tensor(each)
        ]
        new = {each._cdata: each for each in storages if each._cdata not in self.sizes}
        self.request = sum(each.nbytes() for each in new.values())
        if self.live + self.request > self.size:
            return False
        for key, storage in new.items():
            self.sizes[key] = storage.nbytes()
            weakref.finalize(storage, self.forget, key)
        self.live += self.request
        self.peak = max(self.peak, self.live)
        return True

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        results = function(*arguments, **options or {})
        if self.count(results):
            return results
        del results, arguments, options
        self.live_at_failure = self.live
        raise torch.OutOfMemoryError("CUDA out of memory")


@dataclass
class Answer:
    cause: str
    why: str
    remedy: str
    roles: dict
    needed: int
    batch: int
    is_unfinished: bool


def ask(failure, is_raising=False):
    """From another thread, as the library does."""
    figures = tuple(vars(failure).values())
    collects = gc.isenabled()
    gc.disable()
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(main.inspect_failure, threading.get_ident(), is_raising, figures)
        *texts, roles, needed, batch, is_unfinished = asked.result()
    if collects:
        gc.enable()
    roles = dict(zip(ROLES, roles, strict=True))
    return Answer(*(text.decode() for text in texts), roles, needed, batch, is_unfinished)


def failure_on(card, **figures):
    live = card.live_at_failure
    lacking = live + card.request - card.size
    return Failure(
        0, card.request, lacking, card.size, card.size, live, device_type="cpu", **figures
    )


class OnCard(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        torch.set_num_threads(1)
        # These tests share the processor, and one of them holds the inspector to its time.
        self.enterContext(unittest.mock.patch.object(main, "_SECONDS", 60))

    def peak(self, job, *arguments, **options):
        gc.collect()
        with Card() as card:
            job(*arguments, **options)
        return card.peak

    def answer(self, size, job, *arguments, growth=0, **options):
        gc.collect()
        card = Card(int(size))
        try:
            with card:
                job(*arguments, **options)
        except torch.OutOfMemoryError:
            answer = ask(failure_on(card, growth=growth))
            self.assertEqual(sum(answer.roles.values()), card.live_at_failure)
            return answer
        self.fail("the job fitted")
