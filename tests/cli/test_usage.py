"""Help, mistakes, and the manuals' agreement with the command."""

import json
import re
import unittest

from tests.cli.logs import FORMAT_1, WITH_STACKS, gpupool, gpupool_into
from tests.support import ROOT

COMMANDS = ["run", "top", "report", "export", "replay", "doctor", "path"]


def names_in(value):
    if isinstance(value, list):
        return set().union(*map(names_in, value))
    return set(value) | names_in(list(value.values())) if isinstance(value, dict) else set()


class Usage(unittest.TestCase):
    def test_help_and_version(self):
        self.assertEqual(re.findall(r"(?m)^  (\w+)  ", gpupool("--help").stdout), COMMANDS)
        self.assertEqual(gpupool(status=2).stderr, gpupool("--help").stdout)
        (version,) = re.findall(r" version: '(.*)'", (ROOT / "meson.build").read_text())
        self.assertEqual(gpupool("--version").stdout, f"gpupool {version}\n")

    def test_run_has_a_flag_for_each_setting(self):
        manual = (ROOT / "docs/settings.md").read_text()
        settings = re.findall(r"(?m)^\| `GPUPOOL_(\w+)` \| `(.*?)` \|", manual)
        self.assertEqual(
            re.findall(r"(?m)^  --([\w-]+).*\((.*)\)$", gpupool("run", "--help").stdout),
            [(name.lower().replace("_", "-"), default) for name, default in settings],
        )

    def test_the_man_page_has_each_command_and_flag(self):
        page = (ROOT / "docs/gpupool.1").read_text()
        for command in COMMANDS:
            self.assertIn(f"\n.Ss {command}\n", page)
            for flag in re.findall(r"--([\w-]+)", gpupool(command, "-h").stdout):
                self.assertRegex(page, rf"Fl -{flag}\b")

    def test_the_manual_has_each_name_in_the_json(self):
        manual = set(re.findall(r"`(\w+)`", (ROOT / "docs/command.md").read_text()))
        for command, log in (("report", FORMAT_1), ("report", WITH_STACKS), ("replay", FORMAT_1)):
            output = json.loads(gpupool(command, "--json", log).stdout)
            self.assertEqual(names_in(output) - manual, set())

    def test_a_mistake_draws_one_line_and_status_2(self):
        for words, cause in (
            ("\x1b[2J", r'no command "\\x1b'),
            ("run", "no command to run"),
            ("run --limit", 'no value after "--limit"'),
            ("run --limt=1G true", 'cannot understand "--limt=1G"'),
            ("report -xy log", 'cannot understand "-x"'),
            ("report --json=1 log", 'cannot understand "--json=1"'),
            ("report", "name a log"),
            ("export log", "--format must be"),
            ("export --format svg log", "--format must be"),
            ("export --format rmm a b", "name one log"),
            ("export --format rmm --device 64 log", "--device must be"),
            ("export --format rmm --live peak log", "only for --format mxnet"),
            ("export --format mxnet --live now log", "--live must be"),
            ("replay", "name one log"),
            ("replay --free deferred log", "cannot understand"),
            ("replay --card-size 50% log", "--card-size must be"),
            ("replay --mode off log", "pool, fast or observe"),
            ("path more", "takes no arguments"),
        ):
            with self.subTest(words):
                done = gpupool(*words.split(), status=2)
                self.assertRegex(done.stderr, rf"\Agpupool: .*{cause}.*\n\Z")

    def test_a_full_disk_under_the_output_is_a_failure(self):
        with open("/dev/full", "w") as full:
            done = gpupool_into(full, "report", FORMAT_1)
        self.assertEqual(done.returncode, 1)
        self.assertIn("cannot write the output: No space", done.stderr)
