// The table of models: searched, filtered, sorted and shown a page at a time.

import { denied } from "./denied.js";
import { card, empty, html, patch, problem, show } from "./dom.js";
import { badge, bytes, capitalized, duration, link, number } from "./format.js";
import { store } from "./store.js";

/** @typedef {import("./types.js").Model & ReturnType<import("./history.js").History["figures"]>} Row */
/** @typedef {{title: string, class?: string, cell: (row: Row) => import("./dom.js").Child[], order: (row: Row) => string|number}} Column */

const PAGE_SIZE = 50;
const STATES = /** @type {const} */ (["failed", "loading", "ready", "asleep", "unloading", "unloaded"]);
const naturally = new Intl.Collator("en", { numeric: true }).compare;

/**
 * A column of numbers, whose largest come first.
 * @param {string} title
 * @param {(row: Row) => number|undefined} value
 * @param {(value?: number) => string} format
 * @returns {Column}
 */
function figure(title, value, format, extra = "wide") {
  return { title, class: `figure ${extra}`, cell: (row) => [format(value(row))], order: (row) => -(value(row) || 0) };
}

/**
 * An error's first line. The folders of a leading path would fill the cell.
 * @param {string} error
 */
function gist(error) {
  return error.split("\n")[0].replace(/^[^\s:]*\//, "");
}

/** @type {Column[]} */
const COLUMNS = [
  {
    title: "Model",
    class: "name",
    cell: ({ name, error }) => [html("a", { href: link("models", name) }, name), error && html("span", { class: "reason", title: error }, gist(error))],
    order: (row) => row.name,
  },
  { title: "State", cell: (row) => [badge(row.state)], order: (row) => STATES.indexOf(row.state) },
  { title: "Versions", class: "wide", cell: (row) => [row.serving.join(", ") || "–"], order: (row) => row.serving.join() },
  { title: "Backend", class: "wide backend", cell: (row) => [row.backend ?? "–"], order: (row) => row.backend ?? "" },
  figure("Requests/s", (row) => (row.serving.length ? row.successes : NaN), number, ""),
  figure("Latency", (row) => row.latency, duration),
  figure("Batch", (row) => row.batchSize, number),
  figure("Memory", (row) => row.memory || NaN, bytes),
];

// These outlast the view, so that Back returns to the same rows.
const chosen = { search: "", state: "", column: COLUMNS[0], direction: 1, page: 0 };

/**
 * A model with a failed version counts as failed too, though an older one serves.
 * @param {import("./types.js").Model} model
 * @param {string} state
 */
function isIn(model, state) {
  return state === "" || model.state === state || (state === "failed" && model.error !== undefined);
}

/**
 * @param {Row} a
 * @param {Row} b
 */
function compare(a, b) {
  const [first, second] = [chosen.column.order(a), chosen.column.order(b)];
  const order = typeof first === "number" ? first - Number(second) : naturally(first, String(second));
  return chosen.direction * order || naturally(a.name, b.name);
}

/** @returns {import("./types.js").View} */
export function table() {
  /** @param {Partial<typeof chosen>} change */
  function choose(change) {
    Object.assign(chosen, { page: 0 }, change);
    update();
  }
  const search = html("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search models",
    value: chosen.search,
    oninput: () => choose({ search: search.value }),
  });
  const filters = ["", ...STATES].map((state) => ({ state, button: html("button", { class: "chip", onclick: () => choose({ state }) }) }));
  const rescan = html("button", { title: "Look for new models in the repositories", onclick: () => store.scan() }, "Rescan");
  const tools = html("div", { class: "tools" }, html("div", { class: "chips" }, ...filters.map((f) => f.button)), search, rescan);
  const heads = COLUMNS.map((column) => {
    const sort = () => choose({ column, direction: column === chosen.column ? -chosen.direction : 1 });
    return html("th", { class: column.class, scope: "col" }, html("button", { onclick: sort }, column.title));
  });
  const body = html("tbody");
  const grid = html("table", { class: "models" }, html("thead", {}, html("tr", {}, ...heads)), body);
  const [back, next] = [-1, 1].map((step) => html("button", { onclick: () => choose({ page: chosen.page + step }) }, step < 0 ? "Previous" : "Next"));
  const range = html("span", { class: "quiet" });
  const pager = html("div", { class: "buttons" }, range, back, next);
  const notice = html("div");
  const element = card("Models", tools, notice, grid, pager);
  element.classList.add("listing");
  /** @type {Map<string, HTMLTableRowElement>} */
  let shown = new Map();

  function update() {
    const all = [...store.models.values()];
    const recent = store.offline ? [] : store.history.recent();
    const wanted = chosen.search.trim().toLowerCase();
    const found = all.filter((model) => model.name.toLowerCase().includes(wanted));
    const rows = found
      .filter((model) => isIn(model, chosen.state))
      .map((model) => ({ ...model, ...store.history.figures(recent, model.name) }))
      .sort(compare);

    for (const { state, button } of filters) {
      const count = found.filter((model) => isIn(model, state)).length;
      patch(button, `${capitalized(state || "all")} ${number(count)}`);
      button.hidden = count === 0 && state !== "" && state !== chosen.state;
      button.ariaPressed = String(state === chosen.state);
    }
    COLUMNS.forEach((column, i) => {
      const ascending = chosen.direction > 0 !== Boolean(column.class?.includes("figure"));
      heads[i].ariaSort = column === chosen.column ? (ascending ? "ascending" : "descending") : null;
    });
    tools.hidden = store.denial("index") !== "";
    grid.hidden = rows.length === 0;
    patch(notice, ...explain(all.length, rows.length));
    showPage(rows);
  }

  /** @param {Row[]} rows */
  function showPage(rows) {
    chosen.page = Math.max(0, Math.min(chosen.page, Math.ceil(rows.length / PAGE_SIZE) - 1));
    const first = chosen.page * PAGE_SIZE;
    const page = rows.slice(first, first + PAGE_SIZE);
    pager.hidden = rows.length <= PAGE_SIZE;
    back.ariaDisabled = String(first === 0);
    next.ariaDisabled = String(first + PAGE_SIZE >= rows.length);
    patch(range, `${number(first + 1)}–${number(first + page.length)} of ${number(rows.length)}`);

    // A row keeps its elements while it is shown, and the focus while it moves.
    const focused = /** @type {HTMLElement} */ (document.activeElement);
    shown = new Map(
      page.map((row) => {
        const line = shown.get(row.name) ?? html("tr", {}, ...COLUMNS.map((column) => html("td", { class: column.class })));
        COLUMNS.forEach((column, i) => patch(line.cells[i], ...column.cell(row)));
        return [row.name, line];
      }),
    );
    const lines = [...shown.values()];
    if (lines.length !== body.rows.length || lines.some((line, i) => line !== body.rows[i])) {
      show(body, ...lines);
      if (body.contains(focused)) focused.focus({ preventScroll: true });
    }
  }
  return { element, update };
}

/**
 * @param {number} models
 * @param {number} matches
 */
function explain(models, matches) {
  if (store.denial("index")) return [denied("index", "list the models")];
  const failure = store.scanError && !store.offline && problem(`The list may be incomplete: ${store.scanError}`);
  if (models > 0) return [failure, matches === 0 && empty("No model matches.")];
  if (!store.unasked) return [empty("Reading the repositories…")];
  return [failure || empty(html("strong", {}, "There are no models."), "A repository holds MODEL/VERSION/FILE, such as ranker/1/model.onnx.")];
}
