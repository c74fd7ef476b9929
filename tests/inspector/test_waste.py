"""The variable at fault, for each way of keeping tensors that a job does not need."""

import gc
import sys
import types
from unittest import mock

import torch
from torch import nn

from tests.inspector.card import MIB, OnCard

STEPS = 100


def network(width=64):
    return nn.Sequential(
        *(layer for _ in range(4) for layer in (nn.Linear(width, width), nn.GELU()))
    )


def batch(rows=512, width=64):
    return torch.ones(rows, width)


class Waste(OnCard):
    def assert_names(self, job, words, size=8 * MIB, **figures):
        answer = self.answer(size, job, **figures)
        self.assertRegex(f"{answer.cause}: {answer.why} {answer.remedy}", words)
        return answer

    def test_a_list_of_results_with_graphs(self):
        def job():
            model, results = network(), types.SimpleNamespace(scores=[])
            for _ in range(STEPS):
                results.scores.append(model(batch()).mean())

        for size in (8 * MIB, 40 * MIB):
            answer = self.assert_names(job, r"leak: .*`results.scores` keeps \d+ autograd", size)
            self.assertGreater(answer.roles["activations"], 0.8 * size)

    def test_a_sum_of_losses(self):
        def job():
            model, total = network(), 0
            for _ in range(STEPS):
                total += model(batch()).mean()

        self.assert_names(job, "leak: .*`total` keeps an autograd graph")

    def test_losses_whose_graphs_the_backward_pass_has_freed_are_not_blamed(self):
        def job():
            model, losses = network(), []
            for rows in (*[8] * 20, 8192):
                losses.append(model(batch(rows)).mean())
                losses[-1].backward()

        self.assert_names(job, r"need: activations, for an input of shape \(8192, 64\)")

    def test_a_hidden_state_that_is_never_detached(self):
        def job():
            model, hidden = network(), batch()
            for _ in range(STEPS):
                hidden = model(hidden)

        self.assert_names(job, r"leak: .*One autograd graph grows.*detach", growth=6 * MIB)

    def test_views_of_large_tensors(self):
        def job():
            firsts = []
            for _ in range(STEPS):
                firsts.append(batch(2048)[0])

        self.assert_names(job, r"leak: .*`firsts` keeps small views.*clone")

    def test_a_loaded_checkpoint(self):
        def job():
            model = network(512)
            checkpoint = {"model": {key: each.clone() for key, each in model.state_dict().items()}}
            with torch.no_grad():
                return model(batch(512, 512)), checkpoint

        self.assert_names(job, "leak: a dead copy. `checkpoint` keeps 4.01 MiB", 10 * MIB)

    def test_a_list_in_a_module_is_a_leak_only_if_it_grows(self):
        def job():
            model = network()
            model.kept = []
            for _ in range(STEPS):
                model.kept.append(model(batch()).detach())

        self.assert_names(job, "leak: .*`model.kept` keeps .* tensors.*grows", growth=6 * MIB)
        self.assert_names(job, "need: `model.kept` keeps")

    def test_an_earlier_errors_traceback(self):
        def job():
            model = network()
            try:
                model(batch(8192))
            except torch.OutOfMemoryError:
                model(batch(2048))

        self.assert_names(job, "leak: an earlier error.*after the except block")

    def test_the_consoles_remedy_only_where_it_keeps_the_earlier_error(self):
        def job(is_console):
            model = network()
            try:
                model(batch(8192))
            except torch.OutOfMemoryError as earlier:
                try:
                    model(batch(2048))
                except torch.OutOfMemoryError as error:
                    sys.last_value = earlier if is_console else error
                    raise

        for is_console, words in ((True, "console"), (False, "except block")):
            with mock.patch.object(sys, "last_value", None, create=True):
                self.assertIn(words, self.answer(8 * MIB, job, is_console).remedy)

    def test_reference_cycles_though_the_model_is_frozen(self):
        class Result:
            def __init__(self, tensor):
                self.tensor, self.again = tensor, self.__init__

        def job():
            model = network()
            gc.freeze()
            for _ in range(STEPS):
                Result(model(batch()).detach())

        gc.disable()
        self.addCleanup(gc.enable)
        self.addCleanup(gc.unfreeze)
        answer = self.assert_names(job, r"leak: .*Only reference cycles.*gc.collect")
        self.assertEqual(answer.roles["weights"], 4 * 4 * (64 * 64 + 64))

    def test_what_a_library_keeps_is_not_taken_for_a_cycle(self):
        def job():
            for _ in range(STEPS):
                torch.kept_by_test.append(batch())

        torch.kept_by_test = []
        self.addCleanup(delattr, torch, "kept_by_test")
        self.assertEqual(self.answer(8 * MIB, job).cause, "")

    def test_waste_is_not_the_cause_where_the_job_would_fail_without_it(self):
        def job():
            model, spare = network(), [batch() for _ in range(10)]
            return model(batch(4096)).mean().backward(), spare

        self.assert_names(job, "need: activations.* To free 1.25 MiB more, .*`spare`", 6 * MIB)
