"""What a job needs, and that it fits once it has followed the remedy."""

import _thread
import functools
import queue
import tempfile

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    T5Config,
    T5ForConditionalGeneration,
    Trainer,
    TrainingArguments,
)

from src.inspector.facts import Failure
from tests.inspector.card import MIB, OnCard, ask


def llama(words=256, layers=6, width=64):
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=words, num_hidden_layers=layers, use_cache=False, **sizes)
    return LlamaForCausalLM(config)


def train(batch, length=64, optimizer=torch.optim.AdamW, checkpoints=False, **sizes):
    model = llama(**sizes)
    if checkpoints:
        model.gradient_checkpointing_enable()
    stepper = optimizer(model.parameters())
    for _ in range(2):
        ids = torch.randint(256, (batch, length))
        model(input_ids=ids, labels=ids).loss.backward()
        stepper.step()
        stepper.zero_grad()


def with_trainer(model, batch, **options):
    data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(256, (64, 64))]
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder, max_steps=2, report_to=[], save_strategy="no", disable_tqdm=True, use_cpu=True
        )
    settings.per_device_train_batch_size = settings.per_device_eval_batch_size = batch
    return Trainer(model, settings, train_dataset=data, eval_dataset=data, **options)


def train_lora(batch):
    adapters = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    with_trainer(get_peft_model(llama(words=2048), adapters), batch).train()


def generate(batch):
    ids = torch.randint(3, 256, (batch, 4))
    options = {"max_new_tokens": 60, "min_new_tokens": 60, "use_cache": True, "pad_token_id": 0}
    llama().eval().generate(ids, attention_mask=torch.ones_like(ids), **options)


def convolve(batch, is_training=True):
    layers = [nn.Conv2d(3, 8, 3), nn.GELU(), nn.Conv2d(8, 16, 3), nn.GELU(), nn.Conv2d(16, 4, 3)]
    model = nn.Sequential(*layers).train(is_training)
    images = torch.ones(batch, 3, 32, 32)
    loss = model(images).mean()
    if is_training:
        loss.backward()


def translate(batch):
    sizes = {"d_model": 32, "d_ff": 64, "d_kv": 8, "num_heads": 2, "num_layers": 2}
    model = T5ForConditionalGeneration(T5Config(vocab_size=2048, decoder_start_token_id=0, **sizes))
    ids = torch.randint(256, (batch, 32))
    model(input_ids=ids, labels=ids).loss.backward()


