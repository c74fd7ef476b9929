"""The host's memory: caches that take it, and devices that have no other."""

from tests.status.running import WithRunningJobs, eventually
from tests.support import MIB, OTHER_HOST

INTEGRATED = {"SIM_INTEGRATED": 1}
PAIRS = {
    "pinned_cached": "d.call('cuMemHostAlloc', r := ctypes.pointer(ctypes.c_void_p()), "
    "ctypes.c_size_t(100 << 20), 0), d.call('cuMemFreeHost', r.contents)",
    "cached": "d.free(d.allocate(100 << 20))",
}


class WithOtherHost(WithRunningJobs):
    def variables(self):
        return super().variables() | {"OTHER_MEMINFO": self.folder / "meminfo"}

    def leave(self, mebibytes, of=10000):
        draft = self.folder / "draft"
        draft.write_text(f"MemTotal: {of << 10} kB\nMemAvailable: {mebibytes << 10} kB\n")
        draft.replace(self.folder / "meminfo")
        return {"preload": OTHER_HOST}


class Caches(WithOtherHost):
    def start_caching(self, figure, room, **variables):
        job = self.start(
            GPUPOOL_IDLE_RELEASE="1000s", GPUPOOL_HEADROOM=0, **self.leave(room), **variables
        )
        self.tell(job, "global d, gpupool; import gpupool; from tests.python import driver as d")
        for _ in range(2):
            self.tell(job, PAIRS[figure])
        return job

    def read(self, job, figure):
        answer = self.tell(job, f"print(gpupool.stats().{figure})")
        job.stdout.readline()
        return int(answer)

    def test_they_go_back_when_the_host_runs_short(self):
        for figure, variables in (("pinned_cached", {}), ("cached", INTEGRATED)):
            with self.subTest(figure):
                job = self.start_caching(figure, 9000, **variables)
                self.assertEqual(self.read(job, figure), 100 * MIB)
                self.leave(1100)
                eventually(lambda job=job, figure=figure: self.read(job, figure) == 0)

    def test_they_do_not_fill_on_a_host_that_is_short(self):
        self.assertEqual(self.read(self.start_caching("pinned_cached", 1100), "pinned_cached"), 0)

    def test_a_card_with_its_own_memory_keeps_its_cache(self):
        job = self.start_caching("cached", 1100)
        self.row_of(job.pid, gpupool_bytes=100 * MIB)


class Integrated(WithOtherHost):
    def beside(self, mebibytes):
        """To the driver, the page cache is just memory that another has."""
        machine = {"SIM_MACHINE_FILE": self.folder / "machine"}
        other = self.start(**machine, GPUPOOL_MODE="off")
        self.tell(other, f"cupy({mebibytes - 432})")
        return machine | INTEGRATED

    def test_the_page_cache_is_no_other_process(self):
        verdict = self.verdict("modest", **self.beside(600), **self.leave(900, of=1000))
        self.assertEqual(verdict["cause"], "page_cache")
        self.assertIn("drop_caches", verdict["remedy"])
        self.assertIn("counting 508 MiB of the host's page cache", self.printed)

    def test_what_the_host_uses_is_not_looked_for_in_nvidia_smi(self):
        verdict = self.verdict("modest", **self.beside(600), **self.leave(392, of=1000))
        self.assertEqual(verdict["cause"], "other_processes")
        self.assertNotIn("nvidia-smi", verdict["remedy"])

    def test_nothing_is_moved_to_the_host(self):
        variables = INTEGRATED | self.leave(0)
        self.assertNotIn("CPU", self.verdict("leak", **variables)["remedy"])
        self.assertIn("GPUPOOL_SPILL", self.verdict("full_buffer")["remedy"])
        self.assertNotIn("GPUPOOL_SPILL", self.verdict("full_buffer", **variables)["remedy"])
        done = self.job("full_buffer", 1, GPUPOOL_SPILL="1G", **INTEGRATED | self.leave(9000))
        self.assertIn("GPUPOOL_SPILL does nothing on device 0", done.stderr)
