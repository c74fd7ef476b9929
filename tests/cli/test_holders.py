"""Who a report says holds the memory."""

import random
from collections import Counter

from tests.cli.logs import (
    GIB,
    WITH_STACKS,
    Log,
    WithFiles,
    bytes_of,
    device_in,
    gpupool,
    with_stacks,
)
from tests.support import MIB

SITE = "/env/lib/python3.12/site-packages"
TORCH = f"{SITE}/torch/lib/libc10_cuda.so"
CUPY = f"{SITE}/cupy_backends/cuda/api/runtime.so"


class Holders(WithFiles):
    def account(self, log):
        return device_in(self.report(log))

    def test_each_moment_agrees_with_a_plain_count(self):
        for seed in range(20):
            draw, log = random.Random(seed), with_stacks()
            stacks = [
                log.stack(("a.py", number % 4, "f"), ("b.py", number, "g")) for number in range(8)
            ]
            live, peak, failures, counts = [], Counter(), [], Counter()
            for step in range(150):
                now = sum((Counter({line: block["size"]}) for line, block in live), Counter())
                peak = now if now.total() > peak.total() else peak
                if step == 149:
                    break
                if draw.random() < 0.05:
                    log.oom(GIB + step)
                    failures.append(now)
                elif live and draw.random() < 0.45:
                    log.free(live.pop(draw.randrange(len(live)))[1])
                else:
                    number = draw.randrange(8)
                    live.append(
                        (
                            f"a.py:{number % 4} in f",
                            log.alloc(draw.randint(1, 9), stack=stacks[number]),
                        )
                    )
                    counts[live[-1][0]] += 1
            account = self.account(log)
            self.assertEqual(
                [bytes_of(moment["lines"]) for moment in account["holders"]],
                [peak, *failures, now],
                seed,
            )
            busiest = [(row["name"], row["count"]) for row in account["busiest"]]
            self.assertEqual(dict(busiest), counts)
            self.assertEqual([count for _, count in busiest], sorted(counts.values(), reverse=True))

    def test_the_kept_failures_are_right_after_many_more(self):
        draw, log = random.Random(1), with_stacks()
        stacks = [log.stack(("a.py", line, "f")) for line in range(4)]
        live, at_failure = [], {}
        for _ in range(1500):
            if live and draw.random() < 0.45:
                log.free(live.pop(draw.randrange(len(live)))[1])
            line = draw.choices(range(4), (200, 100, 5, 1))[0]
            live.append((line, log.alloc(2, stack=stacks[line])))
            log.oom(1)
            at_failure[log.t] = Counter(f"a.py:{line} in f" for line, _ in live)
        moments = self.account(log)["holders"][1:-1]
        self.assertEqual(
            {m["t"]: {row["name"]: row["count"] for row in m["lines"]} for m in moments},
            dict(list(at_failure.items())[-100:]),
        )

    def test_the_users_own_line_is_blamed_before_a_packages_or_a_frameworks(self):
        framework = (f"{SITE}/torch/nn/linear.py", 1, "forward")
        package = (f"{SITE}/vllm/model.py", 2, "load")
        standard = ("/env/lib/python3.12/threading.py", 3, "run")
        launcher = ("/env/bin/vllm", 4, "<module>")
        for frames, blamed in (
            (
                [framework, package, ("/work/train.py", 41, "load_batch"), ("/work/a.py", 1, "f")],
                "train.py:41 in load_batch",
            ),
            ([framework, package, standard, launcher], "vllm/model.py:2 in load"),
            ([framework, ("<frozen runpy>", 5, "run")], "torch/nn/linear.py:1 in forward"),
            ([framework, ("<stdin>", 1, "<module>")], "<stdin>:1 in <module>"),
            ([], "libown.so+0x10"),
        ):
            log = with_stacks()
            log.alloc(5, stack=log.stack(*frames))
            self.assertEqual(bytes_of(self.account(log)["holders"][0]["lines"]), {blamed: 5})

    def test_files_that_share_a_name_are_kept_apart(self):
        log = with_stacks()
        for size, folder in ((1, "a"), (2, "b")):
            log.alloc(size, stack=log.stack((f"/{folder}/utils.py", 1, "f")))
        rows = self.account(log)["holders"][0]["lines"]
        self.assertEqual(
            [(row["file"], row["bytes"]) for row in rows], [("/b/utils.py", 2), ("/a/utils.py", 1)]
        )

    def mixed(self):
        log = with_stacks()
        pytorch = log.stack(("train.py", 41, "load_batch"), library=TORCH)
        log.alloc(3 * GIB, stack=pytorch)
        log.alloc(GIB, stack=log.stack(("train.py", 50, "filter"), library=CUPY))
        return log.oom(13 * GIB, stack=pytorch).oom(13 * GIB, stack=pytorch)

    def test_the_verdict_names_the_request_and_the_holders(self):
        verdict = self.text(self.mixed()).partition("\npid 7")[0]
        self.assertIn("It came from train.py:41 in load_batch, through PyTorch.", verdict)
        self.assertRegex(
            verdict,
            r"3 GiB +75%  train.py:41 in load_batch \(reserved\)\n +1 GiB +25%  train.py:50 in",
        )
        self.assertRegex(self.text(self.mixed()), r"75.0%  PyTorch \(reserved\)\n.*25.0%  CuPy")
        self.assertRegex(
            " ".join(verdict.split()),
            "own cache gpupool sees the cache's segments, not the arrays",
        )

    def test_a_missing_file_is_noted_where_no_verdict_has_looked_for_it(self):
        log = with_stacks()
        log.alloc(GIB, stack=log.stack(library="/nowhere/libown.so"))
        self.assertIn("Native frames in /nowhere/libown.so have no names", self.text(log.end()))

    def test_what_has_not_changed_is_not_listed_again(self):
        text = self.details(self.mixed())
        self.assertRegex(
            text, r"a failure, .* \(13 GiB for train.py:41 in load_batch, 2 times\): the same"
        )
        self.assertRegex(text, r"holders at exit, .*: the same")

    def test_of_many_failures_the_last_and_the_unrecovered_are_kept(self):
        log = with_stacks()
        stack = log.stack(("a.py", 1, "f"))
        log.alloc(1, stack=stack)
        log.oom(GIB)
        for _ in range(60):
            log.oom(1).oom(2).alloc(2, stack=stack)
        sizes = [moment["request"]["size"] for moment in self.account(log)["holders"][1:-1]]
        self.assertEqual((len(sizes), sizes[0], sizes[-2:]), (100, GIB, [1, 2]))
        self.assertIn("The holders at 118 earlier failures are left out", self.details(log))
        self.assertEqual(
            gpupool("report", "--all", self.save(log)).stdout.count("at a failure"), 100
        )

    def test_a_long_table_is_cut_unless_all_is_wanted(self):
        log = with_stacks()
        for line in range(1, 13):
            log.alloc(line * MIB, stack=log.stack(("a.py", line, "f")))
        self.assertRegex(self.text(log), r"a.py:5 in f\n +10 MiB +4 +12.8%  4 others\n")
        self.assertIn("a.py:1 in f", gpupool("report", "--all", self.save(log)).stdout)

    def test_without_stacks_the_libraries_are_named(self):
        log = Log()
        log.alloc(7, stack=log.stack(library="/cuda/libcublas.so.13"))
        log.alloc(3)
        peak = self.account(log)["holders"][0]
        self.assertEqual(
            (peak["lines"], bytes_of(peak["libraries"])),
            (None, {"libcublas.so.13": 7, "unknown": 3}),
        )
        (note,) = self.report(log)["notes"]
        self.assertIn("GPUPOOL_STACKS=on", note)

    def test_each_process_has_its_own_numbers(self):
        logs = [with_stacks(rank=rank) for rank in (0, 1)]
        for rank, log in enumerate(logs):
            log.alloc(1, stack=log.stack(("a.py", rank, "f")))
        processes = self.report(f"{logs[0]}{logs[1]}")["processes"]
        self.assertEqual([p["devices"][0]["busiest"][0]["line"] for p in processes], [0, 1])

    def test_definitions_that_a_filter_has_dropped_cost_only_their_names(self):
        for dropped, name in (
            ("stack", "unknown"),
            ("frame", "unknown"),
            ("module", "a.py:1 in f"),
        ):
            log = with_stacks()
            log.alloc(5, stack=log.stack(("a.py", 1, "f")))
            log.events = [event for event in log.events if event["event"] != dropped]
            self.assertEqual(bytes_of(self.account(log)["holders"][0]["lines"]), {name: 5})

    def test_a_bad_list_of_frames_is_refused_with_its_line(self):
        for frames in ("1", [0], [1.5], [[1]], [None], {}):
            done = gpupool(
                "report", self.save(with_stacks().add("stack", stack=1, native=frames)), status=1
            )
            self.assertRegex(done.stderr, r':3: "native" is not a list of whole numbers from 1\n')

    def test_names_cannot_reach_the_terminal(self):
        log = with_stacks()
        stack = log.stack(("\x1b[2J\n.py", 1, "\u202ef%s%n"), library="/\x07.so")
        log.alloc(1, stack=stack)
        text = self.text(log.oom(2, stack=stack))
        self.assertIn(r"\x1b[2J\x0a.py:1 in \xe2\x80\xaef%s%n, through \x07.so", text)
        self.assertNotRegex(text, "[\x1b\x07\u202e]")

    def test_a_real_log(self):
        failure = self.account(WITH_STACKS)["holders"][-2]
        self.assertEqual(bytes_of(failure["lines"])["leak.py:31 in magnitudes"], 38 * 32 * MIB)
        self.assertEqual(
            list(bytes_of(failure["libraries"])), ["PyTorch", "CuPy", "libcublas.so.13"]
        )