class Batches(OnCard):
    def assert_names_a_batch(self, job, batch, shares, **options):
        """Memory is linear in the batch, so two runs tell the largest that fits any card."""
        half, whole = (self.peak(job, size, **options) for size in (batch // 2, batch))
        each = (whole - half) / (batch // 2)
        for share in shares:
            with self.subTest(share):
                answer = self.answer(whole * share, job, batch, **options)
                largest = int(batch - whole * (1 - share) / each)
                self.assertIn(answer.batch, range(-(-2 * largest // 3), largest + 1), answer)
                self.assertRegex(answer.remedy, rf"\b{answer.batch}\b")
                self.assertTrue(whole * share < answer.needed <= whole, (answer, whole))
        return answer

    def test_in_the_layers_the_loss_and_the_backward_pass(self):
        answer = self.assert_names_a_batch(train, 32, (0.98, 0.9, 0.6, 0.4))
        self.assertIn("activations, for an input of shape (32, 64)", answer.why)

    def test_where_the_logits_are_most(self):
        answer = self.assert_names_a_batch(train, 32, (0.9, 0.6, 0.3), words=4096)
        self.assertIn("the logits and their loss take about 112 MiB", answer.why)

    def test_an_encoder_and_a_decoder_once_there_are_logits(self):
        self.assert_names_a_batch(translate, 64, (0.7,))

    def test_the_trainers_own_names(self):
        answer = self.assert_names_a_batch(train_lora, 32, (0.5,))
        self.assertIn("per_device_train_batch_size=", answer.remedy)

    def test_the_key_value_cache_at_its_full_length(self):
        answer = self.assert_names_a_batch(generate, 64, (0.7, 0.4))
        self.assertRegex(answer.why, "^the key-value cache.* comes to 12 MiB")
        self.assertGreater(answer.roles["kv_cache"], answer.roles["activations"])

    def test_a_model_of_unlike_layers_gets_one_only_once_its_forward_pass_is_done(self):
        self.assert_names_a_batch(convolve, 64, (0.95,))
        early = self.answer(self.peak(convolve, 64) / 3, convolve, 64)
        self.assertEqual(early.batch, 0)
        self.assertIn("a batch below 64", early.remedy)

    def test_checkpointing_is_offered_only_where_it_is_enough(self):
        size = self.peak(train, 32) * 0.6
        self.assertIn("gradient_checkpointing_enable", self.answer(size, train, 32).remedy)
        self.assertLess(self.peak(train, 32, checkpoints=True), size)
        size = self.peak(train, 32, words=4096, checkpoints=True) * 0.9
        self.assertNotIn("checkpoint", self.answer(size, train, 32, words=4096).remedy)


def frame_in(file):
    scope = {}
    exec(compile("def call(function, *values): return function(*values)", file, "exec"), scope)
    return scope["call"]


class Compiled(nn.Module):
    """torch.compile does not work under the card's mode, so this has only its frames."""

    def __init__(self, model, file):
        super().__init__()
        self.model, self.file = model, file

    def __call__(self, *args, **kwargs):
        inner = frame_in(f"/torch/_inductor/{self.file}")
        return frame_in("/torch/_dynamo/eval_frame.py")(inner, torch.ones, 1 << 28)


def train_compiled(batch, file, has_labels=True):
    model = llama(words=4096)
    stepper = torch.optim.SGD(model.parameters())
    ids = torch.randint(256, (batch, 64))
    Compiled(model, file)(input_ids=ids, **{"labels": ids} if has_labels else {})
    stepper.step()


class Inductor(OnCard):
    # Its 32 x 64 x 4096 logits take 32 MiB, and count three times. Its layers save 78 MiB.
    def test_a_benchmark_that_alone_is_too_much(self):
        answer = self.answer(220 * MIB, train_compiled, 32, "fx_passes/pad_mm.py")
        self.assertEqual((answer.remedy, answer.batch), ("set TORCHINDUCTOR_SHAPE_PADDING=0.", 0))

    def test_a_benchmark_before_a_step_that_is_too_large(self):
        answer = self.answer(64 * MIB, train_compiled, 32, "select_algorithm.py")
        self.assertRegex(
            answer.remedy, '^compile without mode="max-autotune". Also use a batch of 9'
        )

    def test_a_loss_that_is_not_compiled_takes_more(self):
        answers = [
            self.answer(64 * MIB, train_compiled, 32, "utils.py", has_labels)
            for has_labels in (True, False)
        ]
        self.assertEqual([answer.batch for answer in answers], [9, 8])


class BackwardsOwnThread(OnCard):
    def test_the_step_is_found_on_the_thread_that_waits_for_it(self):
        """As where checkpointed layers run again on a GPU; the CPU's backward has no thread."""
        model, images = nn.Linear(1024, 1024), torch.ones(4096, 1024)
        failure = Failure(0, 64 * MIB, 20 * MIB, 108 * MIB, 108 * MIB, 64 * MIB, device_type="cpu")
        scope = {"answers": queue.SimpleQueue(), "ask": lambda: ask(failure, is_raising=True)}
        waits = "def backward(start): start(); return answers.get(timeout=60)"
        exec(compile(waits, "/torch/autograd/__init__.py", "exec"), scope)
        exec(compile("def unpack(): answers.put(ask())", "/torch/checkpoint.py", "exec"), scope)
        answer = scope["backward"](functools.partial(_thread.start_new_thread, scope["unpack"], ()))
        self.assertIn(f"activations, for an input of shape {tuple(images.shape)}", answer.why)
        self.assertEqual(answer.roles["weights"], model.weight.nbytes + model.bias.nbytes)
        self.assertIn(answer.batch, range(2048, 4096))


class OtherNeeds(OnCard):
    def test_the_optimizers_whole_state_before_it_has_been_made(self):
        small = {"length": 4, "width": 128}
        weights = sum(each.nbytes for each in llama(width=128).parameters())
        answer = self.answer(3.2 * weights, train, 1, **small)
        self.assertRegex(answer.why, "at any batch size.*AdamW's state")
        self.assertAlmostEqual(answer.needed / weights, 4, delta=0.01)
        self.assertAlmostEqual(answer.roles["gradients"] / weights, 1, delta=0.01)
        self.assertEqual(answer.batch, 0)
        self.assertIn("torch.optim.Adafactor", answer.remedy)
        self.assertLess(
            self.peak(train, 1, optimizer=torch.optim.Adafactor, **small), 3.2 * weights
        )
        self.assertIn("LoRA", self.answer(1.8 * weights, train, 1, **small).remedy)

    def test_weights_that_do_not_fit(self):
        answer = self.answer(self.peak(llama) * 0.7, llama)
        self.assertRegex(answer.why + answer.remedy, "^the model's weights.*bfloat16")

    def test_evaluation_without_no_grad(self):
        size = self.peak(convolve, 64, False) * 0.9
        self.assertRegex(
            self.answer(size, convolve, 64, False).remedy, "^run it under torch.no_grad"
        )
        self.assertLess(self.peak(torch.no_grad(convolve), 64, False), size)

    def test_the_trainer_gathers_logits(self):
        def evaluate(**options):
            with_trainer(llama(1024, 1), 2, compute_metrics=lambda _: {}, **options).evaluate()

        size = self.peak(evaluate) / 2
        answer = self.answer(size, evaluate)
        self.assertRegex(
            answer.why + answer.remedy, r"\d MiB so far.*preprocess_logits_for_metrics"
        )
        argmax = {"preprocess_logits_for_metrics": lambda logits, _: logits.argmax(-1)}
        self.assertLess(self.peak(evaluate, **argmax), size)
