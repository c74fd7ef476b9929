"""What pip's installation must do, whatever it came from, in simulation and on a GPU."""

import os
import shutil
import subprocess
import sys

from tests.support import ROOT, TRAIN, run, summary_counts, temporary_folder

WHEEL = next(ROOT.glob("dist/gpupool-*.whl"), None)


def pip_install(environment, source):
    """Makes the environment, with nothing else in it."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pip = (sys.executable, "-m", "pip", "--python", environment / "bin/python")
    return subprocess.run(
        [*pip, "install", "--no-cache-dir", "--disable-pip-version-check", source],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


class InstalledChecks:
    """For a test class with `simulated`, and `source()` for pip."""

    @classmethod
    def setUpClass(cls):
        cls.folder = temporary_folder(cls.addClassCleanup)
        cls.environment = cls.folder / "env"
        done = pip_install(cls.environment, cls.source())
        assert done.returncode == 0, done.stdout
        for name in ("train.py", "driver.py"):
            shutil.copy(TRAIN.with_name(name), cls.folder)

    def shell(self, line, **options):
        """As typed outside the checkout, with the environment active."""
        path = f"{self.environment}/bin:{os.defpath}"
        options = {"preload": (), "PATH": path, "PYTHONPATH": ""} | options
        return run(
            "sh", "-c", f'cd "$0" && {line}', self.folder, simulated=self.simulated, **options
        )

    def test_doctor(self):
        output = self.shell("gpupool doctor").stdout
        self.assertEqual({line.split()[0] for line in output.splitlines()}, {"ok"})
        self.assertIn(str(self.environment), output)

    def test_a_script_is_pooled_in_each_way(self):
        for start in (
            "gpupool run --",
            "python -m gpupool run --",
            "LD_PRELOAD=$(gpupool path)",
            "LD_PRELOAD=$(python -c 'import gpupool; print(gpupool.library_path())')",
        ):
            with self.subTest(start):
                done = self.shell(f"{start} python train.py", GPUPOOL_STATS="on")
                self.assertEqual(summary_counts(done.stderr), [(10, 90)])

    def test_the_module_sees_the_pool(self):
        script = "import train, gpupool; print(gpupool.stats().hits, gpupool.trim())"
        done = self.shell(f"gpupool run --idle-release never -- python -c '{script}'")
        self.assertEqual(done.stdout, f"9 {4 << 20}\n")

    def test_the_report_names_the_scripts_line(self):
        self.shell("gpupool run --stacks --log run.jsonl -- python train.py")
        self.assertRegex(self.shell("gpupool report run.jsonl").stdout, r"driver\.py:\d+ in call")
