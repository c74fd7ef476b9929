// The page: the verdict, the advice, the ranks, and then one account at one moment.
import { bandsPanel } from "./bands.js";
import { chartPanel } from "./chart.js";
import { accounts, report } from "./data.js";
import { html, panel, percent, remark, swatch } from "./dom.js";
import { flamePanel } from "./flame.js";
import { mapPanel } from "./map.js";
import { rankCards } from "./ranks.js";
import { busiestPanel, copiesPanel, holdersTables } from "./tables.js";
import { countText, shareText, sizeText, timeText } from "./words.js";

const MOST_MOMENT_BUTTONS = 6;
const THINNED =
  "With this many devices the page keeps fewer points, rows and failures of each. For all of them, report on one log alone.";

const ROLES = {
  weights: ["weights", "#4e79a7"],
  gradients: ["gradients", "#76b7b2"],
  optimizer: ["the optimizer's state", "#b07aa1"],
  activations: ["activations", "#f28e2b"],
  kv_cache: ["the key-value cache", "#59a14f"],
  other: ["other", "#9c9c9c"],
};

// The roles at the failure, and then how much more the job needs.
function rolesBar({ roles, needed_bytes: needed }) {
  const parts = Object.entries(ROLES).map(([role, [name, colour]]) => [name, colour, roles[role]]);
  const had = parts.reduce((sum, [, , bytes]) => sum + bytes, 0);
  parts.push(["needed on top", "var(--stranded)", needed - had]);
  const shown = parts.filter(([, , bytes]) => bytes > 0);
  const piece = ([name, colour, bytes]) =>
    html("i", {
      title: name,
      style: `background:${colour};width:${percent(bytes, Math.max(had, needed))}`,
    });
  const key = ([name, colour, bytes]) =>
    html("span", {}, swatch(colour), `${name} ${sizeText(bytes)}`);
  return html("div", { id: "roles" }, html("div", {}, shown.map(piece)), shown.map(key));
}

function showVerdict() {
  const verdict = document.getElementById("verdict");
  const [headline, ...rest] = verdict.textContent.trim().split("\n");
  const lines = rest.map((line) => line.slice(2));
  const isConclusion = (line) => /^(Cause|To do): /.test(line);
  const figures = lines.filter((line) => !isConclusion(line));
  const attributes = { id: "verdict", class: report.first_failure ? "failed" : "" };
  verdict.replaceWith(
    html(
      "header",
      attributes,
      html("small", {}, "gpupool"),
      html("h1", {}, headline),
      lines.filter(isConclusion).map((line) => html("p", {}, line)),
      report.verdict?.roles && rolesBar(report.verdict),
      figures.length > 0 && html("pre", {}, figures.join("\n")),
    ),
  );
}

// Where the logs have several: the date of this one above the verdict, and the others in a panel.
function runsPanel() {
  const runs = document.getElementById("runs");
  const [newest, heading, ...earlier] = runs.textContent.trim().split(/\n\s*/);
  runs.remove();
  if (!heading) return [];
  document.querySelector("h1").before(remark(newest));
  const items = earlier.map((run) => html("li", {}, run));
  return [panel("runs", heading, html("ul", {}, items))];
}

function press(buttons, chosen) {
  for (const [i, button] of buttons.entries()) button.setAttribute("aria-pressed", i === chosen);
}

function figuresOf(account) {
  const { tensors } = account;
  const ofPool = [
    ["allocations", countText(account.allocations)],
    ["hit rate", account.hit_rate === null ? "-" : shareText(account.hit_rate, 1)],
    ...(account.process.detail === "events"
      ? [["in the driver", timeText(account.driver_ns + account.unpooled_ns)]]
      : []),
    ["failures", countText(account.failures)],
  ];
  const figures = [
    ...(tensors ? [["peak in tensors", sizeText(tensors.peak_bytes)]] : []),
    ["peak live", sizeText(account.peak_live_bytes)],
    ["peak held", sizeText(account.peak_held_bytes)],
    ...(account.spills ? [["peak spilled", sizeText(account.peak_spilled_bytes)]] : []),
    ...(tensors ? [["tensors made", countText(tensors.allocations)]] : ofPool),
  ];
  const card = account.name && `${account.name}, ${sizeText(account.size)}`;
  return html(
    "section",
    { id: "figures" },
    html(
      "div",
      {},
      html("h2", {}, account.title),
      remark([card, account.process.host].filter(Boolean).join(" on ")),
      html("code", { title: account.command_line }, account.command_line),
    ),
    html(
      "dl",
      {},
      figures.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
    ),
  );
}

