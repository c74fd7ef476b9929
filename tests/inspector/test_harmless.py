"""The inspector leaves the program as it found it."""

import gc
import sys
import threading
import time
import unittest.mock
import weakref

import torch
from torch.utils.checkpoint import checkpoint

from src.inspector import main
from src.inspector.facts import Failure
from tests.inspector.card import MIB, OnCard, ask

calls = []


def noted(name):
    def method(*arguments, **options):
        calls.append(name)
        raise RuntimeError(name)

    return method


def jumpy(base, *arguments):
    """An instance that notes each way of looking at it, through a class that does the same."""
    names = (
        "__getattribute__",
        "__eq__",
        "__hash__",
        "__repr__",
        "__bool__",
        "__len__",
        "__iter__",
    )
    methods = {name: noted(name) for name in (*names, "items", "values")}
    properties = {
        name: property(noted(name)) for name in ("__dict__", "__class__", "shape", "grad")
    }
    kind = type("Meta", (type,), {name: noted(name) for name in names[1:]})
    return kind("Jumpy", (base,), methods | properties)(*arguments)


class Overriding(torch.Tensor):
    __torch_function__ = classmethod(noted("__torch_function__"))
    untyped_storage = noted("untyped_storage")


def ask_here():
    return ask(Failure(0, MIB, MIB, 64 * MIB, 64 * MIB, device_type="cpu"), is_raising=True)


class Harmless(OnCard):
    def setUp(self):
        super().setUp()
        gc.collect()
        self.before = ask_here().roles

    def added(self):
        return {role: size - self.before[role] for role, size in ask_here().roles.items()}

    def test_it_runs_none_of_the_programs_code(self):
        def segment(tensor):
            calls.append("recomputed")
            return tensor.sin()

        kept = [jumpy(object), jumpy(list, [torch.ones(1024)]), jumpy(dict, {1: torch.ones(1024)})]
        kept += [jumpy(Exception), torch.ones(1024).as_subclass(Overriding)]
        weight = torch.nn.Parameter(torch.ones(1024))
        with torch.autograd.graph.saved_tensors_hooks(lambda each: each, noted("unpack")):
            kept += [
                weight.exp(),
                checkpoint(segment, weight, use_reentrant=False, preserve_rng_state=False),
            ]
        calls.clear()
        roles = self.added()
        self.assertEqual(calls, [])
        self.assertEqual((roles["weights"], roles["other"]), (4096, 5 * 4096))

    def test_it_does_not_ask_whether_the_programs_error_is_true(self):
        calls.clear()
        try:
            raise type("Error", (MemoryError,), {"__bool__": noted("__bool__")})()
        except MemoryError:
            main.unreported_request(threading.get_ident())
        self.assertEqual(calls, [])

    def test_unusual_tensors_do_not_hide_the_rest(self):
        def job(unusual):
            return self.added()["weights"]

        weight = torch.nn.Parameter(torch.ones(1024))
        unusual = [
            torch.eye(8).to_sparse(),
            torch.eye(8).to_sparse_csr(),
            torch.eye(8, device="meta"),
            torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
            torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged),
            torch.nn.LazyLinear(4),
            torch.jit.script(torch.nn.GELU()),
            torch.nn.Parameter(torch.ones(0)),
            weight.detach().view(32, 32).t(),
        ]
        self.assertEqual(job(unusual), 4096)
        torch.vmap(lambda row: self.assertEqual(job(row), 4096) or row)(weight.view(1, -1))

    def test_it_keeps_no_reference_and_collects_nothing(self):
        tensor, garbage = torch.ones(MIB), [torch.ones(MIB)]
        garbage.append(garbage)
        references = [weakref.ref(tensor), weakref.ref(garbage[0])]
        gc.collect()
        del garbage
        self.assertEqual(self.added()["other"], 8 * MIB)
        del tensor
        self.assertEqual([each() is None for each in references], [True, False])

    def test_it_imports_nothing(self):
        before = set(sys.modules)
        ask_here()
        self.assertEqual(set(sys.modules), before)

    def test_it_reads_no_graph_while_another_thread_runs_a_backward_pass(self):
        result = torch.nn.Parameter(torch.ones(1024)).exp().exp().sum()
        self.assertGreater(self.added()["activations"], 8000)
        waits, lock = {}, threading.Lock()
        exec(compile("def wait(lock): lock.acquire()", "/torch/autograd/graph.py", "exec"), waits)
        with lock:
            threading.Thread(target=waits["wait"], args=[lock]).start()
            time.sleep(0.1)
            self.assertLessEqual(self.added()["activations"], result.nbytes)

    def test_it_stops_when_its_time_is_up_and_says_so(self):
        chain = [torch.nn.Parameter(torch.ones(1024))]
        for _ in range(1_000_000):
            chain = [chain]
        with unittest.mock.patch.object(main, "_SECONDS", 0.05):
            answer = ask_here()
        self.assertTrue(answer.is_unfinished)
        self.assertEqual(answer.roles["weights"], 0)
