// Numbers and names as the page writes them.

export const count = (value) => Math.round(value).toLocaleString("en");

export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export function size(bytes) {
  if (bytes >= 1e9) return `${(bytes / 1e9).toFixed(1)} GB`;
  if (bytes >= 1e6) return `${count(bytes / 1e6)} MB`;
  return `${count(Math.ceil(bytes / 1e3))} kB`;
}

/** In GiB, as the memory limit is. */
export function gpuMemory(bytes) {
  return bytes < 2 ** 26 ? `${count(Math.ceil(bytes / 2 ** 20))} MiB` : `${(bytes / 2 ** 30).toFixed(2)} GiB`;
}

export const rate = (value) =>
  value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });

export const FORMATS = { q8_0: "Q8_0", q4_k: "Q4_K" };

export function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  return `${(seconds / 3600).toFixed(1)} h`;
}

export function moment(epochSeconds) {
  const style = { dateStyle: "medium", timeStyle: "short" };
  return new Date(epochSeconds * 1000).toLocaleString(undefined, style);
}

/** The last part of a Hugging Face id or of a folder's path. */
export const shortName = (model) => model.split(/[\\/]/).findLast(Boolean);

/** A loss, a norm or a rate. `trim` drops the zeros at the end. */
export function number(value, { trim = false } = {}) {
  const magnitude = Math.abs(value);
  if (value && (magnitude < 1e-3 || magnitude >= 1e5)) return (+value.toPrecision(2)).toExponential();
  const text = magnitude < 0.1 && value ? value.toPrecision(3) : value.toFixed(magnitude < 100 ? 3 : 0);
  return trim ? String(+text) : text;
}
