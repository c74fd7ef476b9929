// Live and held bytes over time, with the failures, and the copies on the same axis.
import { hideTip, html, panel, showTip, svg, swatch, whenSized } from "./dom.js";
import { countOf, sizeText, timeText, timeUnit } from "./words.js";

export const LEFT = 64;
export const TOP = 22;
export const LEVELS_HEIGHT = 190;
const COPIES_HEIGHT = 44;
const AXIS_HEIGHT = 22;
const DIRECTIONS = { toDevice: "to device", toHost: "to host", elsewhere: "other" };
const COPY_BAR = 4;

// For each pixel, the extremes of the time that it covers.
export function columnsOf(account, from, until, width) {
  const onHost = extremesOf(account.onHost, account, from, until, width);
  return extremesOf(account.levels, account, from, until, width).map((column, x) => ({
    ...column,
    spilled: onHost[x].most,
  }));
}

function extremesOf(levels, account, from, until, width) {
  const columns = [];
  let next = 0;
  let level = { live: 0, held: 0 };
  for (let x = 0; x < width; x++) {
    const [start, end] = [x, x + 1].map((edge) => from + ((until - from) * edge) / width);
    if (start > account.process.duration_ns) break;
    while (next < levels.length && levels[next].from + levels[next].length < start)
      level = levels[next++];
    const column = { least: level.live, most: level.live, held: level.held, failures: 0 };
    for (
      let i = next;
      i < levels.length && (levels[i].from < end || (x === width - 1 && levels[i].from <= until));
      i++
    ) {
      const point = levels[i];
      column.least = Math.min(column.least, point.least);
      column.most = Math.max(column.most, point.most);
      column.held = Math.max(column.held, point.mostHeld);
      if (point.from >= start) column.failures += point.failures;
    }
    columns.push(column);
  }
  return columns;
}

// With the origin at the top left.
export function drawColumns(columns, top, height) {
  const area = (member) => {
    const steps = columns.map((column) => `V${(height * (1 - column[member] / top)).toFixed(1)}h1`);
    return svg("path", { class: member, d: `M0 ${height}${steps.join("")}V${height}Z` });
  };
  const marks = columns.flatMap(({ failures }, x) =>
    failures ? svg("path", { class: "failure", d: `M${x} ${height}V0l-4-7h8l-4 7` }) : [],
  );
  const spilled = columns.some((column) => column.spilled > 0) && area("spilled");
  return svg("g", {}, ["held", "most", "least"].map(area), spilled, marks);
}

function multiples(step, from, until) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(until / step) - first + 1 }, (_, i) => (first + i) * step);
}

export function drawSizeAxis(top, width) {
  const step = 2 ** Math.max(0, Math.ceil(Math.log2(top / 5)));
  return multiples(step, 0, top).flatMap((bytes) => {
    const y = LEVELS_HEIGHT * (1 - bytes / top);
    return [
      svg("path", { class: "grid", d: `M0 ${y}h${width}` }),
      svg("text", { x: -8, y: y + 4, "text-anchor": "end" }, sizeText(bytes)),
    ];
  });
}

export function drawTimeAxis({ from, until }, width, y) {
  const [unit, name] = timeUnit(until);
  const rough = (until - from) / unit / Math.max(2, width / 110);
  const power = Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((times) => times * 10 ** power).find((size) => size >= rough);
  const decimals = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  return multiples(step, from / unit, until / unit).map((time) => {
    const x = (width * (time * unit - from)) / (until - from);
    const anchor = x > width - 30 ? "end" : "middle";
    return svg(
      "text",
      { class: "time", x, y, "text-anchor": anchor },
      `${time.toFixed(decimals)} ${name}`,
    );
  });
}

function barsOf(account, { from, until }, width) {
  const bars = Array.from({ length: Math.ceil(width / COPY_BAR) }, () => ({
    toDevice: 0,
    toHost: 0,
    elsewhere: 0,
  }));
  for (const copy of account.copied) {
    if (copy.t < from || copy.t > until) continue;
    const bar =
      bars[
        Math.min(bars.length - 1, Math.floor((width * (copy.t - from)) / (until - from) / COPY_BAR))
      ];
    for (const direction in DIRECTIONS) bar[direction] += copy[direction];
  }
  return bars;
}

function drawBars(bars, width) {
  const top = Math.max(1, ...bars.map((bar) => bar.toDevice + bar.toHost + bar.elsewhere));
  const bottoms = bars.map(() => COPIES_HEIGHT);
  const paths = Object.keys(DIRECTIONS).map((direction) => {
    const shapes = bars.map((bar, i) => {
      if (bar[direction] === 0) return "";
      const height = Math.max(1, ((COPIES_HEIGHT - 12) * bar[direction]) / top);
      bottoms[i] -= height;
      return `M${i * COPY_BAR} ${bottoms[i]}h${COPY_BAR - 1}v${height}h${1 - COPY_BAR}Z`;
    });
    return svg("path", { class: "copies", fill: `var(--${direction})`, d: shapes.join("") });
  });
  return svg(
    "g",
    { transform: `translate(0 ${LEVELS_HEIGHT})` },
    svg("path", { class: "grid", d: `M0 ${COPIES_HEIGHT}h${width}` }),
    svg("text", { x: -8, y: COPIES_HEIGHT - 6, "text-anchor": "end" }, "copies"),
    paths,
  );
}

