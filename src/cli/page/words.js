// Numbers as the report's text writes them.

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const TIME_UNITS = [
  [3600e9, "h"],
  [60e9, "min"],
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "us"],
  [1, "ns"],
];

export function sizeText(bytes) {
  const unit = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), SIZE_UNITS.length - 1);
  const scaled = bytes / 1024 ** unit;
  return `${Number.isInteger(scaled) ? scaled : scaled.toFixed(2)} ${SIZE_UNITS[unit]}`;
}

// The length and name of the unit for a time.
export function timeUnit(nanoseconds) {
  return TIME_UNITS.find(([length]) => nanoseconds >= length) ?? TIME_UNITS.at(-1);
}

// To three digits, or more where times that are `step` apart must differ.
export function timeText(nanoseconds, step = nanoseconds) {
  const [length, name] = timeUnit(nanoseconds);
  const digits = Math.max(3, Math.ceil(Math.log10(nanoseconds / step || 1)) + 1);
  return `${(nanoseconds / length).toPrecision(Math.min(digits, 15))} ${name}`;
}

export function countText(count) {
  return count.toLocaleString("en-US");
}

export function countOf(count, one, many = `${one}s`) {
  return `${countText(count)} ${count === 1 ? one : many}`;
}

export function shareText(part, whole) {
  return whole > 0 ? `${(Math.floor((1000 * part) / whole + 1e-9) / 10).toFixed(1)}%` : "-";
}
