"""Memory that is in no tensor: libraries' caches and pools, and the contexts of a job's workers."""

import contextlib
import glob
from collections import Counter

from .facts import GIB, Failure, Finding, Need, size_text
from .frames import Call
from .heap import Heap, attributes, loaded

_PENDING_FREES, _GRAPH, _POOL = "numba._PendingDeallocs", "torch.CUDAGraph", "torch.MemPool"
CACHE_CLASSES = frozenset((_PENDING_FREES, _GRAPH, _POOL))


def _cupys_pool(failure: Failure) -> tuple[int, int]:
    """Its bytes in use, and those that are only cached."""
    cupy = loaded("cupy")
    if not failure.in_cupy or not cupy:
        return 0, 0
    cupy.cuda.Device(failure.device).use()
    pool = cupy.get_default_memory_pool()
    return pool.used_bytes(), pool.free_bytes()


def cupys_need(failure: Failure) -> Need:
    in_use, cached = _cupys_pool(failure)
    if in_use <= failure.tensors:
        return Need()
    why = f"real need. CuPy's arrays take {size_text(in_use)}, and {size_text(cached)} is cached."
    remedy = "delete the arrays that are done with, or work on part of the data at a time."
    return Need(in_use + failure.request, Finding("need", why, remedy))


def cupys_cache(heap: Heap, failure: Failure, calls: list[Call]) -> Finding | None:
    cached = _cupys_pool(failure)[1] if failure.asker != "CuPy" else 0
    why = f"another library's cache. CuPy keeps {size_text(cached)} that it is not using."
    remedy = "call cupy.get_default_memory_pool().free_all_blocks() first."
    if failure.has_graphs:
        remedy += " Destroy any CUDA graph that uses it, or a replay will write to freed memory."
    return Finding("other_cache", why, remedy, cached)


def numbas_pending_frees(heap: Heap, failure: Failure, calls: list[Call]) -> Finding | None:
    size = sum(attributes(each).get("_size", 0) for each in heap.instances(_PENDING_FREES))
    why = f"another library's cache. Numba has put off freeing {size_text(size)}."
    remedy = "call numba.cuda.current_context().memory_manager.deallocations.clear() first."
    return Finding("other_cache", why, remedy, size)


def cuffts_plans(heap: Heap, failure: Failure, calls: list[Call]) -> Finding | None:
    torch = loaded("torch")
    plans = torch._cufft_get_plan_cache_size(failure.device) if torch and failure.in_cufft else 0
    if plans <= 4:
        return None
    size = size_text(failure.in_cufft)
    why = f"cuFFT's plans. PyTorch keeps one for each length, and {plans} of them take {size}."
    remedy = "set torch.backends.cuda.cufft_plan_cache.max_size = 4."
    return Finding("other_cache", why, remedy, failure.in_cufft)


def private_pools(heap: Heap, failure: Failure, calls: list[Call]) -> Finding | None:
    """PyTorch keeps a pool for each graph and each MemPool, and lends nothing out of one."""
    if not heap.instances(_GRAPH) and not heap.instances(_POOL):
        return None
    free: Counter[tuple[int, int]] = Counter()
    for segment in loaded("torch").cuda.memory_snapshot():
        if segment["device"] == failure.device:
            free[tuple(segment["segment_pool_id"])] += (
                segment["total_size"] - segment["active_size"]
            )
    ordinary = free.pop((0, 0), 0)
    if len(free) > 1 and heap.instances(_GRAPH):
        why = (
            f"CUDA graphs. {len(free)} have a pool each, and keep {size_text(free.total())} there."
        )
        remedy = "capture them all with one pool=torch.cuda.graph_pool_handle(), largest first, "
        remedy += "if they never run at once."
        return Finding("need", why, remedy, free.total() - max(free.values()))
    if not heap.instances(_POOL):
        return None
    why = "PyTorch's own cache, which it does not empty inside use_mem_pool."
    if ordinary >= failure.lacking:
        remedy = "call torch.cuda.empty_cache() before entering the pool."
        return Finding("other_cache", f"{why} It keeps {size_text(ordinary)}.", remedy, ordinary)
    why += f" The pool keeps {size_text(free.total())} of tensors that were freed."
    return Finding("other_cache", why, "make temporary tensors outside the pool.", free.total())


def _has_context(pid: str) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
        return b"/dev/nvidia-uvm" in maps.read()
    return False


def workers_contexts(heap: Heap, failure: Failure, calls: list[Call]) -> Finding | None:
    children = []
    for path in glob.glob("/proc/self/task/*/children"):
        with contextlib.suppress(OSError), open(path) as listed:
            children += listed.read().split()
    count = sum(map(_has_context, children[:256]))
    size = min(failure.others * count // (count + 1), count * GIB)
    why = (
        f"the job's own workers. {count} of them use the card, and their CUDA contexts take about "
    )
    remedy = "keep CUDA calls out of the workers, as in a DataLoader's dataset and worker_init_fn."
    return Finding("other_processes", f"{why}{size_text(size)}.", remedy, size)


CACHE_PROBES = (
    cupys_cache,
    numbas_pending_frees,
    cuffts_plans,
    private_pools,
    workers_contexts,
)
