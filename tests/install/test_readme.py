"""The README's commands, in their order, in a fresh clone and a new environment."""

import os
import re
import shutil
import subprocess
import sys
import unittest

from tests.support import DEPS, ROOT, SIM, TRAIN, environment, temporary_folder


class Readme(unittest.TestCase):
    def test_each_command_runs_as_written(self):
        folder = temporary_folder(self.addCleanup)
        clone = folder / "clone"
        subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
        subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
        for name in ("train.py", "driver.py"):
            shutil.copy(TRAIN.with_name(name), clone)
        blocks = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text())
        commands = "".join(blocks).splitlines()
        # That one is what is running this test.
        commands.remove(next(line for line in commands if line.startswith("scripts/test ")))
        for command in commands:
            variables = {"DEPS_DIR": DEPS, "GPUPOOL_STATS": "on"}
            if not command.startswith("scripts/"):
                variables |= {"PATH": f"{folder}/env/bin:{os.defpath}", "PYTHONPATH": ""}
                variables |= {"LD_LIBRARY_PATH": SIM}
            done = subprocess.run(
                ["bash", "-c", command],
                cwd=clone,
                env=environment((), False, variables),
                capture_output=True,
                text=True,
                check=False,
            )
            self.assertEqual(done.returncode, 0, f"{command}\n{done.stdout}{done.stderr}")
            if "train.py" in command:
                self.assertIn("hit rate 90.0%", done.stderr, command)
        self.assertTrue((clone / "report.html").exists())
