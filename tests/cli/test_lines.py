"""Native lines, from what each compiler writes."""

import shutil
import subprocess
import unittest

from tests.cli.logs import WithFiles, device_in, with_stacks

# It prints where its call to `here` is, among the file's own addresses.
SOURCE = """extern "C" int printf(const char *, ...);
extern "C" char __executable_start;
__attribute__((noinline)) void here() {
    printf("%#tx", (char *)__builtin_return_address(0) - 1 - &__executable_start); }
volatile int calls;
namespace std { inline __attribute__((always_inline)) void grow() { here(); calls = 1; } }
namespace empty { int unused; }
namespace app { namespace model { __attribute__((noinline)) void load() {
    std::grow();
    calls = 2; } } }
int main() { app::model::load(); }
"""


class Lines(WithFiles):
    def report_on(self, compiler, *flags):
        program = self.folder / "program"
        source = self.save(SOURCE, "app.cc")
        command = [compiler, "-O1", "-fno-exceptions", "-fPIE", "-pie", *flags, "-o", program]
        subprocess.run([*command, source], check=True)
        status, log = program.stat(), with_stacks()
        module = log.define(
            "module", path=str(program), size=status.st_size, modified=int(status.st_mtime)
        )
        offset = subprocess.check_output([program], text=True)
        frame = log.define("frame", module=module, offset=offset)
        log.alloc(1, stack=log.define("stack", native=[frame]))
        return self.report(log)

    def assert_has_its_line(self, *command):
        report = self.report_on(*command)
        self.assertEqual(device_in(report)["busiest"][0]["name"], "app.cc:9 in app::model::load")
        self.assertEqual(report["notes"], [])

    @unittest.skipUnless(shutil.which("clang"), "run scripts/setup fuzz")
    def test_clang(self):
        for flag in ("-g", "-gdwarf-4", "-gdwarf-aranges"):
            with self.subTest(flag):
                self.assert_has_its_line("clang", "-g", flag)

    @unittest.skipUnless(shutil.which("g++"), "needs g++")
    def test_gcc(self):
        self.assert_has_its_line("g++", "-g")

    @unittest.skipUnless(shutil.which("g++"), "needs g++")
    def test_a_note_tells_why_there_are_none(self):
        report = self.report_on("g++")
        self.assertEqual(device_in(report)["busiest"][0]["name"], "app::model::load in program")
        self.assertRegex(report["notes"][0], "/program have no lines.* with -g")
