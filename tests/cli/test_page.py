"""gpupool report --html: its file, and the page in a browser."""

import gzip
import json
import random
import re

from tests.cli.browser import launch, needs_browser
from tests.cli.logs import (
    FORMAT_1,
    GIB,
    MS,
    SECOND,
    WITH_STACKS,
    Log,
    WithFiles,
    device_in,
    gpupool,
    gpupool_into,
    with_stacks,
)
from tests.support import MIB

HOSTILE = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    "</title></pre></style><!--<script>",
    "\"'`${alert(1)}`&amp;",
    "__proto__",
]


def leaking(rank=1):
    """Its peak, its failure and its exit all differ."""
    log = with_stacks(rank=rank, pid=rank)
    model = log.stack(("train.py", 10, "build"), ("train.py", 90, "main"))
    batch = log.stack(
        ("/x/site-packages/torch/nn.py", 5, "call"),
        ("train.py", 41, "load_batch"),
        ("train.py", 91, "main"),
    )
    start = int(log.segment(8 * GIB)["ptr"], 16)
    log.alloc(GIB, ptr=hex(start), stack=model, t=SECOND)
    batches = [
        log.alloc(GIB, ptr=hex(start + i * GIB), stack=batch, t=i * SECOND) for i in (2, 3, 4)
    ]
    log.add("copy", size=MIB, direction="host_to_device", host_memory="pageable", duration=MS)
    log.free(batches[0], t=5 * SECOND)
    if rank == 1:
        log.oom(12 * GIB, stack=batch, t=6 * SECOND)
    return log.free(batches[1], t=7 * SECOND).end(rank, t=10 * SECOND)


class WithPages(WithFiles):
    def page_of(self, *logs):
        path = self.folder / "report.html"
        gpupool("report", "--html", path, *map(self.path_of, logs))
        return path

    def data_of(self, *logs):
        return json.loads(
            re.search('type="application/json">([^<]*)', self.page_of(*logs).read_text())[1]
        )


