"""PyTorch's tensors by their storage, and what autograd graphs have saved."""

from collections.abc import Iterable, Iterator
from typing import Any

from .facts import ROLES, Failure
from .frames import others_in_backward
from .heap import Heap, attributes, class_attribute, loaded

TENSOR = "torch.Tensor"


class Tensors:
    """Counts each storage once, for the first role that claims it."""

    def __init__(self, heap: Heap, failure: Failure, failed_thread: int) -> None:
        self.heap = heap
        self.torch = loaded("torch")
        self.roles = dict.fromkeys(ROLES, 0)
        self._failed_thread = failed_thread
        self._failure = failure
        self._claimed: set[int] = set()
        self._nodes: dict[int, Any] = {}
        self._descriptors: dict[str, Any] = {}
        self._saved_names: dict[int, list[str]] = {}
        self._dispatch = class_attribute(self.torch.Tensor, "__torch_dispatch__")

    def plain(self, value: object) -> Any:
        """A tensor whose methods are PyTorch's own, or None. A subclass may run any code."""
        if not self.heap.is_a(value, TENSOR):
            return None
        if class_attribute(type(value), "__torch_dispatch__") is self._dispatch:
            return None if self.ask(value, "is_nested") else value
        return self.plain(attributes(value).get("_local_tensor"))

    def ask(self, tensor: Any, name: str) -> Any:
        """An attribute or a method, as the base class has it."""
        if name not in self._descriptors:
            self._descriptors[name] = class_attribute(self.torch.Tensor.__base__, name)
        return self._descriptors[name].__get__(tensor)

    def shape(self, tensor: Any) -> tuple[int, ...]:
        return tuple(self.ask(tensor, "shape"))

    def own_size(self, tensor: Any) -> int:
        """Of its elements, which may be few of its storage's."""
        return int(self.ask(tensor, "numel")() * self.ask(tensor, "element_size")())

    def storage(self, value: object) -> tuple[int, int]:
        """Its key and size. Both are 0 for anything but a dense tensor on the device."""
        tensor = self.plain(value)
        if tensor is None or self.ask(tensor, "layout") != self.torch.strided:
            return 0, 0
        device = self.ask(tensor, "device")
        if (device.type, device.index or 0) != (self._failure.device_type, self._failure.device):
            return 0, 0
        try:
            storage = self.ask(tensor, "untyped_storage")()
        except (RuntimeError, NotImplementedError):  # inside vmap or grad, it has none
            return 0, 0
        return storage._cdata, storage.nbytes()

    def unclaimed(self, value: object) -> int:
        key, size = self.storage(value)
        return 0 if key in self._claimed else size

    def claim(self, value: object, role: str) -> int:
        """Gives the bytes that were not claimed before."""
        key, size = self.storage(value)
        if key in self._claimed:
            return 0
        self._claimed.add(key)
        self.roles[role] += size
        return size

    def claim_all(self, values: Iterable[object], role: str) -> int:
        return sum(self.claim(value, role) for value in values)

    def node_of(self, value: object) -> Any:
        tensor = self.plain(value)
        return None if tensor is None else self.ask(tensor, "grad_fn")

    def within(self, value: Any, depth: int = 3) -> Iterator[Any]:
        """The tensors in an argument or a result, which may be in a tuple or a dictionary."""
        lineage = self.heap.lineage(type(value))
        if TENSOR in lineage:
            if (tensor := self.plain(value)) is not None:
                yield tensor
            return
        items: Iterable[Any] = ()
        if "builtins.dict" in lineage:
            items = dict.values(value)
        elif "collections.UserDict" in lineage:
            items = [attributes(value).get("data")]
        elif "builtins.tuple" in lineage:
            items = tuple.__iter__(value)
        elif "builtins.list" in lineage and list.__len__(value) <= 1000:
            items = list.__iter__(value)
        for item in list(items) if depth > 0 else ():
            yield from self.within(item, depth - 1)

    def saved_by(self, value: object) -> Iterator[Any]:
        """What its graph has saved for the backward pass, in nodes that were not seen before."""
        pending = [self.node_of(value)]
        while pending:
            node = pending.pop()
            if node is None or id(node) in self._nodes:
                continue
            # A backward pass frees saved tensors without the GIL, so reading them could crash.
            if others_in_backward(self._failed_thread):
                return
            self.heap.check_time()
            self._nodes[id(node)] = node
            pending += [parent for parent, _ in node.next_functions]
            yield from self._saved_in(node)

    def _saved_in(self, node: Any) -> Iterator[Any]:
        """The raw form runs no hook, such as checkpointing's. Old releases cannot read it."""
        if (names := self._saved_names.get(id(type(node)))) is None:
            names = [name for name in type.__dir__(type(node)) if name.startswith("_raw_saved_")]
            self._saved_names[id(type(node))] = names
        for name in names:
            try:
                saved = class_attribute(type(node), name).__get__(node)
            except RuntimeError:  # the backward pass has freed them
                continue
            for each in saved if type(saved) is tuple else [saved]:
                yield from self.within(getattr(each, "data", None), 1)
        yield from self.within(attributes(node), 2)
