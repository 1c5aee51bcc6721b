// An ensemble's graph. Each step links to its model, and shows that model's state and latency.

import { card, html, patch, svg } from "./dom.js";
import { capitalized, duration, link } from "./format.js";
import { layOut } from "./layout.js";
import { store } from "./store.js";
import { datatypeOf } from "./tensors.js";

/** @typedef {import("./layout.js").Vertex} Vertex */

const BOX = { width: 148, height: 48 };
const GAP = { x: 84, y: 20 };
const PADDING = 4;

/**
 * @param {string} text
 * @param {number} most
 */
function clip(text, most) {
  const characters = [...text];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
}

/**
 * @param {any} config
 * @returns {import("./types.js").View}
 */
export function graph(config) {
  const { columns, edges } = layOut(config);
  const width = columns.length * (BOX.width + GAP.x) - GAP.x + 2 * PADDING;
  const height = Math.max(...columns.map((column) => column.length)) * (BOX.height + GAP.y) - GAP.y + 2 * PADDING;
  const left = (/** @type {Vertex} */ vertex) => PADDING + vertex.column * (BOX.width + GAP.x);
  const middle = (/** @type {Vertex} */ vertex) => height / 2 + vertex.row * (BOX.height + GAP.y);
  /** @type {(() => void)[]} */
  const updates = [];

  /** @param {import("./layout.js").Edge} edge */
  function drawEdge({ tensor, path }) {
    const curves = path.slice(1).map((to, i) => {
      const bend = left(to) - GAP.x / 2;
      return `H${left(path[i]) + BOX.width}C${bend} ${middle(path[i])} ${bend} ${middle(to)} ${left(to) - 6} ${middle(to)}`;
    });
    const d = `M${left(path[0]) + BOX.width} ${middle(path[0])}${curves.join("")}h5m-5 -4l5 4l-5 4`;
    return svg("path", { class: "edge", d }, svg("title", {}, tensor));
  }

  /** Names the tensors that pass between two steps. Those at the ends have boxes. */
  function drawLabels() {
    const inner = edges.filter(({ path }) => path[0].kind === "step" && path.at(-1)?.kind === "step");
    const place = (/** @type {import("./layout.js").Edge} */ { path }) => `${left(path[1]) - GAP.x / 2} ${(middle(path[0]) + middle(path[1])) / 2 - 6}`;
    return [...Map.groupBy(inner, place)].map(([at, together]) => {
      const names = together.map((edge) => edge.tensor).join(", ");
      return svg("text", { class: "tensor", transform: `translate(${at})`, "text-anchor": "middle" }, clip(names, 13), svg("title", {}, names));
    });
  }

  /** @param {Vertex} vertex */
  function drawBox(vertex) {
    const { kind, name, detail } = vertex;
    const caption = svg("text", { class: "caption", x: 12, y: 37 });
    const parts = [svg("title", {}, name), svg("rect", { ...BOX, rx: kind === "step" ? 8 : 2 }), svg("text", { x: 12, y: 20 }, clip(name, 17)), caption];
    const transform = `translate(${left(vertex)} ${middle(vertex) - BOX.height / 2})`;
    if (kind !== "step") {
      caption.append(clip(`${datatypeOf(detail)} [${(detail.dims ?? []).join(", ")}]`, 22));
      return svg("g", { class: "end", transform }, ...parts);
    }
    const box = svg("a", { href: link("models", name), transform }, ...parts);
    updates.push(() => {
      const state = store.models.get(name)?.state;
      const { latency } = store.history.figures(store.history.recent(), name);
      const facts = [Number(detail.model_version) > 0 && `v${detail.model_version}`, state && capitalized(state), latency >= 0 && duration(latency)];
      box.setAttribute("class", `step ${state ?? ""}`);
      patch(caption, facts.filter(Boolean).join(" · "));
    });
    return box;
  }

  const boxes = columns.flat().filter((vertex) => vertex.kind !== "bend");
  const drawing = svg("svg", { class: "graph", width, height }, ...edges.map(drawEdge), ...drawLabels(), ...boxes.map(drawBox));
  return { element: card("Graph", html("div", { class: "scrolls" }, drawing)), update: () => updates.forEach((update) => update()) };
}