function momentName({ at, t }) {
  return `${{ peak: "Peak", failure: "Failure", exit: "Exit" }[at]}, ${timeText(t)}`;
}

function momentPicker(moments, first, show) {
  if (moments.length > MOST_MOMENT_BUTTONS) {
    const options = moments.map((moment, i) =>
      html("option", { selected: i === first ? "" : undefined }, momentName(moment)),
    );
    return html(
      "select",
      { "aria-label": "Moment", change: (event) => show(event.target.selectedIndex) },
      options,
    );
  }
  const buttons = moments.map((moment, i) => {
    const click = () => {
      press(buttons, i);
      show(i);
    };
    return html("button", { click }, momentName(moment));
  });
  press(buttons, first);
  return buttons;
}

function requestOf({ request }) {
  if (!request) return null;
  const library = request.library === request.name ? "" : `, through ${request.library}`;
  const tries = request.tries > 1 ? `, ${countText(request.tries)} times` : "";
  return html(
    "p",
    { class: "request" },
    `Refused: ${sizeText(request.size)} for `,
    html("code", {}, request.name),
    library,
    request.scope && `, in scope ${request.scope}`,
    tries,
    ".",
  );
}

// It opens at the failure that was never recovered, or else at the peak.
function momentPanels(account) {
  const moments = account.holders;
  const tables = html("div");
  const drawings = html("div", { class: "stack" });
  const show = (i) => {
    tables.replaceChildren(html("div", {}, requestOf(moments[i]), holdersTables(moments[i])));
    drawings.replaceChildren(...[flamePanel(moments[i]), mapPanel(moments[i])].filter(Boolean));
  };
  const fatal = account.unrecovered.at(-1);
  const first = Math.max(
    0,
    moments.findLastIndex(({ at, t }) => at === "failure" && t === fatal?.t),
  );
  show(first);
  return [
    panel(
      "holders",
      "Who holds the memory",
      html("div", { class: "tools" }, momentPicker(moments, first, show)),
      tables,
      report.notes.map(remark),
    ),
    drawings,
  ];
}

// The verdict has given the advice on the failure.
function advicePanel() {
  const items = report.advice.slice(report.verdict ? 1 : 0).map(({ text }) => html("li", {}, text));
  return items.length > 0 ? [panel("advice", "Advice", html("ul", {}, items))] : [];
}

const details = html("div", { class: "stack" });
const cards = accounts.length > 1 ? rankCards(showAccount) : [];

function showAccount(account) {
  press(cards, accounts.indexOf(account));
  const tables = html("div", { class: "pair" }, busiestPanel(account), copiesPanel(account));
  details.replaceChildren(
    figuresOf(account),
    ...(account.thinning > 1 ? [remark(THINNED)] : []),
    ...[bandsPanel(account)].filter(Boolean),
    ...momentPanels(account),
    chartPanel(account),
    tables,
  );
}

showVerdict();
document
  .querySelector("main")
  .append(...advicePanel(), ...runsPanel(), html("nav", { id: "ranks" }, cards), details);
const fullest = accounts.find((account) => account.peak_live_bytes === report.peak_live_bytes);
if (accounts.length > 0)
  showAccount(accounts.find((account) => account.failedFirst) ?? fullest ?? accounts[0]);
document.getElementById("ranks").scrollTop =
  (document.querySelector("#ranks [aria-pressed=true]")?.offsetTop ?? 0) - 1;
