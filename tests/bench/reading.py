"""Times `gpupool report` beside `jq -c .` on a long log, and compares its memory and its page
with those of a short one."""

import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.bench.report import heading, line
from tests.cli.browser import HAS_BROWSER, launch
from tests.support import COMMAND

EVENTS = 10_000_000
LIVE_BLOCKS = 1000
STACKS = 1000


def definitions() -> list[dict[str, object]]:
    """Stacks of 40 Python frames, which share their outer ones."""
    settings = {"GPUPOOL_STACKS": "on"}
    events: list[dict[str, object]] = [{"event": "start", "format": 1, "settings": settings}]
    for number in range(1, STACKS + 1):
        place = {"file": f"/work/part{number % 50}.py", "function": "forward", "line": number}
        frames = [1 + number * 7 // (7 + level * level) for level in range(1, 40)]
        events.append({"event": "frame", "frame": number, **place})
        events.append({"event": "stack", "stack": number, "python": [number, *frames]})
    return events


def write_log(path: Path, events: int) -> None:
    """Lines as long as the library's own, with CUPTI and stacks. No address is used twice."""
    draw = random.Random(0)
    live: list[str] = []
    call = '"source":"pool","thread":4242,"api":"%s","duration":412}\n'
    with path.open("w") as log:
        log.writelines(json.dumps(event | {"t": 0}) + "\n" for event in definitions())
        for number in range(1, events):
            head = f'"t":{number * 1500},"device":0'
            if len(live) == LIVE_BLOCKS:
                block = live.pop(draw.randrange(len(live)))
                log.write(f'{{"event":"free",{head},{block},{call % "cudaFree"}')
            else:
                size = 1 << draw.randrange(9, 24)
                live.append(
                    f'"ptr":"{(127 << 40) + number * 512:#x}","size":{size},"kind":"device"'
                )
                placed = (
                    f'{live[-1]},"actual":{size},"reused":true,"stack":{draw.randint(1, STACKS)}'
                )
                log.write(f'{{"event":"alloc",{head},{placed},{call % "cudaMalloc"}')


def seconds_for(*command: str | Path) -> float:
    began = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def peak_memory(log: Path, events: int) -> int:
    """In KiB. Read from /proc, because getrusage would count this process's memory too."""
    command = [str(COMMAND), "report", "--json", str(log), "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin
        # More than a pipe holds, so that it has finished the log by the time that this returns.
        process.stdin.write(b'{"event":"start","t":0,"format":1}' + b"\n" * 200_000)
        process.stdin.flush()
        status = Path(f"/proc/{process.pid}/status").read_text()
        allocations = json.loads(process.communicate()[0])["allocations"]
    assert allocations >= events // 2, "it did not read the whole log"
    return int(status.partition("VmHWM:")[2].split()[0])


def seconds_to_use(page: Path) -> float:
    """In Chromium: to open it, zoom the chart, and draw every frame. The best of three."""
    seconds = []
    with ExitStack() as cleanups:
        browser = launch(cleanups.callback)
        for _ in range(3):
            tab = browser.new_page(viewport={"width": 1280, "height": 1500})
            began = time.perf_counter()
            tab.goto(page.as_uri())
            tab.locator(".glass").drag_to(tab.locator(".glass"), target_position={"x": 99, "y": 9})
            tab.wait_for_selector("#reset:enabled")
            tab.check("text=every frame")
            seconds.append(time.perf_counter() - began)
            tab.close()
    return min(seconds)


def growth(what: str, short: float, long: float, most: float = 2) -> tuple[str, bool]:
    is_met = long <= most * short
    title = f"{what}, over that for a hundredth of them"
    return line(title, f"{long / short:.2f}x", f"at most {most}x", verdict(is_met)), is_met


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**MISSED**"


def page_rows(short: Path, long: Path) -> list[tuple[str, bool]]:
    pages = [log.with_suffix(".html") for log in (short, long)]
    seconds_for(COMMAND, "report", "--html", pages[0], short)
    writing = seconds_for(COMMAND, "report", "--html", pages[1], long)
    few, many = (page.stat().st_size for page in pages)
    rows = [growth(f"its page, {many / 1e6:.2f} MB in {writing:.1f} s", few, many)]
    if HAS_BROWSER:
        quick, slow = map(seconds_to_use, pages)
        rows.append(growth(f"using the page, {slow:.2f} s", quick, slow))
    else:
        print("Leaving out the browser: run scripts/setup extras.", file=sys.stderr)
    return rows


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        short, long = Path(scratch) / "short.jsonl", Path(scratch) / "long.jsonl"
        write_log(short, EVENTS // 100)
        write_log(long, EVENTS)
        ours, theirs = seconds_for(COMMAND, "report", long), seconds_for("jq", "-c", ".", long)
        few, many = peak_memory(short, EVENTS // 100), peak_memory(long, EVENTS)
        size = long.stat().st_size
        rows = [growth(f"its memory, {many} KiB", few, many, 1.5), *page_rows(short, long)]
    version = subprocess.check_output(["jq", "--version"], text=True).strip()
    title = f"report, {ours:.1f} s, against {version}, {theirs:.1f} s"
    print(
        *heading(f"{EVENTS:,} events, {size / 1e9:.2f} GB", "reached", "target", ""),
        line(title, f"{theirs / ours:.2f}x", "at least 1x", verdict(ours < theirs)),
        *(text for text, _ in rows),
        sep="\n",
    )
    return 0 if ours < theirs and all(is_met for _, is_met in rows) else 1
