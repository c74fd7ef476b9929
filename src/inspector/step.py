"""Where in a step PyTorch ran out, and what the step's activations had come to."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from .frames import Call, find_call
from .heap import attributes
from .tensors import Tensors

MODULE = "torch.Module"
_NAMES_OF_A_BATCH = ("input_ids", "inputs", "batch", "images", "input", "x", "data", "ids", "X")


@dataclass
class Step:
    phase: str = ""  # "forward", "backward" or "optimizer"; empty between them
    model: Any = None
    shape: tuple[int, ...] = ()  # of the input
    logits: int = 0  # the count for the whole batch, in a language model
    layers: int = 0  # in a model that is mostly one kind of layer, repeated
    layers_done: float = 0
    layer_input: int = 0
    element_size: int = 4  # of the largest activation at hand
    has_labels: bool = False  # so the model works out its own loss

    # The activations so far, in bytes.
    saved: int = 0  # for the backward pass
    saved_by_done: int = 0  # of that, before the present layer
    casts: int = 0  # saved too, but these are autocast's copies of weights
    in_logits: int = 0
    working: int = 0  # the present calls' other tensors


def children_of(module: Any) -> list[Any]:
    return [each for each in attributes(module).get("_modules", {}).values() if each is not None]


def modules_of(model: Any) -> Iterator[Any]:
    """In the order in which they were added, which is mostly that of a forward pass."""
    seen, pending = set(), [model]
    while pending:
        module = pending.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield module
            pending += reversed(children_of(module))


def _own_parameters(tensors: Tensors, module: Any) -> list[Any]:
    return list(tensors.within(attributes(module).get("_parameters", {})))


def parameters_of(tensors: Tensors, model: Any) -> list[Any]:
    found = {id(p): p for module in modules_of(model) for p in _own_parameters(tensors, module)}
    return list(found.values())


def parameter_bytes(tensors: Tensors, model: Any) -> int:
    return sum(map(tensors.own_size, parameters_of(tensors, model)))


def _vocabulary(tensors: Tensors, model: Any) -> tuple[int, dict[int, Any]]:
    """The words that its last layer scores, or 0; and its weights and the embeddings, by id."""
    tables, scorers = {}, {}
    for module in modules_of(model):
        for weight in _own_parameters(tensors, module):
            if tensors.heap.is_a(module, "torch.Embedding"):
                tables[id(weight)] = weight
            elif tensors.heap.is_a(module, "torch.Linear") and len(tensors.shape(weight)) == 2:
                scorers = {id(weight): weight}
    words = next((tensors.shape(weight)[0] for weight in scorers.values()), 0)
    if words not in [tensors.shape(table)[0] for table in tables.values()]:
        words, scorers = 0, {}
    return words, tables | scorers


def width_of(tensors: Tensors, model: Any) -> int:
    """The inputs and outputs of all its weight matrices but the vocabulary's."""
    tables = _vocabulary(tensors, model)[1]
    others = [each for each in parameters_of(tensors, model) if id(each) not in tables]
    return sum(sum(shape) for shape in map(tensors.shape, others) if len(shape) == 2)


def _repeated_layers(tensors: Tensors, model: Any, besides: int) -> tuple[Any, list[Any]]:
    """A container, and those of its modules that are alike and have most of the model's weights."""
    whole = parameter_bytes(tensors, model) - besides
    for container in modules_of(model):
        if not tensors.heap.lineage(type(container)) & {"torch.ModuleList", "torch.Sequential"}:
            continue
        children = children_of(container)
        kinds = [(id(type(child)), parameter_bytes(tensors, child)) for child in children]
        counts = Counter(kinds)
        best = max(counts, key=lambda kind: kind[1] * counts[kind], default=None)
        if best and counts[best] >= 2 and best[1] * counts[best] >= 0.7 * whole > 0:
            return container, [c for c, kind in zip(children, kinds, strict=True) if kind == best]
    return None, []


def _arguments_of(tensors: Tensors, call: Call) -> list[Any]:
    values = [call.variables.get(name) for name in call.arguments if name != "self"]
    return [tensor for value in values for tensor in tensors.within(value)]


def _input_shape(tensors: Tensors, calls: list[Call], in_modules: list[Call]) -> tuple[int, ...]:
    """Outside a forward pass, only a variable's name can tell which tensor was the input."""
    candidates = [each for call in in_modules[:1] for each in _arguments_of(tensors, call)]
    for call in reversed(calls):
        if not call.is_pytorchs:
            named = [call.variables.get(name) for name in _NAMES_OF_A_BATCH]
            candidates += tensors.within(named, 4)
    shapes = (tensors.shape(each) for each in candidates if tensors.storage(each)[1])
    return next((shape for shape in shapes if len(shape) >= 2), ())


