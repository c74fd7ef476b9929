"""Jobs like those of public bug reports: each gets its cause, and fits with the remedy."""

import re

from tests.gpu.test_tensors import SHORTAGES, WithPyTorch
from tests.support import needs, shares_card
from tests.tensors.stand_in import printed_by_gpupool

JOBS = SHORTAGES.with_name("reported.py")


@shares_card
@needs("torch", "transformers", "timm")
class Reported(WithPyTorch):
    def told(self, words, status=1):
        return "\n".join(printed_by_gpupool(self.job(JOBS, words, status, GPUPOOL_LIMIT="4G")))

    def assert_cured(self, job, words):
        self.assertRegex(self.told(job), f"(?s)Cause: {words}")
        self.assertEqual(self.told(f"{job} cured", 0), "")

    def assert_names_a_batch(self, job, words):
        """It fits, and is at least two thirds of the largest that does."""
        told = self.told(job)
        self.assertIn(f"Cause: {words}", told)
        batch = int(re.search(r"To do: (?:use a batch of|generate for) (\d+)", told)[1])
        self.assertEqual(self.told(f"{job} batch={batch}", 0), "")
        self.assertIn("Cause: ", self.told(f"{job} batch={batch * 3 // 2 + 1}"))

    def test_validation(self):
        self.assert_cured("validation", "a forward pass without no_grad")

    def test_a_summed_metric(self):
        self.assert_cured("summed_metric", "a leak. `results` keeps an autograd graph.*no_grad")

    def test_predictions_that_were_moved_to_the_cpu(self):
        self.assert_cured("predictions", r"a leak. `kept` keeps \d+ autograd graphs.*no_grad")

    def test_a_resumed_run(self):
        self.assert_cured("resumed", "a dead copy.*delete `checkpoint`")

    def test_hidden_states(self):
        self.assert_cured("hidden_states", "a leak. `vectors` keeps small views.*clone")

    def test_a_batch_of_one(self):
        self.assert_cured("batch_of_one", "training, at any batch size.*Adafactor")

    def test_a_long_recording(self):
        self.assert_cured("long_recording", "activations.*To do: use torch.utils.checkpoint")

    def test_a_vision_transformer(self):
        self.assert_names_a_batch("vision_transformer", "activations")

    def test_translation(self):
        self.assert_names_a_batch("translation", "activations")

    def test_beam_search(self):
        self.assert_names_a_batch("beam_search", "the key-value cache")
