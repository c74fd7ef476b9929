"""What a PyTorch job needs in all, and what to change so that it fits."""

import math
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from .facts import Failure, Finding, Need, room_text, size_text
from .frames import Call, find_call
from .heap import attributes, class_name
from .step import Step, modules_of, parameter_bytes, parameters_of, width_of
from .tensors import Tensors

OPTIMIZER = "torch.Optimizer"
CACHE_LAYER = "transformers.CacheLayerMixin"

# An estimate is cut to this, for its own error and for gaps in the allocator's cache.
_SAFE_SHARE = 0.87

# Cross entropy works in float32, and its backward pass has the log-softmax and two gradients at
# once. The program may also have kept the logits themselves, in 16 bits.
_BYTES_A_LOGIT = 14
_LEAST_BYTES_A_LOGIT = 12
# Inductor fuses the loss, and keeps only the logits and their gradient. But the optimizer's state
# is then cut out of the freed memory of one, and what is left of that is too small for the next.
_COPIES_OF_COMPILED_LOGITS = 3
# Times the inputs and outputs of a layer's matrices. GPT-2 came to about 1.35, and Llama to 1.2.
_SAVED_BY_COMPILED_LAYERS = 1.3
# Those two err on the large side, so only this share of their estimate is sure to be needed.
_LEAST_SHARE_OF_COMPILED = 0.6

# Where Inductor times other ways to run an operation, and how to stop that.
_BENCHMARKS = {
    "/_inductor/fx_passes/pad_mm": "set TORCHINDUCTOR_SHAPE_PADDING=0",
    "/_inductor/select_algorithm": 'compile without mode="max-autotune"',
}

# The tensors of a weight's size that an optimizer keeps, and the options that each add one.
_STATES = dict.fromkeys(("Adam", "AdamW", "NAdam", "RAdam", "Adamax", "Adadelta", "Rprop"), 2)
_STATES |= {"RMSprop": 1, "Adagrad": 1, "ASGD": 1, "SGD": 0, "Adafactor": 0, "Muon": 0}
_ADD_A_STATE = ("amsgrad", "momentum", "centered")


@dataclass
class Job:
    failure: Failure
    tensors: Tensors
    calls: list[Call]
    step: Step
    roles: dict[str, int]

    def need(self, size: float, why: str, remedy: str, batch: int = 0) -> Need:
        needed = max(int(size), sum(self.roles.values()) + self.failure.request)
        total = f"The job needs at least {size_text(needed)}{room_text(needed, self.failure.room)}."
        return Need(needed, Finding("need", f"{why} {total}", remedy), batch)

    def fitting(self, fixed: float, for_batch: float) -> int:
        """The batch that fits, where the present one needs `for_batch`. 0 where none does."""
        batch = self.step.shape[0]
        share = _SAFE_SHARE * (self.failure.room - fixed) / max(for_batch, 1)
        return max(0, min(int(batch * share), batch - 1))


@dataclass
class _Training:
    """The full sizes, though the first step may not have made them yet."""

    name: str = ""
    gradients: int = 0
    state: int = 0
    temporaries: int = 0  # of a step that works on all the weights at once


def _is_set(option: object) -> bool:
    return any(type(option) is kind for kind in (bool, int, float)) and bool(option)


def _states_of(job: Job, optimizer: Any, name: str, group: dict[str, Any]) -> float:
    if name in _STATES:
        return _STATES[name] + sum(_is_set(group.get(option)) for option in _ADD_A_STATE)
    tensors, states = job.tensors, dict.items(attributes(optimizer).get("state", {}))
    weights = sum(tensors.own_size(each) for key, _ in states for each in tensors.within(key))
    made = sum(tensors.storage(each)[1] for _, state in states for each in tensors.within(state))
    return made / max(weights, 1)


