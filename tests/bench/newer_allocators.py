"""The rows of programs that use cuMemCreate or cudaMallocAsync in place of cudaMalloc."""

import importlib.util

from tests.bench.build import WORKER
from tests.bench.card import Card
from tests.bench.measure import start
from tests.bench.results import Cell
from tests.bench.rows import ASYNC, BARE, OWN, SIZES, SYNC, Entry, Row, close_row, program
from tests.bench.worker import WorkerFailed

JAX_STEP, JAX_EXPRESSION = (
    "JAX's platform allocator, a step",
    "JAX's platform allocator, 50 expressions",
)
JAX_DROPPED = "JAX's platform allocator, after dropping its arrays"
EXPANDABLE = "ResNet-18, expandable segments, empty_cache"
ROUNDS = {f"cudaMallocAsync and a synchronise, {name}": SIZES[name] for name in ("4 MiB", "1 GiB")}

# Each process would otherwise time its own choice of kernels, and their results differ. Without
# that tuning Triton's products are slow enough to hide the allocator, so cuBLAS makes them.
SAME_KERNELS = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
JAX = {"XLA_FLAGS": SAME_KERNELS, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
PLATFORM = JAX | {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}


def with_and_without(command: list[str], variables: dict[str, str]) -> dict[str, Entry]:
    return {BARE: Entry(command, variables), SYNC: Entry(command, variables, preloaded=True)}


def left_after_dropping() -> dict[str, Cell]:
    """`held` is all that the process has of the card after its one turn, with its context."""
    card = Card()
    cells = {}
    for name, entry in with_and_without(program("arrays", "dropped"), PLATFORM).items():
        try:
            with start(entry) as worker:
                worker.await_ready()
                microseconds, result = worker.turn()
                free_beside_it = card.free_bytes()
                worker.finish()
            cells[name] = Cell([microseconds], [result], card.free_bytes() - free_beside_it)
        except WorkerFailed as failure:
            cells[name] = Cell(failure=str(failure))
    return cells


def newer_allocator_rows() -> list[Row]:
    rows = []
    if importlib.util.find_spec("jax"):
        for name, work in ((JAX_STEP, "step"), (JAX_EXPRESSION, "expression")):
            command = program("arrays", work)
            entries = with_and_without(command, PLATFORM) | {OWN: Entry(command, JAX)}
            rows.append(Row(name, entries, turns=2))
        rows.append(Row(JAX_DROPPED, {}, measure_itself=left_after_dropping))
    if importlib.util.find_spec("torchvision"):
        expandable = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
        entries = with_and_without(program("resnet", "empty_cache"), expandable)
        entries[OWN] = Entry(program("resnet"), expandable)
        rows.append(Row(EXPANDABLE, entries, processes=3))
    for name, size in ROUNDS.items() if WORKER.exists() else ():
        entries = with_and_without([str(WORKER), "async-as-it-comes", "rounds", str(size)], {})
        entries[ASYNC] = Entry([str(WORKER), "async", "rounds", str(size)])
        rows.append(close_row(name, entries))
    return rows
