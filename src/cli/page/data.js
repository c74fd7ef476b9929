// What page_data.c wrote, in the shapes that the drawings want.

export const report = JSON.parse(document.getElementById("data").textContent);

// A flat list of numbers, as objects with these members.
export function records(list, ...members) {
  return Array.from({ length: list.length / members.length }, (_, row) =>
    Object.fromEntries(members.map((name, column) => [name, list[row * members.length + column]])),
  );
}

const levelsOf = (list) =>
  records(list, "from", "length", "least", "most", "mostHeld", "live", "held", "failures");

function accountOf(process, account, isPinned) {
  const { levels, copied, device } = account;
  const first = report.first_failure;
  return {
    ...account,
    process,
    isPinned,
    title: `${process.label}, ${isPinned ? "pinned memory for device" : "device"} ${device}`,
    failedFirst:
      first?.label === process.label && account.unrecovered.some(({ t }) => t === first.t),
    levels: levelsOf(levels),
    onHost: levelsOf(account.on_host),
    copied: records(copied, "t", "toDevice", "toHost", "elsewhere"),
  };
}

// A few small staging buffers are not worth a place beside the devices.
const isSlight = (pinned) => pinned.peak_live_bytes < 16 << 20 && pinned.failures === 0;

export const accounts = [
  ...report.processes.flatMap((process) =>
    process.devices.map((one) => accountOf(process, one, false)),
  ),
  ...report.processes.flatMap((process) =>
    process.pinned.filter((one) => !isSlight(one)).map((one) => accountOf(process, one, true)),
  ),
];

export function holdersAt(moment) {
  return moment.lines ?? moment.libraries;
}

// The greatest holders have a colour each, the same in every drawing and for every rank.
const COLOURS = 9;
const mostHeld = new Map();
for (const moment of accounts.flatMap((account) => account.holders))
  for (const { name, bytes } of holdersAt(moment))
    mostHeld.set(name, Math.max(bytes, mostHeld.get(name) ?? 0));
for (const slot of accounts.flatMap((account) => account.slots))
  for (const { index, bytes } of records(slot.slice(3), "index", "bytes"))
    mostHeld.set(report.names[index], Math.max(bytes, mostHeld.get(report.names[index]) ?? 0));
const coloured = [...mostHeld.keys()]
  .sort((a, b) => mostHeld.get(b) - mostHeld.get(a))
  .slice(0, COLOURS);

export const hasColour = (holder) => coloured.includes(holder);

export function colourOf(holder) {
  return hasColour(holder) ? `var(--holder-${coloured.indexOf(holder)})` : "var(--holder-other)";
}