def _training_of(job: Job) -> _Training:
    tensors, training = job.tensors, _Training()
    seen: set[int] = set()
    for optimizer in tensors.heap.instances(OPTIMIZER):
        name = class_name(type(optimizer)).partition(".")[2]
        for group in attributes(optimizer).get("param_groups", ()):
            weights = [each for value in group["params"] for each in tensors.within(value)]
            weights = [
                each for each in weights if id(each) not in seen and tensors.storage(each)[1]
            ]
            seen.update(map(id, weights))
            size = sum(tensors.own_size(w) for w in weights if tensors.ask(w, "requires_grad"))
            states = _states_of(job, optimizer, name, group)
            training.gradients += size
            training.state += int(size * states)
            if size:
                training.name = name
            is_foreach = group.get("foreach", False) is None and not _is_set(group.get("fused"))
            if is_foreach and states >= 2 and job.failure.device_type == "cuda":
                training.temporaries += size
    training.gradients = max(training.gradients, job.roles["gradients"])
    training.state = max(training.state, job.roles["optimizer"])
    return training


def _is_in_trainer(job: Job) -> bool:
    return find_call(job.calls, "/transformers/trainer") is not None


def _for_weights(job: Job) -> Need | None:
    moving = [call for call in job.calls if call.function == "_apply" and call.is_pytorchs]
    is_loading = moving or job.roles["weights"] >= 0.9 * sum(job.roles.values()) > 0
    if job.step.phase or not is_loading or job.failure.request > job.roles["weights"] > 0:
        return None
    whole = parameter_bytes(job.tensors, moving[0].variables["self"]) if moving else 0
    weights = job.tensors.heap.instances("torch.Parameter")
    is_wide = any(job.tensors.ask(each, "element_size")() >= 4 for each in weights[:100])
    remedy = 'quantize the model, or keep part of it on the host with device_map="auto".'
    if is_wide and whole / 2 < _SAFE_SHARE * job.failure.room:
        remedy = "load it in 16 bits, with dtype=torch.bfloat16 or .bfloat16() before the move"
        remedy += "." if whole else ", if half of it fits. Otherwise quantize it, or offload part."
    return job.need(whole, "the model's weights.", remedy)


def _for_optimizer(job: Job, training: _Training) -> Need | None:
    weights, room = job.roles["weights"], job.failure.room - job.roles["other"]
    lasting = weights + training.gradients + training.state
    if not training.name or lasting + training.temporaries <= room:
        return None
    why = (
        f"training, at any batch size. Weights take {size_text(weights)}, gradients "
        f"{size_text(training.gradients)} and {training.name}'s state {size_text(training.state)}."
    )
    by_trainer = _is_in_trainer(job)
    if lasting <= 0.95 * room:
        why += f" Its step makes {size_text(training.temporaries)} more."
        option = "fused=True" if training.name in ("Adam", "AdamW") else "foreach=False"
        remedy = 'set optim="adamw_torch_fused"' if by_trainer else f"give the optimizer {option}"
        return job.need(lasting + training.temporaries, why, f"{remedy}, which needs no such copy.")
    if weights + training.gradients <= _SAFE_SHARE * room:
        name = 'optim="adafactor"' if by_trainer else "torch.optim.Adafactor"
        less = size_text(weights + training.gradients)
        return job.need(
            lasting, why, f"use {name}, which keeps almost no state. That needs {less}."
        )
    remedy = "train fewer of the weights, as LoRA does, or shard them over several cards with FSDP."
    return job.need(lasting, why, remedy)


