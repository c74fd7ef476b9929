// The tables: holders, the busiest lines, and copies.
import { colourOf, holdersAt } from "./data.js";
import { html, panel, percent, remark, swatch } from "./dom.js";
import { countText, shareText, sizeText, timeText } from "./words.js";

const ROWS_AT_FIRST = 6;

function table(headings, rows) {
  const body = html("tbody", {}, rows.slice(0, ROWS_AT_FIRST));
  const more = html(
    "button",
    {
      click() {
        body.append(...rows.slice(ROWS_AT_FIRST));
        more.remove();
      },
    },
    `${countText(rows.length - ROWS_AT_FIRST)} more`,
  );
  const head = html(
    "thead",
    {},
    html(
      "tr",
      {},
      headings.map((heading) => html("th", {}, heading)),
    ),
  );
  return html("div", {}, html("table", {}, head, body), rows.length > ROWS_AT_FIRST && more);
}

function row(first, ...cells) {
  return html(
    "tr",
    {},
    first,
    cells.map((cell) => html("td", {}, cell)),
  );
}

function nameCell(holder, colour) {
  return html(
    "td",
    { title: [holder.name, holder.file ?? holder.path].join("\n").trim() },
    colour && swatch(colour),
    html("code", {}, holder.name),
    holder.reserved && html("em", {}, " reserved"),
  );
}

function shareBar(part, whole, colour) {
  const bar = html("i", {
    style: `width:${percent(part, whole)};background:${colour ?? "var(--held-edge)"}`,
  });
  return html(
    "div",
    { class: "share" },
    html("div", { class: "track" }, bar),
    shareText(part, whole),
  );
}

function holdersTable(moment, holders, heading) {
  const hasColours = holders === holdersAt(moment);
  const rows = holders.map((holder) => {
    const colour = hasColours ? colourOf(holder.name) : undefined;
    return row(
      nameCell(holder, colour),
      sizeText(holder.bytes),
      countText(holder.count),
      shareBar(holder.bytes, moment.bytes, colour),
    );
  });
  return html("div", { class: heading }, table([heading, "live", "blocks", "share"], rows));
}

export function holdersTables(moment) {
  if (moment.count === 0) return remark("Nothing was live.");
  return html(
    "div",
    { class: "pair" },
    moment.lines && holdersTable(moment, moment.lines, "line"),
    holdersTable(moment, moment.libraries, "library"),
    moment.scopes.length > 0 && holdersTable(moment, moment.scopes, "scope"),
  );
}

export function busiestPanel(account) {
  const ofTensors = account.holders[0].lines ? (account.tensors?.allocations ?? 0) : 0;
  const allocations = account.allocations + ofTensors;
  const rows = account.busiest.map((site) =>
    row(
      nameCell(site),
      countText(site.count),
      sizeText(site.bytes),
      shareBar(site.count, allocations),
    ),
  );
  return (
    rows.length > 0 &&
    panel(
      "busiest",
      "Allocating most often",
      table(["caller", "allocations", "in all", "share"], rows),
    )
  );
}

export function copiesPanel(account) {
  const rows = (account.copies ?? []).map((copies) => {
    const direction = (copies.direction ?? "other").replaceAll("_", " ");
    const memory = copies.host_memory && `, ${copies.host_memory}`;
    const staged = copies.staged_count > 0 && ` (${sizeText(copies.staged_bytes)} staged)`;
    const name = html("td", {}, direction, memory, staged);
    return row(name, countText(copies.count), sizeText(copies.bytes), timeText(copies.duration_ns));
  });
  return (
    rows.length > 0 &&
    panel("copies", "Copies", table(["direction", "count", "in all", "time"], rows))
  );
}
