// The buttons that load, unload and roll back a model.

import { call, messageOf } from "./api.js";
import { ask, field, html, patch, problem, show } from "./dom.js";
import { capitalized } from "./format.js";
import { store } from "./store.js";

/** @typedef {import("./types.js").Model} Model */

/**
 * The versions to roll back to, latest first.
 * @param {Model} model
 */
function earlier({ stored = [], serving }) {
  return stored.slice(0, Math.max(0, stored.indexOf(serving.at(-1) ?? ""))).reverse();
}

/**
 * @param {string} name
 * @returns {import("./types.js").View & {outcome: HTMLElement}} `outcome` tells how an action went.
 */
export function actions(name) {
  const [load, unload, rollBack] = [onLoad, onUnload, onRollBack].map((act) => {
    // Unlike disabled, aria-disabled leaves the focus on a button that is at work.
    const button = html("button", { onclick: () => button.ariaDisabled !== "true" && act() });
    return button;
  });
  const note = html("p", { class: "quiet" });
  const outcome = html("div", { role: "status" });
  const onDemand = () => store.state?.catalog?.mode === "on-demand";
  let busy = false;

  /**
   * @param {string} route
   * @param {string} doing
   * @param {string} done
   */
  async function run(route, doing, done, body = "") {
    busy = true;
    update();
    show(outcome, html("p", { class: "note" }, doing));
    let result;
    try {
      await call(`v2/repository/models/${encodeURIComponent(name)}/${route}`, { body });
      result = html("p", { class: "note" }, done);
    } catch (error) {
      result = problem(messageOf(error));
    }
    busy = false;
    await store.poll();
    show(outcome, result);
  }

  function onLoad() {
    run("load", "Loading…", "Loaded.");
  }

  async function onUnload() {
    const effect = onDemand() ? "It goes to sleep, and the next request wakes it." : "New requests fail until it is loaded again. Those under way still finish.";
    if (await ask(`Unload ${name}?`, "Unload", html("p", {}, effect))) run("unload", "Unloading…", onDemand() ? "Put to sleep." : "Unloaded.");
  }

  async function onRollBack() {
    const model = /** @type {Model} */ (store.models.get(name));
    const version = html("select", {}, ...earlier(model).map((number) => html("option", {}, number)));
    const effect = html("p", {}, "No file changes and no request is lost. It holds until the next load, a new version or a restart.");
    if (await ask(`Roll back ${name}?`, "Roll back", field("To version", version), effect)) {
      run("rollback", "Rolling back…", `Rolled back to version ${version.value}.`, JSON.stringify({ version: version.value }));
    }
  }

  /**
   * @param {HTMLButtonElement} button
   * @param {string} label
   * @param {string|false} obstacle
   */
  function offer(button, label, obstacle) {
    patch(button, label);
    button.title = obstacle || "";
    button.ariaDisabled = String(busy || Boolean(obstacle || store.offline));
  }

  function update() {
    const model = store.models.get(name);
    element.hidden = !model;
    if (!model) return;
    const mode = store.state?.catalog?.mode;
    const denial = store.denial("control") && `You may not change models. ${capitalized(store.denial("control"))}.`;
    const fixed = denial || (mode === "none" && "Models cannot be changed while --model-control-mode is none.");
    const automatic = fixed || (mode === "poll" && "In poll mode, the repository's files decide what is loaded.");
    const unloadable = model.state === "ready" || model.memory || (model.state === "failed" && !onDemand());
    offer(load, model.state === "ready" ? "Reload" : "Load", automatic);
    offer(unload, "Unload", automatic || (!unloadable && "It is not in memory."));
    offer(rollBack, "Roll back", fixed || (earlier(model).length === 0 && "There is no version below one that serves."));
    patch(note, automatic);
  }

  const element = html("div", { class: "actions" }, html("div", { class: "buttons" }, load, unload, rollBack), note);
  return { element, outcome, update };
}
