// One model's page.

import { actions } from "./actions.js";
import { definition } from "./definition.js";
import { denied } from "./denied.js";
import { card, empty, html, patch } from "./dom.js";
import { badge, bytes, duration, link, number } from "./format.js";
import { total } from "./history.js";
import { store } from "./store.js";
import { traffic } from "./traffic.js";

/**
 * Lists what the folder holds too, since that is what a rollback can reach.
 * @param {import("./types.js").Model} model
 */
function versionTable({ name, versions, stored = [] }) {
  /** @type {import("./types.js").Version[]} */
  const idle = stored.filter((version) => !versions.some((v) => v.version === version)).map((version) => ({ version, state: "unloaded" }));
  const all = [...versions, ...idle].sort((a, b) => Number(b.version ?? 0) - Number(a.version ?? 0));
  if (all.length === 0) return empty("It is in a repository, and has not been loaded.");

  const { activity } = store.state ?? {};
  const rows = all.flatMap(({ version, state, reason }) => {
    const series = activity?.traffic.filter((t) => t.model === name && t.version === version);
    const counts = series?.length ? total(series) : undefined;
    const none = activity && (state === "ready" || state === "asleep") ? 0 : NaN;
    const cells = [
      html("td", {}, version ?? "All"),
      html("td", {}, badge(state), state !== "failed" && reason && html("span", { class: "quiet" }, ` ${reason}`)),
      html("td", { class: "figure" }, number(counts?.successes ?? none)),
      html("td", { class: "figure" }, number(counts?.failures ?? none)),
      html("td", { class: "figure wide" }, duration(counts && counts.latency / counts.successes)),
    ];
    const error = state === "failed" && html("tr", { class: "error" }, html("td", { colspan: 5 }, html("pre", { class: "problem" }, reason)));
    return [html("tr", {}, ...cells), error];
  });
  const heads = Object.entries({ Version: "", State: "", Answered: "figure", Failed: "figure", "Mean latency": "figure wide" });
  const head = html("tr", {}, ...heads.map(([title, style]) => html("th", { class: style, scope: "col" }, title)));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, ...rows));
}

/**
 * @param {string} name
 * @returns {import("./types.js").View}
 */
export function modelPage(name) {
  const [control, charts, details] = [actions(name), traffic(name), definition(name)];
  const facts = html("p", { class: "facts" });
  const versions = html("div");
  const missing = html("div");
  const body = html("div", { class: "stack" }, charts.element, card("Versions", versions), details.element);
  const header = html("header", { class: "title" }, html("div", {}, html("h1", {}, name), facts), control.element);

  function update() {
    const model = store.models.get(name);
    control.update?.();
    patch(
      facts,
      model && badge(model.state),
      model?.backend && html("span", {}, model.backend),
      Boolean(model?.memory) && html("span", {}, `${bytes(model?.memory)} in memory`),
      model?.writes && html("a", { href: link("chat", name) }, "Chat with it"),
    );
    body.hidden = !model && !store.denial("index");
    patch(missing, body.hidden && store.unasked && empty(html("strong", {}, "There is no such model."), html("a", { href: "#/" }, "See all models")));
    if (body.hidden) return;
    patch(versions, model ? versionTable(model) : denied("index", "list its versions"));
    charts.update?.();
    details.update?.();
  }
  return { element: html("div", { class: "stack" }, header, control.outcome, missing, body), update, close: details.close };
}
