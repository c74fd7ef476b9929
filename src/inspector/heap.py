"""Reading a program's objects without running any of its code.

Attribute access, isinstance, hashing and comparison can all be overridden. So classes are known
by their ids and names, and everything is read through the built-in types' own descriptors.
"""

import contextlib
import gc
import sys
import time
import types
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import Any

_OF_CLASS = vars(type)
_C_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_MOST_REFERRERS = 2000
# A scan passes over each part several times, so a part must fit the processor's cache.
_OBJECTS_AT_ONCE = 1024


class OutOfTimeError(Exception):
    pass


def class_name(cls: type) -> str:
    """With its package in place of its module, which changes between releases: "torch.Module"."""
    module = _OF_CLASS["__dict__"].__get__(cls).get("__module__")
    package = module.partition(".")[0] if type(module) is str else "builtins"
    return f"{package}.{_OF_CLASS['__name__'].__get__(cls)}"


def bases_of(cls: type) -> tuple[type, ...]:
    bases: tuple[type, ...] = _OF_CLASS["__mro__"].__get__(cls)
    return bases


def class_attribute(cls: type, name: str) -> Any:
    for base in bases_of(cls):
        if (found := _OF_CLASS["__dict__"].__get__(base).get(name)) is not None:
            return found
    return None


def attributes(value: object) -> dict[str, Any]:
    descriptor = class_attribute(type(value), "__dict__")
    if not any(type(descriptor) is kind for kind in _C_DESCRIPTORS):
        return {}
    found = descriptor.__get__(value)
    return found if type(found) is dict else {}


def loaded(name: str) -> Any:
    """A module that the program has imported, or None."""
    return sys.modules.get(name)


class Heap:
    """The instances of some classes, and the time that is left to look at them."""

    def __init__(self, wanted: frozenset[str], seconds: float) -> None:
        self.is_unfinished = self.is_scanned = False
        self._began = self._deadline = time.monotonic()
        self._seconds = seconds
        self._wanted = wanted
        self._lineages: dict[int, frozenset[str]] = {}
        self._instances: dict[str, dict[int, Any]] = defaultdict(dict)

    @contextlib.contextmanager
    def until(self, share: float) -> Iterator[None]:
        """The block is left once that share of the time has gone, so later ones get their turn."""
        self._deadline = self._began + share * self._seconds
        try:
            yield
        except OutOfTimeError:
            self.is_unfinished = True

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTimeError

    def lineage(self, cls: type) -> frozenset[str]:
        if (known := self._lineages.get(id(cls))) is None:
            known = self._lineages[id(cls)] = frozenset(map(class_name, bases_of(cls)))
        return known

    def is_a(self, value: object, name: str) -> bool:
        return name in self.lineage(type(value))

    def note(self, value: object) -> None:
        """For an object that was met by another way: after gc.freeze, a scan misses many."""
        for name in self.lineage(type(value)) & self._wanted:
            self._instances[name][id(value)] = value

    def scan(self) -> None:
        self.check_time()
        self.is_scanned = True
        everything = gc.get_objects()
        seen: set[int] = set()
        chosen: set[int] = set()
        try:
            for start in range(0, len(everything), _OBJECTS_AT_ONCE):
                self.check_time()
                part = everything[start : start + _OBJECTS_AT_ONCE]
                ids = list(map(id, map(type, part)))
                for key in set(ids) - seen:
                    seen.add(key)
                    if self.lineage(type(part[ids.index(key)])) & self._wanted:
                        chosen.add(key)
                for value in compress(part, map(chosen.__contains__, ids)):
                    self.note(value)
        finally:
            everything.clear()

    def instances(self, name: str) -> list[Any]:
        return list(self._instances[name].values())

    def is_only_in_cycles(self, value: object) -> bool:
        """Whether everything that leads to it is itself kept only by such objects."""
        closure, newest = {id(value): value}, [value]
        own = {id(closure), id(newest), *map(id, self._instances.values())}
        while newest:
            self.check_time()
            referrers = [each for each in gc.get_referrers(*newest) if id(each) not in own]
            referred = set(map(id, gc.get_referents(*referrers)))
            if any(id(each) not in referred for each in newest) or len(closure) > _MOST_REFERRERS:
                return False
            newest[:] = [each for each in referrers if id(each) not in closure]
            closure.update((id(each), each) for each in newest)
            referrers.clear()
            if any(self.is_a(each, "builtins.module") for each in newest):
                return False
        return True