def _cache_at(job: Job, length: int) -> tuple[int, int]:
    """The bytes of the key-value cache at so many tokens, and the tokens that it has now."""
    sizes, tokens = [], 0
    for layer in map(attributes, job.tensors.heap.instances(CACHE_LAYER)):
        pair = [each for name in ("keys", "values") for each in job.tensors.within(layer.get(name))]
        if pair and len(shape := job.tensors.shape(pair[0])) == 4 and shape[2]:
            window = layer.get("sliding_window")
            kept = min(length, window) if type(window) is int else length
            sizes.append(sum(map(job.tensors.own_size, pair)) * kept // shape[2])
            tokens = max(tokens, shape[2])
    return sum(sizes) * max(len(sizes), job.step.layers) // max(len(sizes), 1), tokens


def _for_generation(job: Job) -> Need | None:
    call = find_call(job.calls, "/transformers/generation/", "generate")
    settings = attributes(call.variables.get("generation_config")) if call else {}
    prompt = list(job.tensors.within(call.variables.get("inputs_tensor"))) if call else []
    length = settings.get("max_length")
    cache, tokens = _cache_at(job, length) if prompt and type(length) is int else (0, 0)
    if not cache:
        return None
    job.step.shape = batch, prompt_length = job.tensors.shape(prompt[0])[:2]
    fixed = sum(job.roles.values()) - job.roles["kv_cache"] - job.roles["activations"]
    # Each layer's cache is copied as it grows. A layer works on about 10 times its own cache.
    layers = max(job.step.layers, 1)
    at_prompt = _cache_at(job, prompt_length)[0] * (1 + 10 / layers)
    peak = max(cache * (1 + 2 / layers), at_prompt)
    fitting = job.fitting(fixed, peak)
    why = (
        f"the key-value cache. It has {tokens} tokens of {batch} sequences, "
        f"and comes to {size_text(cache)} at their full length of {length}."
    )
    if job.roles["kv_cache"] < job.roles["activations"] and at_prompt == peak:
        why = (
            f"the activations and the key-value cache of {batch} prompts of {prompt_length} tokens."
        )
    remedy = f"generate for {fitting} sequences at a time, or lower max_new_tokens."
    if not fitting:
        remedy = (
            'shorten the prompt, lower max_new_tokens, or pass cache_implementation="offloaded".'
        )
    return job.need(fixed + cache, why, remedy, fitting)


def _checkpointing(job: Job) -> str:
    """How to turn it on. Empty where it is on already."""
    modules = list(modules_of(job.step.model))
    if any(attributes(module).get("gradient_checkpointing") is True for module in modules):
        return ""
    if _is_in_trainer(job):
        return "gradient_checkpointing=True"
    if any(job.tensors.heap.is_a(module, "transformers.PreTrainedModel") for module in modules):
        return "model.gradient_checkpointing_enable()"
    return "torch.utils.checkpoint around each layer"


def _activations_text(step: Step) -> str:
    return f"activations, for an input of shape {step.shape}." if step.shape else "activations."


def _batch_text(job: Job, batch: int) -> str:
    if _is_in_trainer(job):
        return f"set per_device_train_batch_size={batch}, with more gradient_accumulation_steps"
    return f"use a batch of {batch}, and accumulate gradients to keep the same updates"


def _for_layers(job: Job, training: _Training, why: str) -> Need | None:
    """Each of the layers that are still to come will save what those before it did."""
    step, done = job.step, job.step.layers_done
    if (
        not done
        or not step.shape
        or (step.phase == "backward" and not (step.logits and step.saved))
    ):
        return None
    saved = step.saved if done == step.layers else step.saved_by_done
    a_layer = saved / done
    casts = step.casts * step.layers / min(done + 0.5, step.layers)
    fixed = job.roles["weights"] + training.state + job.roles["other"] + casts
    logits = step.logits * _BYTES_A_LOGIT
    on_top = max(logits, a_layer, 4 * step.layer_input, step.working + job.failure.request)
    least = fixed + 0.98 * a_layer * step.layers + step.logits * _LEAST_BYTES_A_LOGIT
    fixed += training.gradients
    fitting = job.fitting(fixed, a_layer * step.layers + on_top)

    why += f" Its {step.layers} layers save about {size_text(a_layer * step.layers)}"
    why += f", and the logits and their loss take about {size_text(logits)}." if logits else "."
    how = _checkpointing(job)
    checkpointed = step.layers * (step.layer_input or a_layer / 8) + max(on_top, 2 * a_layer)
    if fitting:
        remedy = _batch_text(job, fitting)
        if how and checkpointed <= _SAFE_SHARE * (job.failure.room - fixed):
            remedy += f". Or keep the batch, and use {how}"
    elif how and (with_it := job.fitting(fixed, checkpointed) or step.shape[0] == 1):
        remedy = f"use {how}" + (f", and {_batch_text(job, with_it)}" if step.shape[0] > 1 else "")
    else:
        remedy = "use shorter or smaller inputs, since even a batch of 1 may not fit"
    return job.need(least, why, f"{remedy}.", fitting)


def _compiled_batch(job: Job, training: _Training) -> tuple[int, int]:
    """What a language model's compiled step needs, and the batch that fits; 0 for another model.

    Its layers cannot be seen at work, so what they save is estimated from their weights.
    """
    step = job.step
    if not step.logits or not training.name or not find_call(job.calls, "/_inductor/"):
        return 0, 0
    outside = takewhile(lambda call: "/_dynamo/" not in call.file, job.calls)
    is_loss_compiled = step.has_labels and all(call.function != "forward" for call in outside)
    # A loss that is not compiled has already had its peak by then.
    is_loss_compiled |= step.phase == "backward"
    a_logit = _COPIES_OF_COMPILED_LOGITS * step.element_size if is_loss_compiled else _BYTES_A_LOGIT
    width = width_of(job.tensors, step.model)
    layers = math.prod(step.shape) * width * step.element_size * _SAVED_BY_COMPILED_LAYERS
    for_batch = int(step.logits * a_logit + layers)
    fixed = job.roles["weights"] + training.gradients + training.state + job.roles["other"]
    return fixed + for_batch, job.fitting(fixed, for_batch)


def _for_compiled(job: Job, training: _Training) -> Need | None:
    estimate, fitting = _compiled_batch(job, training)
    stop = next((how for file, how in _BENCHMARKS.items() if find_call(job.calls, file)), "")
    why = _activations_text(job.step)
    remedy = f"{_batch_text(job, fitting)}."
    if stop:
        why = "torch.compile. Inductor times other ways to run an operation, on tensors of its own."
        if not estimate:
            then = "The step itself has not run yet, and may need a smaller batch too."
            return Need(0, Finding("need", why, f"{stop}. {then}"))
        if estimate <= _SAFE_SHARE * job.failure.room:
            return Need(0, Finding("need", why, f"{stop}."))
        why += " The step itself would not fit either."
        remedy = f"{stop}. Also {remedy if fitting else 'use shorter inputs.'}"
    elif not fitting:
        return None
    return job.need(_LEAST_SHARE_OF_COMPILED * estimate, why, remedy, fitting)


def _for_activations(job: Job, training: _Training) -> Need | None:
    step, activations = job.step, job.roles["activations"]
    in_use = sum(job.roles.values()) + job.failure.request
    if not (step.phase or step.saved) or activations + job.failure.request < in_use / 10:
        return None
    why = _activations_text(step)
    smaller = f"use a batch below {step.shape[0]}" if step.shape else "use smaller batches"
    if step.shape[:1] == (1,):
        smaller = "use shorter or smaller inputs"
    if not step.saved and step.phase != "backward":
        return job.need(in_use, why, f"{smaller}.")
    if not training.name:
        weights = parameters_of(job.tensors, step.model)
        trained = [each for each in weights if job.tensors.ask(each, "requires_grad")]
        training.gradients = sum(map(job.tensors.own_size, trained))
    need = _for_layers(job, training, why)
    fixed = job.roles["weights"] + training.state + job.roles["other"] + step.casts
    if not need and step.shape and (step.phase != "forward" or step.in_logits):
        for_batch = 1.1 * (activations - step.casts + job.failure.request)
        if step.in_logits and step.saved and not find_call(job.calls, "/_dynamo/"):
            for_batch = 1.1 * (step.saved + step.working) + step.logits * _BYTES_A_LOGIT
            in_use = max(
                in_use, int(fixed + 0.95 * step.saved + step.logits * _LEAST_BYTES_A_LOGIT)
            )
        if fitting := job.fitting(fixed + training.gradients, for_batch):
            need = job.need(in_use, why, f"{_batch_text(job, fitting)}.", fitting)
    how = _checkpointing(job)
    need = need or job.need(in_use, why, f"{smaller}, or {how}." if how else f"{smaller}.")
    if (
        need.finding
        and not training.name
        and not job.roles["gradients"]
        and step.phase != "backward"
    ):
        need.finding.remedy += " If no backward pass follows, run it under torch.no_grad()."
    return need


def work_out_need(job: Job) -> Need:
    training = _training_of(job)
    return (
        _for_generation(job)
        or _for_optimizer(job, training)
        or _for_compiled(job, training)
        or _for_weights(job)
        or _for_activations(job, training)
        or Need(sum(job.roles.values()) + job.failure.request)
    )
