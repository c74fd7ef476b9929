"""Input as it really arrives gives the clean file's result, or a message with line and cause."""

import gzip
import json
import os
import pty
import random
import re
import subprocess
import time

from tests.cli.logs import Log, WithFiles, gpupool
from tests.support import COMMAND, MIB

HEADER = "Thread,Time,Action,Pointer,Size,Stream\n"
ROWS = [
    ("allocate", "0x7f0000a00000", 3145728),
    ("allocate", "0x7f0000e00000", 128000),
    ("allocate failure", "(nil)", 99),
    ("free", "0x7f0000a00000", 3145728),
    ("allocate", "0x0", 0),
    ("allocate", "0x7f0000a00000", 2621440),
]
CSV = HEADER + "".join(f"41,14:21:19.998533,{a},{p},{s},0x2\n" for a, p, s in ROWS)


def sample_log(pairs=3):
    log = Log(command=["é"], rank=3)
    for size in range(1, pairs + 1):
        log.free(log.alloc(size * 1000, reused=True))
    return str(log.end())


def any_text_can_be(text):
    data = text.encode()
    return {
        "CRLF": data.replace(b"\n", b"\r\n"),
        "CR": data.replace(b"\n", b"\r"),
        "a BOM": b"\xef\xbb\xbf" + data,
        "UTF-16": text.encode("utf-16"),
        "big-endian UTF-16": ("\ufeff" + text).encode("utf-16-be"),
        "blank lines": b"\n" + data.replace(b"\n", b"\n \t\n\n"),
        "no last line end": data.rstrip(),
        "gzip": gzip.compress(data),
        "gzip in two parts": gzip.compress(data[:100]) + gzip.compress(data[100:]),
        "gzip of a BOM and CRLF": gzip.compress(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")),
    }


class Reading(WithFiles):
    command = ()

    def result(self, content):
        done = gpupool(*self.command, "--json", self.save(content, "input"))
        self.assertEqual(done.stderr, "")
        return json.loads(done.stdout)

    def assert_same(self, clean, variants):
        expected = self.result(clean)
        for name, content in variants.items():
            with self.subTest(name):
                self.assertEqual(self.result(content), expected)

    def assert_refused(self, content, line, cause):
        path = self.save(content, "input")
        done = gpupool(*self.command, path, status=1)
        self.assertRegex(done.stderr, rf"\Agpupool: {re.escape(str(path))}:{line}: .*{cause}.*\n\Z")
        self.assertEqual(done.stdout, "")


class Logs(Reading):
    command = ("report",)

    def test_any_encoding_and_line_end(self):
        text = sample_log(pairs=1500).replace("\\u00e9", "é")  # several buffers long
        self.assertEqual(self.result(text)["allocations"], 1500)
        self.assert_same(text, any_text_can_be(text))

    def test_names_keep_their_bytes_whichever_json_c_reads_them(self):
        for written, read in (
            ("é日本😀".encode(), "é日本😀"),
            (b'\\"\xc3\xa9\\\\', '"é\\'),
            (b"Latin-1 \xe9", "Latin-1 \ufffd"),
            (b"a\tb\x01", "a\tb\x01"),
            (b"it's " + b"9" * 30, "it's " + "9" * 30),
        ):
            with self.subTest(read):
                log = sample_log().encode().replace(b"node", written)
                self.assertEqual(self.result(log)["processes"][0]["host"], read)

    def test_numbers_are_read_up_to_64_bits(self):
        log = Log().oom(2**64 - 1, novel=[-(2**63), 1e300])
        text = str(log).replace("1e+300", "0." + "3" * 30)
        self.assertEqual(self.result(text)["first_failure"]["size"], 2**64 - 1)

    def test_the_time_in_any_zone_and_a_warning_where_it_is_no_time(self):
        def exported(time):
            log = sample_log().replace("2026-01-02T03:04:00.250000Z", time)
            return gpupool("export", "--format=rmm", self.save(log, "input"))

        for written in ("02 03:04:00.25", "02T08:34:00.25+05:30", "01T22:04:00.25-0500"):
            done = exported(f"2026-01-{written}")
            self.assertIn(",03:04:00.252000,", done.stdout, written)
            self.assertEqual(done.stderr, "")
        for written in ("02/01/2026 03:04", "2026-01-02T03:04:00+late"):
            self.assertRegex(exported(written).stderr, r'input:1: "time" is not a time such as')

    def test_what_other_tools_write_back(self):
        events = [json.loads(line) for line in sample_log().splitlines()]
        columns = dict.fromkeys(name for event in events for name in event)
        as_table = [
            columns | {name: float(v) if type(v) is int else v for name, v in event.items()}
            for event in events
        ]
        self.assert_same(
            sample_log(),
            {
                "sorted keys": "".join(json.dumps(e, sort_keys=True) + "\n" for e in events),
                "nulls and floats": "".join(json.dumps(row) + "\n" for row in as_table),
                "capitals": sample_log()
                .replace("alloc", "Alloc")
                .replace(': "device', ': " DEVICE'),
                "spaces": sample_log().replace("\n", " \n "),
            },
        )

    def test_what_a_later_version_may_add_is_skipped(self):
        first, rest = sample_log().split("\n", 1)
        later = (
            '{"event":"novel","t":"soon","size":[1]}\n'
            '{"event":"alloc","t":1,"device":0,"ptr":"0x1","size":9,"kind":"novel"}\n'
        )
        more = rest.replace('"t":', '"novel":{"size":[1]},"t":')
        self.assert_same(sample_log(), {"more": f"{first}\n{later}{more}"})

    def test_a_log_cut_anywhere_counts_up_to_its_last_whole_line(self):
        data = sample_log().encode()
        whole = data[: data.rindex(b'{"event": "alloc"')]
        line = data[len(whole) :].split(b"\n")[0]
        cuts = {length: whole + line[:length] for length in range(1, len(line))}
        ends = {"a line end": whole + line[:30] + b"\r\n\n", "nulls": whole + b"\0" * 5000}
        self.assert_same(whole, cuts | ends | {"both": whole + line[:30] + b"\0" * 9})
        self.assertEqual(self.result(whole)["allocations"], 2)

    def test_cut_gzip(self):
        data = gzip.compress(sample_log(pairs=1500).encode())
        self.assertTrue(500 < self.result(data[: len(data) // 2])["allocations"] < 1000)
        self.assertEqual(self.result(data[:-3])["allocations"], 1500)

    def test_standard_input_with_several_logs(self):
        first, second = sample_log(), sample_log().replace('"rank": 3', '"rank": 4')
        done = gpupool("report", "--json", "-", stdin=f"{first}\ufeff{second}\ufeff")
        self.assertEqual(
            [p["devices"][0]["allocations"] for p in json.loads(done.stdout)["processes"]], [3, 3]
        )

    def test_corrupt_lines(self):
        lines = sample_log().splitlines()
        good = lines[2]
        for bad, cause in (
            (good[:40], "ends inside"),
            (good + good, "not JSON|not one JSON object"),
            (good + "\0x", "not JSON|not one JSON object"),
            ("Killed", "not one JSON object"),
            ("[1]", "not one JSON object"),
            ('{"t":1}', 'no "event"'),
            (good.replace("1000,", "-1,"), '"size" is not a whole number'),
            (good.replace("1000,", "1.5,"), '"size" is not a whole number'),
            (good.replace("1000,", '"1000",'), '"size" is not a whole number'),
            (good.replace("1000,", f"{2**64},"), "does not fit in 64 bits"),
            (good.replace("1000,", f"{-(2**63) - 1},"), '"size" is not a whole number'),
            (good.replace("1000,", "1000é,"), "not JSON"),
            (good.replace('"size"', '"bytes"'), 'has no "size"'),
            (good.replace("0x", "0xg"), '"ptr" is not'),
            (good.replace("0x", "0x12345678"), '"ptr" is not'),
            (good.replace('"device": 0', '"device": 64'), "above 63"),
            (good.replace("true", '"yes"'), '"reused" is not'),
            ('{"event":"start","t":0,"format":2}', "needs a newer gpupool"),
            ('{"a":' * 33, "nested more than 32 deep"),
            ("{" + " " * MIB, "longer than 1 MiB"),
        ):
            with self.subTest(bad[:80]):
                self.assert_refused("\r\n".join([*lines[:2], "", bad, *lines[3:]]), 4, f"({cause})")

    def test_the_caps_hold_for_a_last_line_and_leave_room_up_to_them(self):
        start = sample_log().splitlines()[0] + "\n"
        self.assert_refused(start + '{"a":' * 100_000, 2, "nested")
        self.assert_refused(gzip.compress(start.encode() + b"{" * (64 * MIB), 1), 2, "longer than")
        longest = '{"event":"novel","a":' + "[" * 30 + "]" * 30 + "}"
        self.assert_same(start, {"at the caps": start + longest.ljust(MIB) + "\n"})

    def test_what_is_no_log(self):
        self.assert_refused("", 1, "empty")
        self.assert_refused(sample_log()[:20], 1, "ends before a whole start event")
        self.assert_refused(sample_log().split("\n", 1)[1], 1, "does not begin with a start event")
        self.assert_refused(random.Random(1).randbytes(9999), 1, "not a gpupool log")
        self.assert_refused(CSV, 1, "only gpupool replay reads")
        damaged = bytearray(gzip.compress(sample_log().encode()))
        damaged[-6] ^= 1
        self.assert_refused(bytes(damaged), r"\d+", "gzip data is damaged")

    def test_a_bad_file_costs_the_status_but_not_the_report_on_the_others(self):
        paths = [
            self.save(sample_log() + "junk\n"),
            self.folder,
            self.folder / "\x1b",
            self.save(sample_log()),
        ]
        done = gpupool("report", "--json", *paths, status=1)
        self.assertEqual(json.loads(done.stdout)["allocations"], 3)
        self.assertRegex(done.stderr, r"\A.*:10: .*\n.*Is a directory\n.*\\x1b: No such file.*\n\Z")

    def test_blocks_that_do_not_pair_draw_one_line(self):
        log = Log()
        block = log.alloc(100)
        log.add("alloc", **block).free(block).free(block)
        done = gpupool("report", "--json", self.save(log))
        self.assertRegex(done.stderr, r"\A.*:4: 0x\w+ is allocated twice.*\n\Z")
        self.assertEqual(json.loads(done.stdout)["peak_live_bytes"], 100)


class Csv(Reading):
    command = ("replay",)

    def test_the_clean_file(self):
        (row,) = self.result(CSV)
        self.assert_has(row, allocations=3, hits=1, peak_live_bytes=3273728, left_out=1)

    def test_any_encoding_and_line_end(self):
        self.assert_same(CSV, any_text_can_be(CSV))

    def test_saved_again_by_a_spreadsheet(self):
        rows = [line.split(",") for line in CSV.splitlines()]

        def saved(separator=",", size=str, cells=lambda row: row):
            body = [[*row[:4], size(int(row[4])), row[5]] for row in rows[1:]]
            return "".join(separator.join(cells(row)) + "\n" for row in [rows[0], *body])

        self.assert_same(
            CSV,
            {
                "semicolons": saved(";"),
                "tabs": saved("\t"),
                "a separator line": "sep=;\n" + saved(";"),
                "a title": "My run,,,,,\n,,,,,\n" + CSV + ",,,,,\n",
                "quotes": saved(cells=lambda row: [f'"{cell}"' for cell in row]),
                "capitals and spaces": saved(", ").upper(),
                "other columns": saved(cells=lambda row: ['"a,""b"', *reversed(row), ""]),
                "rounded times": CSV.replace("14:21:19.998533", "21:20.0"),
                "thousands": saved(size=lambda size: f'"{size:,}"'),
                "thousands and decimals": saved(size=lambda size: f'"{size:,.2f}"'),
                "three decimals": saved(size=lambda size: f"{size:.3f}"),
                "decimal commas": saved(";", lambda size: f"{size},00"),
                "no-break spaces": saved(";", lambda size: f"{size:,}".replace(",", "\u202f")),
                "every digit in an exponent": saved(size=lambda size: f"{size:.7E}"),
                "the header again": CSV.replace("\n41", "\n" + HEADER + "41"),
            },
        )

    def test_a_cut_row_is_left_out(self):
        row = "41,14:21:20.000000,allocate,0x7f0001000000,4194304,"
        self.assert_same(CSV, {length: CSV + row[:length] for length in range(1, len(row) + 1)})

    def test_what_is_ambiguous_or_corrupt(self):
        for row, cause in (
            ("1,t,allocate,0x1,1.07374E+09,0", "rounded by a spreadsheet"),
            ("1,t,allocate,0x1,1.5,0", "not a whole number"),
            ("1,t,allocate,0x1,-4,0", "not a whole number"),
            ("1,t,allocate,0x1,,0", "not a whole number"),
            ("1,t,allocate,0x1,18446744073709551616,0", "too large"),
            ("1,t,allocate,0x1,1,024,0", "7 cells"),
            ("1,t,allocate,0x1,10", "5 cells"),
            ("1,t,allocate,1.4E+14,1,0", "Pointer .* not an address"),
            ("1,t,\x1b[2J,0x1,1,0", r'Action "\\x1b\[2J"'),
            ('1,t,"allocate,0x1,1,0', "quote is not closed"),
        ):
            with self.subTest(row):
                self.assert_refused(CSV.replace("\n", f"\n{row}\n", 1), 2, cause)
        self.assert_refused(
            "Action;Pointer;Size\nallocate;0x1;128.000\n", 2, "decimals or thousands"
        )
        self.assert_refused("Action,Pointer,Size,Size\n", 1, "one column each")


class Progress(WithFiles):
    def errors_of_a_slow_read(self, reading_end, writing_end):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": writing_end}
        with subprocess.Popen([COMMAND, "report", "-"], **pipes) as process:
            process.stdin.write(str(Log()).encode() + b"\n" * 300_000)
            time.sleep(0.3)
            process.communicate(b"\n" * 300_000)
        os.write(writing_end, b"\n")
        errors = b""
        while not errors.endswith(b"\n"):
            errors += os.read(reading_end, 4096)
        os.close(reading_end)
        os.close(writing_end)
        return errors.rstrip(b"\r\n")

    def test_it_is_shown_on_a_terminal_only_and_then_erased(self):
        errors = self.errors_of_a_slow_read(*pty.openpty())
        self.assertRegex(errors, rb"reading standard input\r\x1b\[K\Z")
        self.assertEqual(self.errors_of_a_slow_read(*os.pipe()), b"")
