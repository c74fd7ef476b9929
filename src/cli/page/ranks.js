// Every process and device side by side, on the same scales.
import { columnsOf, drawColumns } from "./chart.js";
import { accounts, colourOf, holdersAt } from "./data.js";
import { html, percent, svg, whenSized } from "./dom.js";
import { countOf, sizeText } from "./words.js";

const CARD_CHART_HEIGHT = 46;

function most(measure) {
  return accounts.reduce((greatest, account) => Math.max(greatest, measure(account)), 1);
}

function drawCard(account, scales, choose) {
  const chart = html("div", { class: "chart" });
  const draw = (width) => {
    const shapes = drawColumns(
      columnsOf(account, 0, scales.until, width - 5),
      scales.top,
      CARD_CHART_HEIGHT,
    );
    chart.replaceChildren(
      svg(
        "svg",
        { height: CARD_CHART_HEIGHT + 8 },
        svg("g", { transform: "translate(0 8)" }, shapes),
      ),
    );
  };
  const shares = holdersAt(account.holders[0]).map(({ name, bytes }) =>
    html("i", {
      title: name,
      style: `width:${percent(bytes, scales.top)};background:${colourOf(name)}`,
    }),
  );
  const fate =
    account.unrecovered.length > 0
      ? html("strong", {}, "out of memory")
      : html("span", {}, countOf(account.allocations, "allocation"));
  return html(
    "button",
    { click: () => choose(account) },
    html("div", { class: "ends" }, html("b", {}, account.title), fate),
    whenSized(chart, draw),
    html(
      "div",
      { class: "ends" },
      html("div", { class: "shares" }, shares),
      html("span", {}, `peak ${sizeText(account.peak_live_bytes)}`),
    ),
  );
}

export function rankCards(choose) {
  const scales = {
    until: most((account) => account.process.duration_ns),
    top: most((account) => Math.max(account.peak_live_bytes, account.peak_held_bytes)),
  };
  return accounts.map((account) => drawCard(account, scales, choose));
}