function drawPeak(account, { from, until }, top, width) {
  const x = (width * (account.peak_live_t - from)) / (until - from);
  if (x < 0 || x > width || account.peak_live_bytes === 0) return null;
  const y = LEVELS_HEIGHT * (1 - account.peak_live_bytes / top);
  const isLeft = x < 120;
  return svg(
    "g",
    { class: "peak" },
    svg("circle", { cx: x, cy: y, r: 3.5 }),
    svg(
      "text",
      { x: x + (isLeft ? 9 : -9), y: y - 6, "text-anchor": isLeft ? "start" : "end" },
      `peak ${sizeText(account.peak_live_bytes)}`,
    ),
  );
}

function describeColumn(column, bar) {
  const { least, most, held, spilled, failures } = column;
  return [
    `live ${least === most ? "" : `${sizeText(least)} to `}${sizeText(most)}`,
    `held ${sizeText(held)}`,
    spilled > 0 && `of which ${sizeText(spilled)} in host memory`,
    ...Object.entries(DIRECTIONS).map(
      ([key, name]) => bar[key] > 0 && `copied ${sizeText(bar[key])}, ${name}`,
    ),
    failures > 0 && countOf(failures, "failure"),
  ];
}

// The layer that takes the pointer: a tip as it moves, and a zoom when it has dragged.
function drawGlass(range, width, height, describe, zoom) {
  const band = svg("rect", { class: "band", height, width: 0 });
  const timeAt = (x) => range.from + ((range.until - range.from) * x) / width;
  const xOf = (event) =>
    Math.max(0, Math.min(width, event.clientX - glass.getBoundingClientRect().left));
  let anchor = null;
  const glass = svg("rect", {
    class: "glass",
    width,
    height,
    pointerdown(event) {
      anchor = xOf(event);
      glass.setPointerCapture(event.pointerId);
    },
    pointermove(event) {
      const x = xOf(event);
      band.setAttribute("x", Math.min(x, anchor ?? x));
      band.setAttribute("width", Math.max(1, Math.abs(x - (anchor ?? x))));
      showTip(
        event,
        timeText(timeAt(x), (range.until - range.from) / width),
        ...describe(Math.floor(Math.min(x, width - 1))),
      );
    },
    pointerup(event) {
      const ends = [anchor ?? xOf(event), xOf(event)].sort((a, b) => a - b);
      anchor = null;
      if (ends[1] - ends[0] > 4) zoom(...ends.map(timeAt));
    },
    pointerleave() {
      band.setAttribute("width", 0);
      hideTip();
    },
  });
  return [band, glass];
}

function drawChart(account, range, wholeWidth, zoom) {
  const width = Math.max(50, wholeWidth - LEFT - 6);
  const columns = columnsOf(account, range.from, range.until, width);
  const bars = barsOf(account, range, width);
  const top = 1.04 * Math.max(1024, ...columns.map(({ most, held }) => Math.max(most, held)));
  const height = LEVELS_HEIGHT + (account.copied.length > 0 ? COPIES_HEIGHT : 0);
  const describe = (x) =>
    columns[x] ? describeColumn(columns[x], bars[Math.floor(x / COPY_BAR)]) : [];
  return svg(
    "svg",
    {
      height: TOP + height + AXIS_HEIGHT,
      role: "img",
      "aria-label": "Live and held bytes over time",
    },
    svg(
      "g",
      { transform: `translate(${LEFT} ${TOP})` },
      drawSizeAxis(top, width),
      drawColumns(columns, top, LEVELS_HEIGHT),
      account.copied.length > 0 && drawBars(bars, width),
      drawPeak(account, range, top, width),
      drawTimeAxis(range, width, height + 17),
      drawGlass(range, width, height, describe, zoom),
    ),
  );
}

function legendOf(account) {
  const keys = [
    ["--least", "live"],
    ["--held", "held"],
  ];
  if (account.spills > 0) keys.push(["--spilled", "in host memory"]);
  if (account.failures > 0) keys.push(["--alarm", "failure"]);
  for (const [direction, name] of Object.entries(DIRECTIONS))
    if (account.copied.some((copy) => copy[direction] > 0))
      keys.push([`--${direction}`, name === "other" ? "other copies" : `copies ${name}`]);
  return keys.map(([colour, name]) => html("span", {}, swatch(`var(${colour})`), name));
}

export function chartPanel(account) {
  const SHORTEST = 100;
  const whole = Math.max(SHORTEST, account.process.duration_ns);
  const holder = html("div", { class: "chart", dblclick: () => zoom(0, whole) });
  const reset = html("button", { id: "reset", click: () => zoom(0, whole) }, "Whole run");
  let range = { from: 0, until: whole };

  function zoom(from, until) {
    if (until - from < Math.max(SHORTEST, until * 1e-12)) return;
    range = { from: Math.max(0, from), until: Math.min(whole, until) };
    reset.disabled = range.from === 0 && range.until === whole;
    hideTip();
    holder.replaceChildren(drawChart(account, range, holder.clientWidth, zoom));
  }

  return panel(
    "time",
    "Allocations from CUDA",
    html("div", { class: "tools" }, legendOf(account), html("em", {}, "drag to zoom"), reset),
    whenSized(holder, () => zoom(range.from, range.until)),
  );
}
