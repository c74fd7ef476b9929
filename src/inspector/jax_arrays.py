"""JAX's arrays and its pool. JAX runs out inside that pool, where the driver never hears of it."""

import math
import os
import re
from typing import Any

from .facts import GIB, Account, Failure, Finding, Need, room_text, size_text
from .frames import Call, message_of
from .heap import Heap, attributes, class_name, loaded
from .variables import Search, Variable, roots_of_calls, roots_of_user

_REQUEST = re.compile(r"allocat\w+ (?:request for )?([\d.]+) ?([KMGT]?)i?(?:B|bytes)")
_LARGEST_FRACTION = 0.95


def _jax_backend(device_type: str) -> Any:
    """Only one that has been started: asking JAX for its devices would start them."""
    return attributes(loaded("jax._src.xla_bridge")).get("_backends", {}).get(device_type)


def _jax_statistics(failure: Failure) -> dict[str, int]:
    backend = _jax_backend(failure.device_type)
    for device in backend.local_devices() if backend else ():
        if device.local_hardware_id == failure.device:
            return device.memory_stats() or {}
    return {}


def jax_request(error: BaseException, device_type: str) -> tuple[int, int] | None:
    """The device and the size, where JAX raised it. The error names no device, so the fullest."""
    backend = _jax_backend(device_type)
    if not backend or not class_name(type(error)).startswith(("jax", "builtins.ValueError")):
        return None
    found = _REQUEST.search(message_of(error))
    if not found or "RESOURCE_EXHAUSTED" not in message_of(error):
        return None
    fullest = max(
        backend.local_devices(), key=lambda each: (each.memory_stats() or {}).get("bytes_in_use", 0)
    )
    return fullest.local_hardware_id, int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " "))


def jax_unused_pool(failure: Failure) -> Finding | None:
    statistics = _jax_statistics(failure) if failure.asker != "JAX" else {}
    pool, in_use = statistics.get("pool_bytes", 0), statistics.get("bytes_in_use", 0)
    if pool <= in_use:
        return None
    why = f"JAX keeps {size_text(pool)}, and uses {size_text(in_use)} of it."
    preallocates = os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "").lower() not in ("false", "0")
    if preallocates and pool - 2 * statistics.get("peak_bytes_in_use", 0) >= failure.lacking:
        remedy = "set XLA_PYTHON_CLIENT_PREALLOCATE=false."
        return Finding("preallocation", f"JAX's preallocation. {why}", remedy, pool - in_use)
    remedy = "set XLA_PYTHON_CLIENT_ALLOCATOR=platform, which holds only what is in use."
    return Finding("other_cache", f"another library's cache. {why}", remedy, pool - in_use)


class _Arrays:
    """Counts each array once, for the first role that claims it."""

    def __init__(self, failure: Failure, account: Account) -> None:
        self._roles = account.roles
        self._live = _jax_backend(failure.device_type).live_arrays()
        self.sizes = {id(array): self._size_on(array, failure.device) for array in self._live}

    @staticmethod
    def _size_on(array: Any, device: int) -> int:
        sharding = array.sharding
        if all(each.local_hardware_id != device for each in sharding.addressable_devices):
            return 0
        return int(math.prod(sharding.shard_shape(array.shape)) * array.dtype.itemsize)

    def claim(self, arrays: list[Any], role: str) -> int:
        size = sum(self.sizes.pop(id(array), 0) for array in arrays)
        self._roles[role] += size
        return size


def _jax_need(failure: Failure, roles: dict[str, int], cap: int, batch: Any) -> Need:
    needed = sum(roles.values()) + failure.request
    # A step that does not donate its arguments has the old and the new state at once.
    state = roles["weights"] + roles["optimizer"]
    if 0 < cap < 0.9 * failure.room and needed + state <= _LARGEST_FRACTION * failure.room:
        share = min(_LARGEST_FRACTION, (failure.room - GIB / 4) / failure.total)
        why = f"JAX's own cap of {size_text(cap)}. The job needs at least {size_text(needed)}."
        remedy = f"set XLA_PYTHON_CLIENT_MEM_FRACTION={math.floor(share * 100) / 100}."
        return Need(needed, Finding("memory_fraction", why, remedy))
    room = cap or failure.room
    why = f"The job needs at least {size_text(needed)}{room_text(needed, room)} in JAX's pool."
    if 2 * state > room:
        remedy = "give jax.jit donate_argnums for them, or use a smaller optimizer, as Adafactor."
        why = f"the weights and the optimizer's state, which a step has twice. {why}"
        return Need(needed, Finding("need", why, remedy))
    why = f"one computation's own buffers, such as activations. {why}"
    if batch is None:
        return Need(needed, Finding("need", why, "use smaller batches, or jax.checkpoint."))
    share = 0.85 * (room - sum(roles.values()) - state + batch.nbytes)
    fitting = min(
        int(batch.shape[0] * share / (failure.request + batch.nbytes)), batch.shape[0] - 1
    )
    remedy = f"use a batch of {fitting} in place of {batch.shape[0]}, or jax.checkpoint."
    if fitting < 1:
        return Need(needed, Finding("need", why, "use smaller inputs, or jax.checkpoint."))
    return Need(needed, Finding("need", why, remedy), fitting)


def account_for_jax(heap: Heap, failure: Failure, calls: list[Call]) -> Account:
    account = Account()
    arrays, search = _Arrays(failure, account), Search(heap, "jax.Array")
    variables: dict[str, Variable] = {}
    with heap.until(0.7):
        search.from_roots(roots_of_user(calls), variables)
        search.from_roots(roots_of_calls(calls), variables)
    for role, array in search.named_roles:
        arrays.claim([array], role)
    inputs = []
    for name, variable in variables.items():
        size, count = arrays.claim(variable.arrays, "other"), len(variable.arrays)
        if size and variable.is_sequence and count >= 8:
            why = f"a leak. `{name[:80]}` keeps {count} arrays, of {size_text(size)}."
            remedy = f"keep jax.device_get() copies in `{name[:80]}`, or empty it as you go."
            account.waste.append(Finding("leak", why, remedy, size))
        elif size and re.fullmatch(r"x|X|xs|batch|inputs?|images|tokens|data", name):
            inputs += [array for array in variable.arrays if array.ndim >= 2]
    statistics = _jax_statistics(failure)
    named = sum(account.roles.values())
    account.roles["other"] += max(
        statistics.get("bytes_in_use", named + sum(arrays.sizes.values())) - named, 0
    )
    batch = max(inputs, key=lambda array: array.nbytes, default=None)
    account.need = _jax_need(failure, account.roles, statistics.get("bytes_limit", 0), batch)
    return account
