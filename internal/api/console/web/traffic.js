// The charts of throughput, latency and batch size.

import { Chart } from "./chart.js";
import { denied } from "./denied.js";
import { card, html, patch, show } from "./dom.js";
import { duration, number } from "./format.js";
import { KEPT_SECONDS } from "./history.js";
import { store } from "./store.js";

const SPANS = [30, 60, 120, KEPT_SECONDS];

/**
 * @param {string} [model] All of them, if left out.
 * @returns {import("./types.js").View}
 */
export function traffic(model) {
  const charts = [
    new Chart({
      title: "Throughput",
      unit: "requests a second",
      format: number,
      least: 2,
      series: [
        { label: "Answered", color: "first", value: (f) => f.successes },
        { label: "Failed", color: "bad", value: (f) => f.failures },
      ],
    }),
    new Chart({
      title: "Latency",
      unit: "in the server",
      format: duration,
      least: 1e-4,
      series: [
        { label: "Mean", color: "first", value: (f) => f.latency },
        { label: "p99, estimated", color: "second", value: (f) => f.p99 },
      ],
    }),
    new Chart({
      title: "Batch size",
      unit: "rows an execution",
      format: number,
      least: 2,
      series: [{ label: "Mean", color: "first", value: (f) => f.batchSize }],
    }),
  ];
  const element = html("div", { class: "columns" });

  function update() {
    if (store.denial("statistics")) return patch(element, card("Traffic", denied("statistics", "see traffic or memory")));
    if (!charts[0].element.isConnected) show(element, ...charts.map((chart) => chart.element));
    const { history } = store;
    const now = performance.now() / 1000;
    const points = history.intervals
      .map((interval) => ({ age: now - interval.end, run: interval.run, figures: history.figures([interval], model) }))
      .filter((point) => point.age <= KEPT_SECONDS);
    const span = SPANS.find((span) => span >= (points[0]?.age ?? 0)) ?? KEPT_SECONDS;
    const current = store.offline ? undefined : history.figures(history.recent(), model);
    for (const chart of charts) chart.set(points, current, span);
  }
  return { element, update };
}
