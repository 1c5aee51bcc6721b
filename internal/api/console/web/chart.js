// A line chart of the last minutes, with a readout that follows the pointer or the arrow keys.

import { card, html, patch, show, svg } from "./dom.js";

/** @typedef {{label: string, color: string, value: (figures: any) => number}} Series */
/** @typedef {{age: number, run: number, figures: any}} Point Its `age` is in seconds. A line joins only points of one `run`. */

const HEIGHT = 132;
const MARGIN = { top: 8, right: 4, bottom: 20, left: 50 };

/**
 * The least round number that is no smaller, and has a round half.
 * @param {number} value
 */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

export class Chart {
  #readout = html("dl", { class: "readout" });
  #plot = svg("svg", { class: "plot", height: HEIGHT, role: "img", tabindex: 0 });
  /** @type {Point[]} */
  #points = [];
  /** @type {any} */
  #current;
  #span = 60;
  /** @type {number|undefined} The age that is pointed at. */
  #cursor;

  /**
   * @param {{title: string, unit: string, series: Series[], format: (value: number) => string, least: number}} options
   *   `least` is the smallest top of the scale.
   */
  constructor(options) {
    this.options = options;
    this.element = card(options.title, this.#readout, this.#plot);
    this.element.firstElementChild?.append(html("span", { class: "quiet" }, options.unit));
    this.#plot.setAttribute("aria-label", `${options.title} over time. The arrow keys read earlier values.`);
    this.#plot.addEventListener("pointermove", (event) => this.#pointAt(this.#span * (1 - (event.offsetX - MARGIN.left) / this.#width())));
    this.#plot.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: 1, ArrowRight: -1 }[event.key];
      if (step) this.#pointAt((this.#cursor ?? 0) + (step * this.#span) / 30);
    });
    for (const name of ["pointerleave", "blur"]) this.#plot.addEventListener(name, () => this.#pointAt(undefined));
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  /**
   * @param {Point[]} points Oldest first.
   * @param {any} current The figures to read out.
   * @param {number} span In seconds.
   */
  set(points, current, span) {
    [this.#points, this.#current, this.#span] = [points, current, span];
    this.#draw();
  }

  /** @param {number|undefined} age */
  #pointAt(age) {
    this.#cursor = age && Math.min(Math.max(age, 0), this.#span);
    this.#draw();
  }

  #width() {
    return Math.max(1, this.#plot.clientWidth - MARGIN.left - MARGIN.right);
  }

  #draw() {
    const { series, format, least } = this.options;
    const [points, cursor, span, width] = [this.#points, this.#cursor, this.#span, this.#width()];
    const values = points.flatMap((point) => series.map((s) => s.value(point.figures))).filter(Number.isFinite);
    const top = ceiling(Math.max(least, ...values));
    const x = (/** @type {number} */ age) => MARGIN.left + width * (1 - age / span);
    const y = (/** @type {number} */ value) => MARGIN.top + (HEIGHT - MARGIN.top - MARGIN.bottom) * (1 - value / top);
    const label = (/** @type {string} */ text, /** @type {number} */ x, /** @type {number} */ y, anchor = "end") =>
      svg("text", { x, y, "text-anchor": anchor }, text);
    const picked = cursor === undefined ? undefined : points.toSorted((a, b) => Math.abs(a.age - cursor) - Math.abs(b.age - cursor))[0];
    // A further series that is flat at zero, as failures mostly are, would only add noise.
    const drawn = series.filter((s, i) => i === 0 || points.some((point) => s.value(point.figures)));

    show(
      this.#plot,
      ...[0, top / 2, top].flatMap((value) => [
        svg("path", { class: "grid", d: `M${x(span)} ${Math.round(y(value)) + 0.5}H${x(0)}` }),
        label(format(value), MARGIN.left - 8, y(value) + 4),
      ]),
      label(`${span < 120 ? `${span} s` : `${span / 60} min`} ago`, x(span), HEIGHT - 3, "start"),
      label(picked ? `at ${Math.round(picked.age)} s ago` : "now", x(0), HEIGHT - 3),
      ...drawn.toReversed().map((s) => svg("path", { class: `line ${s.color}`, d: trace(points, s, x, y) })),
      picked && svg("path", { class: "cursor", d: `M${x(picked.age)} ${y(top)}V${y(0)}` }),
      points.length > 0 && !values.some(Boolean) && label("No requests", x(span / 2), y(top * 0.75) + 4, "middle"),
    );
    const figures = picked?.figures ?? this.#current;
    patch(
      this.#readout,
      ...series.map((s) => html("div", {}, html("dt", { class: `key ${s.color}` }, s.label), html("dd", {}, format(figures ? s.value(figures) : NaN)))),
    );
  }
}

/**
 * A path that breaks where there is no value. A lone point is a small circle.
 * @param {Point[]} points
 * @param {Series} series
 * @param {(age: number) => number} x
 * @param {(value: number) => number} y
 */
function trace(points, series, x, y) {
  /** @type {string[][]} */
  const pieces = [];
  let lastRun = NaN;
  for (const { age, run, figures } of points) {
    const value = series.value(figures);
    if (Number.isFinite(value)) {
      if (run !== lastRun) pieces.push([]);
      pieces[pieces.length - 1].push(`${x(age).toFixed(1)} ${y(value).toFixed(1)}`);
    }
    lastRun = Number.isFinite(value) ? run : NaN;
  }
  return pieces.map((places) => `M${places.join("L")}${places.length === 1 ? "m0 -1a1 1 0 1 0 0.01 0" : ""}`).join("");
}
