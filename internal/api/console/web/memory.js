// Models' memory against the budget, and how many loads came from a snapshot.

import { card, html, patch } from "./dom.js";
import { bytes, counted, number } from "./format.js";
import { store } from "./store.js";

/**
 * A bar and its legend.
 * @param {{label: string, color: string, value: number}[]} parts
 * @param {number} whole What fills the bar.
 * @param {(value: number) => string} format
 */
function meter(parts, whole, format) {
  const segments = parts.filter((part) => part.value > 0).map(({ color, value }) => {
    const segment = html("span", { class: color });
    segment.style.width = `${((100 * value) / whole).toFixed(1)}%`;
    return segment;
  });
  return [
    html("div", { class: "meter", "aria-hidden": "true" }, ...segments),
    html("p", { class: "legend" }, ...parts.map(({ label, color, value }) => html("span", { class: `key ${color}` }, `${label} ${format(value)}`))),
  ];
}

/**
 * @param {string} figure
 * @param {string} meaning
 */
function headline(figure, meaning) {
  return html("p", { class: "headline" }, html("strong", {}, figure), ` ${meaning}`);
}

/** @param {import("./types.js").Activity} activity */
function usage({ memory, budget }) {
  const sum = (/** @type {"mapped"|"private"|"parked"} */ kind) => memory.reduce((total, held) => total + held[kind], 0);
  const parts = [
    { label: "Mapped", color: "first", value: sum("mapped") },
    { label: "Private", color: "second", value: sum("private") },
    { label: "Parked", color: "third", value: sum("parked") },
  ];
  const total = parts.reduce((total, part) => total + part.value, 0);
  const against = budget ? `${total > budget ? "is over the" : "of a"} budget of ${bytes(budget)}` : "with no budget";
  return [headline(bytes(total), `${against}, in ${counted(memory.length, "model")}`), ...meter(parts, Math.max(total, budget), bytes)];
}

/** @param {import("./types.js").Activity} activity */
function loads({ snapshots }) {
  if (!snapshots) return [headline("Off", "so models load from their own files")];
  const { hits, misses } = snapshots;
  const parts = [
    { label: "Hits", color: "first", value: hits },
    { label: "Misses", color: "second", value: misses },
  ];
  const total = hits + misses;
  const summary = total ? headline(`${Math.floor((100 * hits) / total)}%`, `hits, in ${counted(total, "load")}`) : headline("0", "loads so far");
  return [summary, ...meter(parts, total, number)];
}

/** @returns {import("./types.js").View} */
export function memory() {
  const element = html("div", { class: "columns memory" });
  function update() {
    const activity = store.state?.activity;
    patch(element, ...(activity ? [card("Memory", ...usage(activity)), card("Snapshots", ...loads(activity))] : []));
  }
  return { element, update };
}