class File(WithPages):
    def test_the_report_is_printed_too_unless_the_page_takes_its_place(self):
        self.assertEqual(
            gpupool("report", "--html", self.folder / "a", FORMAT_1).stdout,
            gpupool("report", FORMAT_1).stdout,
        )
        self.assertEqual(
            gpupool("report", "--html", "-", FORMAT_1).stdout, (self.folder / "a").read_text()
        )

    def test_a_forgotten_name_costs_no_log(self):
        text = str(Log())
        for content in (text.encode(), gzip.compress(text.encode()), text.encode("utf-16")):
            first = self.save(content)
            for others in ([FORMAT_1], [first], []):
                self.assertIn(
                    "would replace a log",
                    gpupool("report", "--html", first, *others, status=2).stderr,
                )
                self.assertEqual(first.read_bytes(), content)

    def test_a_failure_leaves_the_old_page(self):
        page = self.page_of(Log())
        before = page.read_text()
        gpupool("report", "--html", page, self.save("junk"), status=1)
        self.assertEqual(page.read_text(), before)
        self.assertEqual(list(self.folder.glob("*.part")), [])
        for path, cause in ((self.folder / "no/page", "No such file"), ("/dev/full", "No space")):
            self.assertIn(cause, gpupool("report", "--html", path, FORMAT_1, status=1).stderr)

    def test_standard_output_is_added_to_under_any_name(self):
        path = self.save("kept\n")
        with path.open("a") as file:
            gpupool_into(file, "report", "--html", "/dev/stdout", FORMAT_1).check_returncode()
        self.assertRegex(path.read_text(), r"\Akept\n<!DOCTYPE html>")

    def test_names_can_be_found_in_the_file(self):
        self.assertIn('"train.py:41 in load_batch"', self.page_of(leaking()).read_text())

    def test_a_long_curve_is_bounded_and_keeps_its_spike_and_its_failures(self):
        log = Log()
        for step in range(30000):
            log.free(log.alloc(GIB if step == 12345 else MIB, kind="async"))
            if step % 100 == 0:
                log.oom(1).add(
                    "copy", t=log.t - 50 * MS * (step > 0), size=3, direction="host_to_device"
                )
                log.t += 50 * MS
        account = device_in(self.data_of(log))
        levels = account["levels"]
        self.assertLessEqual(len(levels), 8 * 16384)
        self.assertEqual((levels[3::8].count(GIB), sum(levels[7::8])), (1, 300))
        self.assertEqual(levels[::8], sorted(levels[::8]))
        self.assertEqual(sum(account["copied"][1::4]), 900)

    def test_each_slot_of_the_stacked_chart_has_its_fullest_moment(self):
        for seed in range(5):
            draw, log = random.Random(seed), with_stacks()
            stacks = [log.stack(("a.py", line, "f")) for line in range(1, 5)]
            live, states = [], [(0, 0)]
            for _ in range(300):
                t = log.t + draw.choice([1, MS, 20 * MS])
                if live and draw.random() < 0.5:
                    log.free(live.pop(draw.randrange(len(live))), t=t)
                else:
                    live.append(log.alloc(draw.randint(1, 999), stack=draw.choice(stacks), t=t))
                states.append((t, sum(block["size"] for block in live)))
            account = device_in(self.data_of(log))
            length = account["slot_ns"]
            self.assertIn(len(account["slots"]), range(256, 513))
            for i, slot in enumerate(account["slots"]):
                before = [size for t, size in states if t < i * length][-1:]
                most = max(before + [size for t, size in states if t // length == i])
                self.assertEqual((slot[0], sum(slot[4::2])), (most, most), (seed, i))

    def test_of_many_ranks_each_has_less_and_the_one_that_failed_has_most(self):
        logs = [with_stacks(rank=rank) for rank in range(400)]
        for log in logs:
            stacks = [log.stack(("a.py", line, "f")) for line in range(12)]
            for stack in stacks:
                log.oom(1).alloc(MIB, stack=stack)
        logs[7].oom(GIB)
        data = self.data_of("".join(map(str, logs)))
        self.assertEqual(len(data["stacks"]), 12)
        for rank, moments, rows in ((6, 6, 8), (7, 15, 12)):
            holders = data["processes"][rank]["devices"][0]["holders"]
            self.assertEqual((len(holders), len(holders[0]["lines"])), (moments, rows))

    def test_each_map_has_what_was_there_at_its_moment(self):
        for seed in range(10):
            draw, log = random.Random(seed), Log()
            live, peak, failure = {}, {}, None
            for step in range(200):
                if step % 70 == 60:
                    log.oom(GIB + step)
                    failure = dict(live)
                elif live and draw.random() < 0.5:
                    segment, block = live.pop(draw.choice(list(live)))
                    log.free(block).add("segment_free", **segment)
                else:
                    segment = log.segment(4096)
                    block = log.alloc(draw.randint(1, 999), ptr=hex(int(segment["ptr"], 16) + 512))
                    live[segment["ptr"]] = (segment, block)
                    peak = max(
                        peak,
                        dict(live),
                        key=lambda state: sum(b["size"] for _, b in state.values()),
                    )
            moments = device_in(self.data_of(log))["holders"]
            maps = [
                {s["address"]: s["pieces"][:2] for s in m["map"]["segments"]}
                for m in moments
                if "map" in m
            ]
            self.assertEqual(
                maps,
                [
                    {ptr: [512, b["size"]] for ptr, (_, b) in state.items()}
                    for state in (peak, failure, live)
                ],
            )


@needs_browser
class InBrowser(WithPages):
    @classmethod
    def setUpClass(cls):
        cls.browser = launch(cls.addClassCleanup)

    def open(self, *logs, width=1200):
        """Any error, dialog or request fails the test."""
        url, troubles = self.page_of(*logs).as_uri(), []
        page = self.browser.new_page(viewport={"width": width, "height": 2000}, offline=True)
        page.on("request", lambda request: request.url == url or troubles.append(request.url))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("console", lambda message: troubles.append(message.text))
        self.addCleanup(lambda: self.assertEqual(troubles, []))
        self.addCleanup(page.close)
        page.goto(url)
        page.wait_for_selector("header#verdict")
        return page

    def lines(self, page):
        return [" ".join(row.split()) for row in page.locator(".line tbody tr").all_inner_texts()]

    def share(self, page, part, whole, name="width"):
        part, whole = (page.locator(selector).first.bounding_box() for selector in (part, whole))
        return (
            part["x"] + part["width"] / 2 - whole["x"] if name == "x" else part["width"]
        ) / whole["width"]

    def test_the_roles_are_stacked_beside_what_the_job_needs(self):
        log = Log().oom(GIB).add("roles", device=0, weights=2 * GIB, activations=4 * GIB)
        log.add("finding", device=0, verdict="need", why=HOSTILE[1], remedy="less.", needed=8 * GIB)
        page = self.open(log.end(1))
        self.assertIn(f"Cause: {HOSTILE[1]}", page.inner_text("#verdict"))
        for name, share in (("weights", 0.25), ("activations", 0.5), ("needed on top", 0.25)):
            width = self.share(page, f'#roles i[title="{name}"]', "#roles div")
            self.assertAlmostEqual(width, share, delta=0.01)

    def test_what_is_in_host_memory_is_drawn_under_what_is_live(self):
        log = Log()
        log.alloc(8 * GIB, source="driver")
        log.add("spill", device=0, size=2 * GIB, count=1)
        page = self.open(log.end(t=10**9))
        spilled, held = (
            page.locator(f"#time .{name}").bounding_box() for name in ("spilled", "held")
        )
        self.assertAlmostEqual(spilled["height"] / held["height"], 0.25, delta=0.02)
        self.assertIn("in host memory", page.inner_text("#time"))

    def test_it_opens_at_the_failure_and_shows_each_moment(self):
        page = self.open(leaking(0), leaking(1))
        self.assertRegex(page.inner_text("h1"), "^OUT OF MEMORY: rank 1")
        self.assertEqual(
            page.inner_text(".request"),
            "Refused: 12 GiB for train.py:41 in load_batch, through libown.so.",
        )
        self.assertEqual(
            self.lines(page),
            ["train.py:41 in load_batch 2 GiB 2 66.6%", "train.py:10 in build 1 GiB 1 33.3%"],
        )
        page.click("text=Peak, 4.00 s")
        self.assertEqual(self.lines(page)[0], "train.py:41 in load_batch 3 GiB 3 75.0%")
        page.click("text=Exit, 10.0 s")
        self.assertIn("train.py:41 in load_batch 1 GiB 1 50.0%", self.lines(page))
        self.assertIn("host to device, pageable", page.inner_text("#copies"))

    def test_holders_are_stacked_under_the_limit(self):
        log = leaking()
        log.events[0]["settings"]["GPUPOOL_LIMIT"] = "10G"
        page = self.open(log)
        page.wait_for_selector("#bands svg")
        self.assertEqual(page.locator("#bands .ceiling").text_content(), "the limit, 10 GiB")
        pane = page.locator("#bands .pane")
        pane.hover(position={"x": 0.45 * pane.bounding_box()["width"], "y": 50})
        self.assertEqual(
            page.locator("#tip div").all_inner_texts(),
            [
                "4 GiB gpupool's cache",
                "3 GiB train.py:41 in load_batch",
                "1 GiB train.py:10 in build",
            ],
        )
        heights = [band.bounding_box()["height"] for band in page.locator("#bands .holder").all()]
        self.assertEqual([round(8 * height / heights[0]) for height in heights], [8, 4, 1])

    def test_ranks_stand_side_by_side_and_can_be_chosen(self):
        page = self.open(leaking(0), leaking(1))
        first, second = page.locator("#ranks > button").all()
        self.assertEqual(first.bounding_box()["y"], second.bounding_box()["y"])
        self.assertIn("out of memory", second.inner_text())
        first.click()
        self.assertEqual(page.inner_text("#figures h2"), "rank 0, device 0")
        page.wait_for_selector("#time svg")
        self.assertEqual(page.locator("#time .failure").count(), 0)

    def test_it_is_of_the_newest_run_and_names_the_others(self):
        rerun = [Log(second=30, rank=0, local_rank=local) for local in (0, 1)]
        rerun[1].oom(GIB)
        page = self.open(self.save(leaking(1), "<old>"), self.save(leaking(0)), *rerun)
        self.assertRegex(page.inner_text("header"), "newest of 2 runs.* 03:04:30 UTC")
        self.assertRegex(page.inner_text("#runs li"), "out of memory in rank 1: .*<old>")
        self.assertEqual(page.inner_text("#figures h2"), "rank 0 (local 1), device 0")
        self.assertEqual(page.locator("#ranks > button").count(), 2)

    def test_the_failure_is_marked_and_zoom_moves_it(self):
        page = self.open(leaking())
        self.assertAlmostEqual(self.share(page, "#time .failure", ".glass", "x"), 0.6, delta=0.01)
        box = page.locator(".glass").bounding_box()
        page.mouse.move(box["x"] + 0.45 * box["width"], box["y"] + 50)
        self.assertRegex(page.inner_text("#tip"), r"^4\.\d+ s\nlive 4 GiB\nheld 8 GiB")
        page.mouse.down()
        page.mouse.move(box["x"] + 0.65 * box["width"], box["y"] + 50)
        page.mouse.up()
        self.assertAlmostEqual(self.share(page, "#time .failure", ".glass", "x"), 0.75, delta=0.01)
        self.assertIn("5.0 s", page.locator(".time").all_text_contents())
        page.click("#reset")
        self.assertAlmostEqual(self.share(page, "#time .failure", ".glass", "x"), 0.6, delta=0.01)

    def test_the_flame_graph_is_to_scale_and_zooms_and_searches(self):
        page = self.open(leaking(0))
        batch = ".flame button:has-text('load_batch')"
        self.assertAlmostEqual(self.share(page, batch, ".flame"), 0.75, delta=0.01)
        self.assertNotIn("torch/nn.py", page.inner_text(".flame"))
        page.check("text=every frame")
        page.fill("#flame input[type=search]", "NN.PY")
        self.assertEqual(page.inner_text("#flame output"), "3 GiB match")
        self.assertIn("torch/nn.py:5 in call", page.inner_text(".found"))
        page.click(batch)
        self.assertAlmostEqual(self.share(page, batch, ".flame"), 1, delta=0.01)

    def test_the_map_names_each_blocks_holder(self):
        page = self.open(leaking())
        page.locator("#map .block").first.hover()
        self.assertRegex(
            page.inner_text("#tip"),
            "^train.py:10 in build\n1 GiB in 1 block\nsegment of 8 GiB .* 3 GiB live",
        )
        self.assertEqual(page.locator("#map .block").count(), 3)

    def test_hostile_names_stay_text(self):
        for name in HOSTILE:
            log = with_stacks(command=[name], host=name).add(
                "device", device=0, name=name, size=GIB
            )
            stack = log.stack((f"<{name}", 1, name), library=name.replace("/", ""), scope=name)
            log.alloc(1, stack=stack)
            file_name = name.replace("/", "")
            page = self.open(self.save(log.oom(2, stack=stack), file_name), Log(pid=8))
            self.assertIn(file_name[-9:], page.text_content("h1"))
            page.check("text=every frame")
            page.locator(".flame .blamed").hover()
            for part in ("header", ".request", ".line", ".flame", "#busiest", "#tip", "#text"):
                self.assertIn(f"<{name}:1 in {name}", page.text_content(part))
            self.assertIn(f"in scope {name}", page.text_content(".request"))
            self.assertEqual(page.text_content(".scope code"), name)
            self.assertIn(f"on {name}", page.text_content("#figures"))
            self.assertEqual(page.locator("script").count() + page.locator("img").count(), 2)

    def test_real_and_nearly_empty_logs_are_drawn(self):
        only_start = '{"event":"start","t":0,"format":1}'
        for log in (FORMAT_1, WITH_STACKS, Log(), Log().oom(2**64 - 1), only_start):
            page = self.open(log, width=400)
            for card in page.locator("#ranks > button").all():
                card.click()
            if log != only_start:
                page.wait_for_selector("#time svg")
            self.assertNotRegex(page.inner_html("main"), "NaN|undefined|Infinity")
            self.assertLessEqual(page.evaluate("document.documentElement.scrollWidth"), 400)

    def test_many_failures_are_chosen_from_a_list(self):
        log = with_stacks()
        for line in range(1, 11):
            log.alloc(MIB, stack=log.stack(("a.py", line, "f")))
            log.oom(1)
        page = self.open(log)
        page.select_option("#holders select", index=2)
        self.assertEqual(len(self.lines(page)), 2)
        page.select_option("#holders select", index=0)
        page.click("#holders >> text=4 more")
        self.assertEqual(len(self.lines(page)), 10)