def _has_labels(tensors: Tensors, call: Call) -> bool:
    named = call.variables.get("kwargs")
    is_named = type(named) is dict and any(name in named for name in ("labels", "targets"))
    return is_named or len(list(tensors.within(call.variables.get("args")))) > 1


def _phase_of(calls: list[Call], in_modules: list[Call]) -> str:
    if any(call.function in ("forward", "_call_impl") for call in in_modules):
        return "forward"
    return "optimizer" if find_call(calls, "/torch/optim/") else ""


def _place_in_layers(
    tensors: Tensors, step: Step, in_modules: list[Call], besides: int
) -> list[Any]:
    """Fills in the step's layers. Gives the input of the one that is running."""
    container, layers = _repeated_layers(tensors, step.model, besides)
    step.layers = len(layers)
    if not layers:
        return []
    children = [id(child) for child in children_of(container)]
    for call in in_modules if step.phase == "forward" else ():
        if id(call.variables["self"]) in children:
            # A layer may be several children, such as a linear one and its activation.
            first, last = (children.index(id(layer)) for layer in (layers[0], layers[-1]))
            passed = children.index(id(call.variables["self"])) - first
            step.layers_done = min(
                max(passed * (len(layers) - 1) / max(last - first, 1), 0), step.layers
            )
            return _arguments_of(tensors, call)
    order = [id(module) for module in modules_of(step.model)]
    innermost = in_modules[-1].variables["self"] if step.phase == "forward" else None
    is_before = id(innermost) in order[: order.index(id(container))] and not children_of(innermost)
    step.layers_done = 0 if is_before else step.layers
    return []


def _count_activations(
    tensors: Tensors, step: Step, layer_input: list[Any], at_hand: list[Any]
) -> None:
    weights = {tuple(sorted(tensors.shape(each))) for each in parameters_of(tensors, step.model)}

    def count(tensor: Any, is_saved: bool) -> None:
        size, shape = tensors.claim(tensor, "activations"), tensors.shape(tensor)
        if step.logits and abs(math.prod(shape) / step.logits - 1) < 0.05:
            step.in_logits += size
        elif not is_saved:
            step.working += size
        elif tuple(sorted(shape)) in weights and tensors.ask(tensor, "element_size")() == 2:
            step.casts += size
        else:
            step.saved += size

    for tensor in layer_input:
        step.layer_input = max(step.layer_input, tensors.storage(tensor)[1])
        for saved in tensors.saved_by(tensor):
            count(saved, True)
    step.saved_by_done = step.saved
    for tensor in at_hand:
        for saved in tensors.saved_by(tensor):
            count(saved, True)
    for tensor in at_hand:
        count(tensor, False)


def find_step(tensors: Tensors, calls: list[Call], models: list[Any], loose: list[Any]) -> Step:
    """`loose` are single tensors in variables. Outside a pass, their graph is the step's."""
    # The modules below a backward pass are checkpointed ones, which run again.
    backward = find_call(calls, "/torch/autograd/", "backward", "grad")
    above = list(takewhile(lambda call: call is not backward, calls))
    in_modules = [call for call in above if tensors.heap.is_a(call.variables.get("self"), MODULE)]
    step = Step("backward" if backward else _phase_of(calls, in_modules))
    running = [call.variables["self"] for call in in_modules[:1]]
    if running and parameters_of(tensors, running[0]):
        models = running
    else:  # none, or a loss function
        step.phase, in_modules = step.phase.replace("forward", ""), []
    step.model = max(models, key=lambda model: parameter_bytes(tensors, model), default=None)
    if step.model is None or step.phase == "optimizer":
        return step
    step.shape = _input_shape(tensors, above, in_modules)
    step.has_labels = any(_has_labels(tensors, call) for call in in_modules[:1])
    words, tables = _vocabulary(tensors, step.model)
    besides = sum(map(tensors.own_size, tables.values()))
    step.logits = math.prod(step.shape) * words if len(step.shape) == 2 else 0
    layer_input = _place_in_layers(tensors, step, in_modules, besides)

    if step.phase == "forward":
        inside = calls[next(i for i, call in enumerate(calls) if call is in_modules[0]) :]
    else:
        inside = [call for call in calls if call.is_pytorchs]
    at_hand = [each for call in inside for each in tensors.within(call.variables)]
    if step.phase != "forward":
        at_hand += [each for each in loose if tensors.node_of(each) is not None]
    if (largest := max(at_hand, key=tensors.unclaimed, default=None)) is not None:
        step.element_size = min(tensors.ask(largest, "element_size")(), 4)
    _count_activations(tensors, step, layer_input, at_hand)
    return step
