// Segments and their blocks, to one scale, running on from line to line.
import { colourOf, records, report } from "./data.js";
import { html, panel, remark, svg, swatch, tipped, whenSized } from "./dom.js";
import { countOf, sizeText } from "./words.js";

const LINES = 5;
const LINE_HEIGHT = 22;
const BOX_HEIGHT = 18;

// A stretch of the long strip, cut at the end of each line that it passes.
function shapeOf(start, length, width) {
  let shape = "";
  for (let line = Math.floor(start / width); line * width < start + length; line++) {
    const left = Math.max(0, start - line * width);
    const right = Math.min(width, start + length - line * width);
    shape += `M${left.toFixed(2)} ${line * LINE_HEIGHT}H${right.toFixed(2)}v${BOX_HEIGHT}H${left.toFixed(2)}Z`;
  }
  return shape;
}

function describeSegment(segment, pieces) {
  const live = pieces.reduce((sum, piece) => sum + piece.live, 0);
  if (segment.unpooled === "mapped") return `mapped memory at ${segment.address}`;
  if (segment.unpooled) return `${segment.unpooled} memory at ${segment.address}, not pooled`;
  if (segment.of)
    return `${segment.of}'s segment of ${sizeText(segment.size)}, with ${sizeText(live)} in tensors`;
  return `segment of ${sizeText(segment.size)} at ${segment.address}, with ${sizeText(live)} live`;
}

function nameOfFree(isInUse, isFrameworks) {
  if (isFrameworks) return isInUse ? "free, beside what is in use" : "wholly free";
  return isInUse ? "stranded" : "cached";
}

function drawSegment(segment, start, length, width) {
  const pieces = records(segment.pieces, "offset", "length", "live", "blocks", "holder");
  const scale = length / Math.max(1, segment.size);
  const blocks = pieces.map((piece) => {
    const holder = report.names[piece.holder];
    const pixels = piece.length * scale;
    return svg("path", {
      class: pixels > 4 && pieces.length > 1 ? "block edged" : "block",
      fill: colourOf(holder),
      "fill-opacity": Math.max(0.3, piece.live / Math.max(1, piece.length)),
      d: shapeOf(start + piece.offset * scale, Math.max(0.5, pixels), width),
      ...tipped(() => [
        piece.blocks > 1 ? `${holder}, or others` : holder,
        `${sizeText(piece.live)} in ${countOf(piece.blocks, segment.of ? "tensor" : "block")}`,
        describeSegment(segment, pieces),
      ]),
    });
  });
  const free = svg("path", {
    class: pieces.length > 0 ? "stranded" : "cached",
    d: shapeOf(start, length, width),
    ...tipped(() => [nameOfFree(pieces.length > 0, segment.of), describeSegment(segment, pieces)]),
  });
  return svg("g", { class: "segment" }, free, blocks);
}

function drawMap(segments, width) {
  const held = Math.max(
    1,
    segments.reduce((sum, { size }) => sum + size, 0),
  );
  const gap = segments.length > 500 ? 1 : 2;
  const lines = Math.max(LINES, Math.ceil((2 * (gap + 1) * segments.length) / width));
  const scale = (lines * width - (gap + 1) * segments.length) / held;
  let start = 0;
  const shapes = segments.map((segment) => {
    const length = 1 + segment.size * scale;
    start += length + gap;
    return drawSegment(segment, start - length - gap, length, width);
  });
  return svg(
    "svg",
    { height: lines * LINE_HEIGHT, role: "img", "aria-label": "Segments and their blocks" },
    shapes,
  );
}

export function mapPanel({ map }) {
  const title = "Segments and blocks";
  if (!map) return panel("map", title, remark("Of the failures, only the last has a map."));
  if (map.segments.length === 0) return null;
  const holder = html("div");
  const hasTensors = map.segments.some((segment) => segment.of);
  const keys = ["stranded", "cached"].map((name) =>
    html("span", {}, swatch(`var(--${name})`), nameOfFree(name === "stranded", hasTensors)),
  );
  const { count, bytes } = map.left_out;
  return panel(
    "map",
    hasTensors ? "Tensors in their segments" : title,
    html(
      "div",
      { class: "tools" },
      keys,
      html("em", {}, `${countOf(map.segments.length + count, "segment")}, largest first`),
    ),
    whenSized(holder, (width) => holder.replaceChildren(drawMap(map.segments, width))),
    count > 0 &&
      remark(
        `The smallest ${countOf(count, "segment")}, with ${sizeText(bytes)} in all, are not drawn.`,
      ),
  );
}
