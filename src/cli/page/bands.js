// Memory over time, stacked by holder, with the caches on top and the limit above them.
import { drawSizeAxis, drawTimeAxis, LEFT, LEVELS_HEIGHT, TOP } from "./chart.js";
import { colourOf, hasColour, records, report } from "./data.js";
import { hideTip, html, panel, showTip, svg, swatch, whenSized } from "./dom.js";
import { sizeText, timeText } from "./words.js";

const OTHERS = "other holders";
const FRAMEWORK_CACHE = "free in PyTorch's cache";
const OWN_CACHE = "gpupool's cache";
const CACHE_COLOURS = { [FRAMEWORK_CACHE]: "var(--stranded)", [OWN_CACHE]: "var(--cached)" };

function heightsOf([inUse, cached, spare, ...largest]) {
  const heights = new Map([
    [OTHERS, inUse],
    [FRAMEWORK_CACHE, cached],
    [OWN_CACHE, spare],
  ]);
  for (const { index, bytes } of records(largest, "index", "bytes")) {
    const name = report.names[index];
    if (!hasColour(name)) continue;
    heights.set(name, bytes + (heights.get(name) ?? 0));
    heights.set(OTHERS, heights.get(OTHERS) - bytes);
  }
  return heights;
}

// From the bottom up. What changes least lies lowest, so that a holder that grows is a wedge.
function orderOf(slots) {
  const names = new Set(slots.flatMap((heights) => [...heights.keys()]));
  const unrest = new Map();
  for (const name of names) {
    const heights = slots.map((slot) => slot.get(name) ?? 0);
    const most = Math.max(...heights);
    const moves = heights.reduce(
      (sum, bytes, i) => sum + Math.abs(bytes - (heights[i - 1] ?? 0)),
      0,
    );
    const mean = heights.reduce((sum, bytes) => sum + bytes, 0) / heights.length;
    if (most > 0) unrest.set(name, moves / mean);
  }
  const last = [OTHERS, FRAMEWORK_CACHE, OWN_CACHE];
  const holders = [...unrest.keys()].filter((name) => !last.includes(name));
  holders.sort((a, b) => unrest.get(a) - unrest.get(b));
  return [...holders, ...last.filter((name) => unrest.has(name))];
}

const fillOf = (name) => CACHE_COLOURS[name] ?? colourOf(name);
const totalOf = (heights) => [...heights.values()].reduce((sum, bytes) => sum + bytes, 0);

function drawBands(slots, order, xOf, yOf) {
  const floors = slots.map(() => 0);
  const shapes = order.map((name) => {
    const steps = slots.map((heights, i) => {
      floors[i] += heights.get(name) ?? 0;
      return `V${yOf(floors[i]).toFixed(1)}H${xOf(i + 1).toFixed(1)}`;
    });
    const d = `M0 ${yOf(0)}${steps.join("")}V${yOf(0)}Z`;
    return svg("path", { class: "holder", "data-name": name, fill: fillOf(name), d });
  });
  return shapes.reverse();
}

function drawCeiling({ name, bytes }, width, yOf) {
  return svg(
    "g",
    { class: "ceiling" },
    svg("path", { d: `M0 ${yOf(bytes)}h${width}` }),
    svg("text", { x: 6, y: yOf(bytes) - 5 }, `${name}, ${sizeText(bytes)}`),
  );
}

function drawStack(account, slots, order, wholeWidth) {
  const width = Math.max(50, wholeWidth - LEFT - 6);
  const range = { from: 0, until: Math.max(1, account.process.duration_ns) };
  const most = Math.max(1024, ...slots.map(totalOf));
  const ceiling = account.limit_bytes
    ? { name: "the limit", bytes: account.limit_bytes }
    : { name: "the card", bytes: account.size ?? 0 };
  const hasCeiling = ceiling.bytes > 0 && ceiling.bytes < 3 * most;
  const top = 1.04 * Math.max(most, hasCeiling ? ceiling.bytes : 0);
  const xAt = (t) => Math.min(width, (width * t) / range.until);
  const yOf = (bytes) => LEVELS_HEIGHT * (1 - bytes / top);
  const describe = (event) => {
    const t = ((event.clientX - glass.getBoundingClientRect().left) * range.until) / width;
    const heights = slots[Math.max(0, Math.min(slots.length - 1, Math.floor(t / account.slot_ns)))];
    const rows = order.filter((name) => heights.get(name) > 0).reverse();
    showTip(event, timeText(t), ...rows.map((name) => `${sizeText(heights.get(name))} ${name}`));
  };
  const glass = svg("rect", {
    class: "pane",
    width,
    height: LEVELS_HEIGHT,
    pointermove: describe,
    pointerleave: hideTip,
  });
  const marks = account.unrecovered
    .slice(-1)
    .map(({ t }) => svg("path", { class: "fatal", d: `M${xAt(t)} ${yOf(0)}V0l-4-7h8l-4 7` }));
  return svg(
    "svg",
    { height: TOP + LEVELS_HEIGHT + 22, role: "img", "aria-label": "Memory by holder over time" },
    svg(
      "g",
      { transform: `translate(${LEFT} ${TOP})` },
      drawSizeAxis(top, width),
      drawBands(slots, order, (slot) => xAt(slot * account.slot_ns), yOf),
      hasCeiling && drawCeiling(ceiling, width, yOf),
      marks,
      drawTimeAxis(range, width, LEVELS_HEIGHT + 17),
      glass,
    ),
  );
}

export function bandsPanel(account) {
  const slots = account.slots.map(heightsOf);
  const order = orderOf(slots);
  if (order.length === 0) return null;
  const holder = html("div", { class: "chart" });
  const keys = order.toReversed().map((name) => html("span", {}, swatch(fillOf(name)), name));
  return panel(
    "bands",
    "Memory by holder",
    whenSized(holder, (width) => holder.replaceChildren(drawStack(account, slots, order, width))),
    html("div", { class: "keys" }, keys),
  );
}
