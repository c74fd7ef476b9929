"""Memory that is in no tensor. The GPU's libraries are mocked here, and real in tests/gpu."""

import sys
import unittest
from unittest import mock

import torch

from src.inspector.facts import GIB, Failure
from tests.inspector.card import ask


def answer(**figures):
    return ask(Failure(0, GIB, GIB, 8 * GIB, 8 * GIB, device_type="meta", **figures), True)


def segments(*pools):
    return [
        {"device": 0, "segment_pool_id": (pool, 0), "total_size": 2 * GIB, "active_size": 0}
        for pool in pools
    ]


class Caches(unittest.TestCase):
    def test_cupys_cache_is_waste_and_its_arrays_are_need(self):
        cupy = mock.Mock()
        pool = cupy.get_default_memory_pool()
        pool.used_bytes.return_value, pool.free_bytes.return_value = 5 * GIB, 2 * GIB
        with mock.patch.dict(sys.modules, cupy=cupy):
            self.assertIn("CuPy keeps 2 GiB", answer(in_cupy=7 * GIB).why)
            self.assertIn("Destroy any", answer(in_cupy=7 * GIB, has_graphs=True).remedy)
            own = answer(in_cupy=7 * GIB, asker="CuPy")
        self.assertEqual((own.cause, own.needed), ("need", 6 * GIB))

    def test_numbas_pending_frees(self):
        pending = type("_PendingDeallocs", (), {"__module__": "numba.cuda.cudadrv.driver"})()
        pending._size = 2 * GIB
        self.assertIn("Numba has put off freeing 2 GiB", answer().why)
        pending._size = GIB // 2
        self.assertEqual(answer().cause, "")

    def test_cuffts_plans(self):
        with mock.patch.object(torch, "_cufft_get_plan_cache_size", return_value=15):
            self.assertIn("cufft_plan_cache.max_size", answer(in_cufft=2 * GIB).remedy)

    def test_pools_of_graphs_and_of_use_mem_pool(self):
        for name, pools, words in (
            ("CUDAGraph", (1, 2, 3), "graph_pool_handle"),
            ("MemPool", (0,), "empty_cache() before entering"),
            ("MemPool", (1,), "outside the pool"),
        ):
            kept = type(name, (), {"__module__": "torch.cuda"})()
            with mock.patch.object(torch.cuda, "memory_snapshot", return_value=segments(*pools)):
                self.assertIn(words, answer().remedy)
            del kept
