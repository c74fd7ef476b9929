"""Which of a program's variables lead to which tensors or arrays."""

import gc
import re
import sys
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from .frames import Call, is_library
from .heap import Heap, attributes

_PLAIN = frozenset(map(id, (str, bytes, int, float, bool, complex, type(None))))
# Each torch.nn.Module has a dozen of these for its hooks, and nearly all are empty.
_TABLES = frozenset(map(id, (dict, OrderedDict, set)))
_SEQUENCES = {"builtins.list": list, "builtins.tuple": tuple, "builtins.deque": deque}

# These lead to all of the interpreter, or else to frames, which are followed apart.
_NOT_FOLLOWED = frozenset(
    f"builtins.{name}"
    for name in (
        *("module", "type", "frame", "traceback", "code", "BaseException"),
        *("builtin_function_or_method", "ReferenceType", "weakref", "ndarray"),
    )
)

# For frameworks that have no classes for these, and for caches that are written by hand.
_ROLES_BY_NAME = {
    "kv_cache": re.compile(r"past_key_values|kv_?caches?$|(\b|_)(k|v|key|value)_cache|cache_[kv]$"),
    "optimizer": re.compile(r"opt(imizer)?_state$"),
    "weights": re.compile(r"(params|parameters|weights|model)$"),
}


@dataclass
class Variable:
    name: str  # as the program would write it: "net.kept"
    arrays: list[Any] = field(default_factory=list)
    is_sequence: bool = False  # it has them in a list, or the like


@dataclass
class _Path:
    """How an object was reached. The name ends at the first container on the way."""

    name: str
    is_complete: bool = False
    in_sequence: bool = False
    role: str | None = None


class Search:
    """Each object counts for the first search that reaches it, by the shortest way."""

    def __init__(self, heap: Heap, array_class: str) -> None:
        self.heap = heap
        self.array_class = array_class
        self.reached: set[int] = set()
        self.named_roles: list[tuple[str, Any]] = []

    def from_roots(self, roots: Iterable[tuple[str, Any]], found: dict[str, Variable]) -> None:
        """Adds to `found`, which so keeps what was found before the time ran out."""
        queue: deque[tuple[Any, _Path]] = deque()
        for name, value in roots:
            self._add(queue, value, _Path(name, role=self._role_of(name)))
        while queue:
            self.heap.check_time()
            value, path = queue.popleft()
            self.heap.note(value)
            if not self.heap.is_a(value, self.array_class):
                for child, child_path in self._children(value, path):
                    self._add(queue, child, child_path)
                continue
            variable = found.setdefault(path.name, Variable(path.name))
            variable.arrays.append(value)
            variable.is_sequence |= path.in_sequence
            if path.role:
                self.named_roles.append((path.role, value))

    def _add(self, queue: deque[tuple[Any, _Path]], value: object, path: _Path) -> None:
        if id(type(value)) in _PLAIN or id(value) in self.reached:
            return
        if not self.heap.lineage(type(value)) & _NOT_FOLLOWED:
            self.reached.add(id(value))
            queue.append((value, path))

    @staticmethod
    def _role_of(name: object) -> str | None:
        patterns = _ROLES_BY_NAME.items() if type(name) is str else ()
        return next((role for role, pattern in patterns if pattern.search(str(name))), None)

    def _inner(self, path: _Path, key: object, is_attribute: bool) -> _Path:
        extends = is_attribute and not path.is_complete and type(key) is str
        role = path.role or (None if path.in_sequence else self._role_of(key))
        name = f"{path.name}.{key}" if extends else path.name
        return _Path(name, not extends, path.in_sequence, role)

    def _children(self, value: Any, path: _Path) -> Iterator[tuple[Any, _Path]]:
        lineage = self.heap.lineage(type(value))
        if "builtins.function" in lineage:
            yield from ((cell, path) for cell in value.__closure__ or ())
            return
        if any(name.startswith("optax.") for name in lineage) and not path.in_sequence:
            path = _Path(path.name, path.is_complete, role="optimizer")
        own = attributes(value)
        for key, child in list(own.items()):
            if id(type(child)) not in _PLAIN and not (id(type(child)) in _TABLES and not child):
                yield child, self._inner(path, key, True)
        if "builtins.dict" in lineage:
            if not self._is_plain_data(dict.values(value)):
                for key, child in list(dict.items(value)):
                    yield child, self._inner(path, key, False)
        elif names := lineage & _SEQUENCES.keys():
            kind: Any = _SEQUENCES[min(names)]
            inner = _Path(path.name, True, path.in_sequence or kind is not tuple, path.role)
            if not self._is_plain_data(kind.__iter__(value)):
                yield from ((child, inner) for child in list(kind.__iter__(value)))
        else:
            yield from ((child, path) for child in gc.get_referents(value) if child is not own)

    @staticmethod
    def _is_plain_data(items: Iterable[Any]) -> bool:
        """A vocabulary or a data set can have millions of items, and its first tell of the rest."""
        sample = list(islice(items, 200))
        is_long = len(sample) == 200
        for _ in range(3):
            if not is_long or any(not _is_plain_container(item) for item in sample):
                return False
            sample = gc.get_referents(*sample[:200])
            if all(id(type(item)) in _PLAIN for item in sample):
                return True
        return False


def _is_plain_container(value: object) -> bool:
    return id(type(value)) in _PLAIN or any(type(value) is kind for kind in (list, tuple, dict))


def _named(variables: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in list(dict.items(variables)):
        if type(name) is str and not name.startswith("__"):
            yield name, value


def roots_of_user(calls: list[Call]) -> Iterator[tuple[str, Any]]:
    for call in calls:
        if not is_library(call.file):
            yield from _named(call.module_variables)
            yield from _named(call.variables)
    for name, module in list(sys.modules.items()):
        variables = attributes(module)
        file = variables.get("__file__")
        if name == "__main__":
            yield from _named(variables)
        elif type(file) is str and not is_library(file):
            yield from ((f"{name}.{key}", value) for key, value in _named(variables))


def roots_of_calls(calls: Iterable[Call]) -> Iterator[tuple[str, Any]]:
    for call in calls:
        if call.variables is not call.module_variables:
            yield from _named(call.variables)
