"""What PyTorch's tensors are for, and which variables keep tensors that the job may not need."""

from collections import Counter
from typing import Any

from .facts import Account, Failure, Finding, size_text
from .frames import Call, call_of, find_call, frames_of_error, last_uncaught
from .heap import Heap, attributes
from .need import CACHE_LAYER, OPTIMIZER, Job, work_out_need
from .step import MODULE, Step, children_of, find_step
from .tensors import TENSOR, Tensors
from .variables import Search, Variable, roots_of_calls, roots_of_user

ERROR = "builtins.BaseException"
PYTORCH_CLASSES = frozenset(
    (TENSOR, MODULE, OPTIMIZER, CACHE_LAYER, ERROR, "torch.Parameter", "transformers.Cache")
)

# Past this many, a variable's graphs are taken to be like those before.
_MOST_GRAPHS = 16


class Census:
    def __init__(
        self, tensors: Tensors, failure: Failure, calls: list[Call], frames: set[int]
    ) -> None:
        self.tensors, self.failure, self.calls, self.frames = tensors, failure, calls, frames
        self.heap = tensors.heap
        self.search = Search(self.heap, TENSOR)
        self.variables: dict[str, Variable] = {}
        self.waste: list[Finding] = []
        self.step = Step()

    def take(self) -> None:
        """What the program can still reach is counted first, and so the rest stands out."""
        heap = self.heap
        with heap.until(0.3):
            self.search.from_roots(roots_of_user(self.calls), self.variables)
        with heap.until(0.5):
            for call in self.calls:  # an outer call has the more telling names
                self.search.from_roots(roots_of_calls([call]), self.variables)
        self._claim_by_class()
        for role, tensor in self.search.named_roles:
            if role == "kv_cache" and self.tensors.node_of(tensor) is None:
                self.tensors.claim(tensor, role)
        single = [each.arrays[0] for each in self.variables.values() if len(each.arrays) == 1]
        with heap.until(0.7):
            self.step = find_step(self.tensors, self.calls, self._models(), single)
        with heap.until(0.8):
            self.waste.extend(filter(None, map(self._judge_variable, self.variables.values())))
        with heap.until(0.95):
            heap.scan()
            self.waste += filter(None, [self._judge_errors()])
            self.waste += filter(None, [self._judge_cycles()])
        self._claim_by_class()
        self.tensors.claim_all(heap.instances(TENSOR), "other")

    def _models(self) -> list[Any]:
        modules = self.heap.instances(MODULE)
        inner = {id(child) for module in modules for child in children_of(module)}
        return [module for module in modules if id(module) not in inner]

    def _parameters(self) -> list[Any]:
        return list(self.tensors.within(tuple(self.heap.instances("torch.Parameter"))))

    def _claim_by_class(self) -> None:
        tensors, instances = self.tensors, self.heap.instances
        weights = self._parameters()
        for optimizer in map(attributes, instances(OPTIMIZER)):
            for group in optimizer.get("param_groups", ()):
                weights += tensors.within(tuple(group["params"]))
        tensors.claim_all(weights, "weights")
        for module in map(attributes, instances(MODULE)):
            for name, buffer in module.get("_buffers", {}).items():
                tensors.claim(buffer, "kv_cache" if "cache" in name.split("_") else "weights")
        leaves = [weight for weight in weights if tensors.node_of(weight) is None]
        tensors.claim_all([tensors.ask(weight, "grad") for weight in leaves], "gradients")
        for optimizer in map(attributes, instances(OPTIMIZER)):
            tensors.claim_all(tensors.within(optimizer.get("state")), "optimizer")
        for cache in instances(CACHE_LAYER) + instances("transformers.Cache"):
            kept = tensors.within(attributes(cache))
            tensors.claim_all([each for each in kept if tensors.node_of(each) is None], "kv_cache")

    def _claim_graphs(self, held: list[Any]) -> tuple[int, int]:
        """Gives the count of those that have a graph with memory of its own, and its bytes."""
        tensors = self.tensors
        with_graphs = [each for each in held if tensors.node_of(each) is not None]
        sizes = [
            tensors.claim_all(tensors.saved_by(each), "activations")
            for each in with_graphs[:_MOST_GRAPHS]
        ]
        # The median, because the first may take in what they all share.
        usual = sorted(sizes)[len(sizes) // 2] if sizes else 0
        further = (len(with_graphs) - len(sizes)) * usual
        further = max(0, min(further, self.failure.tensors - sum(tensors.roles.values())))
        tensors.roles["activations"] += further
        return len(with_graphs), sum(sizes) + further

    def _is_copy_of_weights(self, held: list[Any]) -> bool:
        shapes = Counter(map(self.tensors.shape, held))
        alike = set(map(self.tensors.shape, self._parameters())) | {()}
        return len(shapes) > 1 and sum(shapes[shape] for shape in alike) >= 0.8 * len(held)

    def _judge_variable(self, variable: Variable) -> Finding | None:
        tensors, name = self.tensors, f"`{variable.name[:80]}`"
        self.heap.check_time()
        plain = list(tensors.within(tuple(variable.arrays)))
        held = [each for each in plain if tensors.unclaimed(each)]
        size = tensors.claim_all(held, "other")
        graphs, in_graphs = self._claim_graphs(plain)
        count = f"{len(held)} tensors" if len(held) > 1 else "a tensor"
        if in_graphs > size:
            keeps = f"{graphs} autograd graphs" if graphs > 1 else "an autograd graph"
            why = f"a leak. {name} keeps {keeps}, with {size_text(in_graphs)} of activations."
            remedy = "run those steps under torch.no_grad(). If they need gradients, keep only "
            remedy += ".item() or .detach() of the result. Moving it to the CPU keeps its graph."
            return Finding("leak", why, remedy, in_graphs + size)
        if not size:
            return None
        if sum(map(tensors.own_size, held)) < size / 4:
            why = f"a leak. {name} keeps small views of {size_text(size)} of larger tensors."
            return Finding("leak", why, "keep a .clone() of each slice, and not the slice.", size)
        if variable.name.startswith("all_") and find_call(
            self.calls, "/trainer", "evaluation_loop"
        ):
            why = "the Trainer gathers each batch's predictions for compute_metrics, on the card: "
            remedy = (
                "give the Trainer preprocess_logits_for_metrics, to keep only their argmax. Or "
            )
            remedy += "set eval_accumulation_steps, if the host has memory for them all."
            return Finding(
                "need", f"{why}{size_text(size)} so far.", remedy, size + self.failure.request
            )
        if not variable.is_sequence and self._is_copy_of_weights(held):
            why = f"a dead copy. {name} keeps {size_text(size)} that is shaped like the weights."
            remedy = f'delete {name} once it is used, or load it with map_location="cpu".'
            return Finding("leak", why, remedy, size)
        is_growing = size / 4 <= self.failure.growth <= 4 * size
        if is_growing or (variable.is_sequence and len(held) >= 8):
            why = f"{name} keeps {count}, of {size_text(size)}"
            why = f"a leak. {why}, and grows from step to step." if is_growing else f"{why}."
            remedy = f"keep .cpu() copies in {name}, or empty it as you go."
            # One that grows by concatenation is what the request was for.
            size += self.failure.request if is_growing else 0
            return Finding(
                "leak" if is_growing else "need", why, remedy, size, may_be_wanted=not is_growing
            )
        return None

    def _judge_errors(self) -> Finding | None:
        errors = self.heap.instances(ERROR)
        frames = {id(frame): frame for error in errors for frame in frames_of_error(error)}
        calls = [call_of(frame) for key, frame in frames.items() if key not in self.frames]
        found: dict[str, Variable] = {}
        self.search.from_roots(roots_of_calls(calls), found)
        held = [each for variable in found.values() for each in variable.arrays]
        size = self.tensors.claim_all(held, "other")
        size += sum(self.tensors.claim_all(self.tensors.saved_by(each), "other") for each in held)
        why = f"an earlier error. Its traceback keeps {size_text(size)} of its calls' tensors."
        remedy = "try again after the except block, not inside it, and do not keep the error."
        # The error that ends a program is kept there too, but its calls are the present ones.
        kept = [
            each for error in errors if error is last_uncaught() for each in frames_of_error(error)
        ]
        if any(id(frame) not in self.frames for frame in kept):
            remedy = "run 1/0 to replace the error that the console keeps, then gc.collect()."
        return Finding("leak", why, remedy, size) if size else None

    def _judge_cycles(self) -> Finding | None:
        sizes = {
            id(each): self.tensors.unclaimed(each)
            for each in self.heap.instances(TENSOR)
            if id(each) not in self.search.reached
        }
        if sum(sizes.values()) < max(self.failure.lacking, self.failure.tensors / 10):
            return None
        largest = max(self.heap.instances(TENSOR), key=lambda each: sizes.get(id(each), 0))
        if not self.heap.is_only_in_cycles(largest):
            return None
        unreached = [each for each in self.heap.instances(TENSOR) if id(each) in sizes]
        size = self.tensors.claim_all(unreached, "other")
        why = f"a leak. Only reference cycles keep {size_text(size)}, until Python collects them."
        remedy = "call gc.collect() after each step, or break the cycle, as with a weak reference."
        return Finding("leak", why, remedy, size)

    def roles(self) -> dict[str, int]:
        """They add up to the tensors at the failure, though C++ holds some and has freed others."""
        roles = dict(self.tensors.roles)
        # A plugged-in allocator's tensors are counted for its library, if they have memory at all.
        apart = self.failure.plugged_in
        for role in ("kv_cache", "other", "weights"):
            roles[role], apart = max(roles[role] - apart, 0), max(apart - roles[role], 0)
        unseen = (self.failure.tensors or sum(roles.values())) - sum(roles.values())
        is_in_pass = self.step.phase in ("forward", "backward")
        roles["activations" if is_in_pass and unseen > 0 else "other"] += unseen
        for role, next_role in zip(list(roles)[:0:-1], list(roles)[-2::-1], strict=True):
            roles[next_role] += min(roles[role], 0)
            roles[role] = max(roles[role], 0)
        return roles


def _judge_growing_graph(failure: Failure, step: Step) -> Finding | None:
    if step.saved < failure.tensors / 4 or failure.growth < step.saved / 2:
        return None
    why = f"a leak. One autograd graph grows at each step, and has saved {size_text(step.saved)}."
    remedy = (
        "call .detach() on what one step hands to the next, such as a hidden state or a sum of "
    )
    return Finding(
        "leak", why, f"{remedy}losses. Use torch.no_grad() if nothing trains.", step.saved
    )


def _judge_evaluation(step: Step) -> Finding | None:
    if (
        not step.saved
        or step.phase == "backward"
        or attributes(step.model).get("training") is not False
    ):
        return None
    why = "a forward pass without no_grad. The model is in evaluation mode, yet autograd has saved "
    why += f"{size_text(step.saved)}."
    remedy = "run it under torch.no_grad(). If it does need gradients, use smaller batches."
    return Finding("need", why, remedy, step.saved, saves_the_rest=True)


def account_for_pytorch(
    heap: Heap, failure: Failure, calls: list[Call], frames: set[int], thread: int
) -> Account:
    census = Census(Tensors(heap, failure, thread), failure, calls, frames)
    with census.tensors.torch._C.DisableTorchFunction():
        census.take()
        account = Account(census.roles(), census.waste)
        account.waste += filter(
            None, [_judge_growing_graph(failure, census.step), _judge_evaluation(census.step)]
        )
        if failure.asker == "PyTorch":
            job = Job(failure, census.tensors, calls, census.step, account.roles)
            account.need = work_out_need(job)
    return account
