// Numbers and states, as a reader wants them. What is not known is a dash.

import { html } from "./dom.js";

const NONE = "–";
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number} [value] */
export function number(value = NaN) {
  return Number.isFinite(value) ? (value < 100 ? threeDigits : whole).format(value) : NONE;
}

/** @param {number} [seconds] */
export function duration(seconds = NaN) {
  if (!Number.isFinite(seconds)) return NONE;
  if (seconds === 0) return "0";
  if (seconds < 1e-3) return `${number(seconds * 1e6)} µs`;
  return seconds < 1 ? `${number(seconds * 1e3)} ms` : `${number(seconds)} s`;
}

/** @param {number} [size] */
export function bytes(size = NaN) {
  if (!Number.isFinite(size)) return NONE;
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${number(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * @param {number} count
 * @param {string} one
 * @param {string} [many]
 */
export function counted(count, one, many = `${one}s`) {
  return `${number(count)} ${count === 1 ? one : many}`;
}

/** @param {string} text */
export function capitalized(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {import("./types.js").Phase} state */
export function badge(state) {
  return html("span", { class: `state ${state}` }, capitalized(state));
}

/**
 * The page's own address for a model.
 * @param {"models"|"chat"} view
 * @param {string} name
 */
export function link(view, name) {
  return `#/${view}/${encodeURIComponent(name)}`;
}
