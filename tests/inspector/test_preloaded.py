"""The inspector inside the library, beside the real PyTorch and JAX, on the simulated driver."""

import sys

from tests.cli.logs import WithFiles, gpupool
from tests.support import BUILD, MIB, ROOT, run
from tests.tensors.stand_in import printed_by_gpupool

# The CPU build's own error follows a failure of the stand-in's allocator. The inspector is then
# made to take the CPU for the card.
PYTORCH = """
import ctypes, gc, sys, gpupool, torch
native = ctypes.CDLL(sys.argv[1])
def fail(size):
    native.tensor_allocate(ctypes.c_uint64(size << 20))
    torch.empty(1 << 60)
native.tensor_allocate(ctypes.c_uint64(600 << 20))
try: fail(600)
except RuntimeError: pass
(kind,) = [each for each in gc.get_objects() if type(each) is type and each.__name__ == "Failure"]
kind.device_type = property(lambda _: "cpu", lambda *_: None)
firsts = [torch.empty(25 << 20, dtype=torch.int8)[0] for _ in range(20)]
model = torch.nn.Linear(1024, 1024, bias=False)
try: fail(600)
except RuntimeError: print(gpupool.verdict().roles["weights"])
fail(500)
"""

JAX = """
import ctypes, jax, jax.numpy as jnp
from jax._src import xla_bridge
from tests.python import driver
hasattr(ctypes.CDLL(None), "GetPjrtApi")
driver.use(0)
driver.allocate(750 << 20)
history = [jnp.ones(16 << 20) + step for step in range(8)]
xla_bridge._backends["cuda"] = xla_bridge._backends["cpu"]
def fail():
    raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 67108864 bytes.")
"""

IN_A_CONSOLE = f"""
import code, os, sys, time
sys.ps1 = ">>> "
{JAX}
for _ in range(2):
    code.InteractiveConsole(globals()).push("fail()")
    time.sleep(1.5)
os._exit(1)
"""


class Preloaded(WithFiles):
    def told(self, source, **variables):
        """What the job printed, which must end with what the report says."""
        self.log = self.folder / "log"
        self.log.unlink(missing_ok=True)
        variables |= {"GPUPOOL_LOG": self.log, "PYTHONPATH": f"{ROOT}:{ROOT}/src/python"}
        library = BUILD / "tests/tensors/libc10_cuda-renamed.so"
        self.done = run(
            sys.executable, "-c", source, library, status=1, SIM_CAPACITY_MIB=1000, **variables
        )
        lines = [line for line in printed_by_gpupool(self.done) if "to read the log" not in line]
        reported = gpupool("report", self.log).stdout.partition("\n\n")[0].splitlines()[1:]
        self.assertEqual(lines[-len(reported) :], reported)
        return "\n".join(lines)

    def test_pytorchs_errors_are_seen_and_any_log_has_the_same_verdict(self):
        for detail in ("events", "summary"):
            told = self.told(PYTORCH, GPUPOOL_LOG_DETAIL=detail)
            self.assertEqual(
                (told.count("the program caught"), self.done.stdout), (2, f"{4 * MIB}\n")
            )
            self.assertRegex(
                told, "(?s)4 MiB  weights.*596 MiB  other tensors.*`firsts` keeps small"
            )
            verdict = self.report(self.log)["verdict"]
            self.assert_has(verdict["roles"], weights=4 * MIB, other=596 * MIB, kv_cache=0)
            self.assert_has(verdict, cause="leak", needed_bytes=None, fitting_batch=None)

    def test_jaxs_error_which_the_driver_never_heard_of(self):
        told = self.told(f"{JAX}fail()")
        self.assertRegex(told, "(?s)refused by JAX itself.*`history` keeps 8 arrays")

    def test_each_of_jaxs_errors_in_a_console(self):
        self.assertEqual(self.told(IN_A_CONSOLE).count("`history` keeps"), 2)
