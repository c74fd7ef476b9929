"""Jobs that stay running while a test looks at them."""

import json
import os
import time
from pathlib import Path

from tests.cli.logs import gpupool
from tests.tensors.stand_in import WithJobs

FOLDER = Path(f"/dev/shm/gpupool-{os.geteuid()}")


def rows_of(pid, **options):
    """Other tests' processes are there too."""
    top = json.loads(gpupool("top", "--json", **options).stdout)
    return [row for row in top["processes"] if row["pid"] == pid]


def eventually(find, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class WithRunningJobs(WithJobs):
    def start(self, *words, **options):
        return self.start_job(("waits", *words), **options)

    def tell(self, job, statement):
        print(statement, file=job.stdin, flush=True)
        return job.stdout.readline()

    def row_of(self, pid, **wanted):
        """Once it has those figures."""
        wanted = wanted or {"in_use_bytes": 382 << 20}
        return eventually(lambda: [row for row in rows_of(pid) if wanted.items() <= row.items()])[0]
