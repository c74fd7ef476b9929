"""The calls that were under way at a failure, and the errors that tell of one."""

import os
import re
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .heap import attributes, loaded

_HAS_FAST_LOCALS = 1  # CO_OPTIMIZED
_OF_ERROR = BaseException.__dict__
_OUT_OF_MEMORY = re.compile(
    r"out of memory|OUT_OF_MEMORY|RESOURCE_EXHAUSTED|ALLOC_FAILED|CUFFT_INTERNAL_ERROR", re.I
)


@dataclass
class Call:
    file: str
    function: str
    arguments: tuple[str, ...]
    variables: dict[str, Any]
    module_variables: dict[str, Any]

    @property
    def is_pytorchs(self) -> bool:
        """Not by its path, in which any folder may be called torch."""
        module = dict.get(self.module_variables, "__name__")
        return type(module) is str and module.startswith("torch.")


def is_library(file: str) -> bool:
    installed = "/site-packages/" in file or "/dist-packages/" in file
    return installed or file.startswith(("<frozen", os.path.dirname(os.__file__)))


def _variables_of(frame: types.FrameType) -> dict[str, Any]:
    found = frame.f_locals
    code = frame.f_code
    if not code.co_flags & _HAS_FAST_LOCALS:
        return found if type(found) is dict else {}
    copy = dict(found)
    # Until 3.13 the frame keeps what f_locals gave, and so would keep tensors that the program
    # goes on to drop. A fourth reference means that the program has called locals() itself.
    if type(found) is dict and sys.getrefcount(found) <= 3:
        for name in code.co_varnames + code.co_cellvars + code.co_freevars:
            found.pop(name, None)
    return copy


def call_of(frame: types.FrameType) -> Call:
    code = frame.f_code
    starred = (code.co_flags >> 2 & 1) + (code.co_flags >> 3 & 1)
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
    return Call(code.co_filename, code.co_name, arguments, _variables_of(frame), frame.f_globals)


def find_call(calls: list[Call], file_part: str, *functions: str) -> Call | None:
    """The innermost in such a file, and of one of those functions if any is named."""
    for call in reversed(calls):
        if file_part in call.file and (not functions or call.function in functions):
            return call
    return None


def frames_above(frame: types.FrameType | None) -> list[types.FrameType]:
    """Outermost first, and ending with that one."""
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def others_in_backward(thread: int) -> list[types.FrameType]:
    """The innermost frame of each other thread that is in a backward pass."""
    # Not kept in a variable: it has this very frame, which would keep the two in a cycle.
    return [
        top
        for key, top in sys._current_frames().items()
        if key != thread and "/torch/autograd/" in top.f_code.co_filename
    ]


def frames_of_thread(thread: int) -> list[types.FrameType]:
    """On a GPU the backward pass has a thread of its own, so its caller's frames are put first."""
    frames = frames_above(sys._current_frames().get(thread))
    callers = others_in_backward(thread)
    if len(callers) == 1 and frames and "/torch/" in frames[0].f_code.co_filename:
        return frames_above(callers[0]) + frames
    return frames


def frames_of_error(error: BaseException) -> list[types.FrameType]:
    frames = []
    traceback = _OF_ERROR["__traceback__"].__get__(error)
    while traceback:
        frames.append(traceback.tb_frame)
        traceback = traceback.tb_next
    return frames


def message_of(error: BaseException) -> str:
    return " ".join(part for part in _OF_ERROR["args"].__get__(error) if type(part) is str)


def _chain_of(error: Any) -> Iterator[BaseException]:
    seen = set()
    while issubclass(type(error), BaseException) and id(error) not in seen:
        seen.add(id(error))
        yield error
        cause = _OF_ERROR["__cause__"].__get__(error)
        error = _OF_ERROR["__context__"].__get__(error) if cause is None else cause


def out_of_memory_in(error: object) -> BaseException | None:
    """That error, or the newest that led to it, where it is of memory."""
    for each in _chain_of(error):
        if issubclass(type(each), MemoryError) or _OUT_OF_MEMORY.search(message_of(each)):
            return each
    return None


def last_uncaught() -> object:
    """The error that has ended the program, or the last that reached its console or notebook."""
    return attributes(loaded("sys")).get("last_value")


def being_handled(thread: int) -> object:
    found: object = loaded("sys")._current_exceptions().get(thread)
    return found[1] if type(found) is tuple else found  # a tuple until 3.12
