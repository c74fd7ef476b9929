"""What the library tells the inspector, and what it gets back. Sizes are in bytes."""

from dataclasses import dataclass, field

ROLES = ("weights", "gradients", "optimizer", "activations", "kv_cache", "other")
GIB = 1 << 30


@dataclass
class Failure:
    device: int
    request: int
    lacking: int  # for that request
    total: int  # the card, or the limit
    room: int  # the most that the asker's tensors or arrays could have had
    tensors: int = 0  # PyTorch's
    plugged_in: int = 0  # further tensors, which another allocator serves
    growth: int = 0  # of the lines that keep more from step to step
    others: int = 0  # on the card, and not in this process's allocations; 0 under a limit
    in_cupy: int = 0
    in_cufft: int = 0
    has_graphs: bool = False  # that may refer to a framework's cache
    asker: str = "PyTorch"
    device_type: str = "cuda"


@dataclass
class Finding:
    cause: str  # as in a report's JSON
    why: str
    remedy: str
    size: int = 0  # what the remedy would free
    saves_the_rest: bool = False  # and what the rest of the step would have added
    may_be_wanted: bool = False  # so that other processes, say, are blamed first


@dataclass
class Need:
    """The least that the job needs at once, and what to do where that is the cause."""

    size: int = 0
    finding: Finding | None = None
    fitting_batch: int = 0


@dataclass
class Account:
    """One framework's memory."""

    roles: dict[str, int] = field(default_factory=lambda: dict.fromkeys(ROLES, 0))
    waste: list[Finding] = field(default_factory=list)
    need: Need = field(default_factory=Need)


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.{3 if size < 999.5 else 4}g} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def room_text(needed: int, room: int) -> str:
    """Gaps in a cache count as room, so a job can fail with more room than it needs."""
    is_short = needed > room and size_text(needed) != size_text(room)
    return f", and there is room for {size_text(room)}" if is_short else ""
