// Making elements. Strings go in as text, and never as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function panel(id, title, ...children) {
  return html("section", { id }, html("h2", {}, title), ...children);
}

export function remark(text) {
  return html("p", { class: "remark" }, text);
}

export function swatch(colour) {
  return html("i", { class: "swatch", style: `background:${colour}` });
}

export function percent(part, whole) {
  return `${whole > 0 ? (100 * part) / whole : 0}%`;
}

// Calls `draw` with the element's width, at first and whenever that changes.
export function whenSized(element, draw) {
  let drawn = 0;
  new ResizeObserver(() => {
    if (element.clientWidth === drawn || element.clientWidth === 0) return;
    drawn = element.clientWidth;
    draw(drawn);
  }).observe(element);
  return element;
}

const tip = html("div", { id: "tip", hidden: "" });
document.body.append(tip);

export function hideTip() {
  tip.hidden = true;
}

export function showTip(event, title, ...lines) {
  tip.replaceChildren(
    html("b", {}, title),
    ...lines.filter(Boolean).map((line) => html("div", {}, line)),
  );
  tip.hidden = false;
  const fitsBelow = event.clientY + 18 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${event.clientY + (fitsBelow ? 18 : -10 - tip.offsetHeight)}px`;
}

// Attributes that give an element a tip.
export function tipped(lines) {
  return { pointermove: (event) => showTip(event, ...lines()), pointerleave: hideTip };
}
