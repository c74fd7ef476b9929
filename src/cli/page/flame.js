// A flame graph of live bytes: callers above, and what they called below.
import { colourOf, records, report } from "./data.js";
import { hideTip, html, panel, percent, remark, tipped } from "./dom.js";
import { countOf, shareText, sizeText } from "./words.js";

const ROW_HEIGHT = 20;
const NARROWEST = 1 / 800;

function newNode(name, parent) {
  return { name, parent, bytes: 0, blocks: 0, isBlamed: false, children: new Map() };
}

function treeOf(moment, holdings, isBrief) {
  const root = newNode("all", null);
  for (const { index, bytes, blocks } of holdings) {
    const { line, library, frames, brief } = report.stacks[index];
    let node = root;
    for (const name of isBrief || frames.length === 0 ? [...brief, library] : frames) {
      if (!node.children.has(name)) node.children.set(name, newNode(report.names[name], node));
      node = node.children.get(name);
      node.bytes += bytes;
      node.blocks += blocks;
      node.isBlamed ||= name === line;
    }
  }
  return Object.assign(root, { bytes: moment.bytes, blocks: moment.count });
}

function drawFlame(focus, root, sought, refocus) {
  const boxes = [];
  let rows = 0;

  function drawBox(node, depth, left, bytes, inherited) {
    const colour = node.isBlamed ? colourOf(node.name) : inherited;
    const marks = {
      blamed: node.isBlamed,
      tinted: colour,
      found: sought !== "" && node.name.toLowerCase().includes(sought),
      narrow: bytes < focus.bytes / 40,
    };
    const place = `top:${depth * ROW_HEIGHT}px;left:${percent(left, focus.bytes)};width:${percent(bytes, focus.bytes)}`;
    const attributes = {
      class: Object.keys(marks)
        .filter((mark) => marks[mark])
        .join(" "),
      style: `${place};--tint:${colour ?? "transparent"}`,
      click: () => refocus(node),
      ...tipped(() => [
        node.name,
        `${sizeText(node.bytes)} in ${countOf(node.blocks, "block")}, ${shareText(node.bytes, root.bytes)}`,
      ]),
    };
    const caption = bytes < focus.bytes / 3 ? node.name.replace(/^[\w./-]*\//, "") : node.name;
    boxes.push(html("button", attributes, caption, html("small", {}, sizeText(node.bytes))));
    rows = Math.max(rows, depth + 1);
    return colour;
  }

  function drawBranch(node, depth, left, inherited) {
    const colour = drawBox(node, depth, left, node.bytes, inherited);
    let next = left;
    for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
      if (child.bytes >= focus.bytes * NARROWEST) drawBranch(child, depth + 1, next, colour);
      next += child.bytes;
    }
  }

  const callers = [];
  for (let node = focus.parent; node; node = node.parent) callers.unshift(node);
  const colour = callers.reduce(
    (above, node, depth) => drawBox(node, depth, 0, focus.bytes, above),
    null,
  );
  drawBranch(focus, callers.length, 0, colour);
  return html("div", { class: "boxes", style: `height:${rows * ROW_HEIGHT}px` }, boxes);
}

function bytesFound(node, sought) {
  if (node.parent && node.name.toLowerCase().includes(sought)) return node.bytes;
  return [...node.children.values()].reduce((sum, child) => sum + bytesFound(child, sought), 0);
}

export function flamePanel(moment) {
  if (moment.count === 0 || !moment.lines) return null;
  const graph = html("div", { class: "flame" });
  const found = html("output");
  const search = html("input", {
    type: "search",
    placeholder: "Search frames",
    "aria-label": "Search frames",
    input: () => draw(focus),
  });
  const everyFrame = html("input", { type: "checkbox", change: () => plant() });
  const holdings = records(moment.stacks, "index", "bytes", "blocks");
  const leftOut = holdings.reduce((rest, { bytes }) => rest - bytes, moment.bytes);
  let root;
  let focus;

  function draw(node) {
    const sought = search.value.toLowerCase();
    focus = node;
    found.value = sought && `${sizeText(bytesFound(root, sought))} match`;
    hideTip();
    graph.replaceChildren(drawFlame(focus, root, sought, draw));
  }

  function plant() {
    root = treeOf(moment, holdings, !everyFrame.checked);
    draw(root);
  }

  plant();
  return panel(
    "flame",
    "Call stacks",
    html(
      "div",
      { class: "tools" },
      html("em", {}, "click to zoom"),
      html("label", {}, everyFrame, "every frame"),
      found,
      search,
    ),
    graph,
    leftOut > 0 && remark(`The smallest stacks, with ${sizeText(leftOut)} in all, are not drawn.`),
  );
}
