"""The library's calls. They run on a thread of its own, while nothing is collected."""

import contextlib
from typing import Any

from .caches import CACHE_CLASSES, CACHE_PROBES, cupys_need
from .facts import ROLES, Account, Failure, Finding, size_text
from .frames import (
    being_handled,
    call_of,
    frames_above,
    frames_of_error,
    frames_of_thread,
    last_uncaught,
    out_of_memory_in,
)
from .heap import Heap, loaded
from .jax_arrays import account_for_jax, jax_request, jax_unused_pool
from .pytorch import PYTORCH_CLASSES, account_for_pytorch

_SECONDS = 1.0

# The cause, its reason and its remedy; the roles; the need; the batch; whether the time ran out.
Answer = tuple[bytes, bytes, bytes, tuple[int, ...], int, int, bool]


def _error_on(thread: int) -> BaseException | None:
    handled = out_of_memory_in(being_handled(thread))
    return out_of_memory_in(last_uncaught()) if handled is None else handled


def uncaught_error(thread: int) -> tuple[int]:
    """A number that tells it from the last one. 0 where it is not of memory, or there is none."""
    return (0 if out_of_memory_in(last_uncaught()) is None else id(last_uncaught()),)


def is_handling(thread: int) -> tuple[int]:
    return (out_of_memory_in(being_handled(thread)) is not None,)


def unreported_request(thread: int) -> tuple[int, int]:
    """The device and size of a failure that the driver never heard of. The size is 0 for none."""
    error = _error_on(thread)
    return (None if error is None else jax_request(error, "cuda")) or (0, 0)


def choose(failure: Failure, account: Account) -> Finding | None:
    """Waste is the cause only where the whole job would fit without it."""
    lacking = max(failure.lacking, account.need.size - failure.room)
    largest = max(account.waste, key=lambda finding: finding.size, default=None)
    need = account.need.finding
    if not largest or largest.size < failure.total / 50:
        return need
    if (
        largest.size >= (failure.lacking if largest.saves_the_rest else lacking)
        or largest.size >= failure.room / 2
    ):
        return largest
    if need and largest.size >= failure.room / 10:
        need.remedy += f" To free {size_text(largest.size)} more, {largest.remedy}"
    return need


def examine(failure: Failure, thread: int, is_raising: bool, heap: Heap) -> Account:
    if is_raising:
        frames = frames_of_thread(thread)
    elif (error := _error_on(thread)) is not None:
        frames = frames_of_error(error)
        frames = frames_above(frames[0].f_back) + frames if frames else []
    else:
        frames = []
    calls = list(map(call_of, frames))
    account = Account()
    # A framework of another release may lack anything, and the rest must still be told.
    with contextlib.suppress(Exception):
        if failure.asker == "JAX":
            account = account_for_jax(heap, failure, calls)
        elif loaded("torch"):
            account = account_for_pytorch(heap, failure, calls, set(map(id, frames)), thread)
    if not heap.is_scanned:
        with heap.until(0.95):
            heap.scan()
    with contextlib.suppress(Exception):
        account.need = cupys_need(failure) if failure.asker == "CuPy" else account.need
        account.waste += filter(None, [jax_unused_pool(failure)])
    for probe in CACHE_PROBES:
        with contextlib.suppress(Exception):
            account.waste += filter(None, [probe(heap, failure, calls)])
    return account


def inspect_failure(thread: int, is_raising: bool, figures: tuple[Any, ...]) -> Answer:
    heap = Heap(PYTORCH_CLASSES | CACHE_CLASSES, _SECONDS)
    failure = Failure(*figures)
    account = examine(failure, thread, is_raising, heap)
    finding = choose(failure, account) or Finding("", "", "")
    is_need = finding is account.need.finding or finding.may_be_wanted or not finding.cause
    cause, why, remedy = (
        text.encode(errors="backslashreplace")
        for text in (finding.cause, finding.why, finding.remedy)
    )
    roles = tuple(account.roles[role] for role in ROLES)
    needed = account.need.size if is_need else 0
    batch = account.need.fitting_batch if finding is account.need.finding else 0
    return cause, why, remedy, roles, needed, batch, heap.is_unfinished
