// The parts of a model's page that come from its config: the graph, the form and the config itself.

import { call, messageOf, modelPath } from "./api.js";
import { denied } from "./denied.js";
import { card, empty, html, patch, problem, show } from "./dom.js";
import { parse, stringify } from "./exact.js";
import { form } from "./form.js";
import { graph } from "./graph.js";
import { store } from "./store.js";
import { signatureOf } from "./tensors.js";

/** @typedef {import("./types.js").View} View */

/**
 * @param {string} name
 * @returns {View}
 */
export function definition(name) {
  const versions = html("select", { "aria-label": "Version", onchange: update });
  const [graphSlot, formSlot, configSlot] = [html("div"), html("div"), html("div")];
  const trial = card("Try a request", formSlot);
  trial.firstElementChild?.append(versions);
  /** @type {View|undefined} */
  let drawing;
  /** @type {View|undefined} */
  let request;
  // What each part was last made from. The form outlasts a sleep or a reload, with what was typed in it.
  const basis = { fetch: "", config: "", form: "" };

  function update() {
    const model = store.models.get(name);
    const serving = model?.serving ?? [];
    versions.hidden = serving.length < 2;
    const chosen = serving.includes(versions.value) ? versions.value : "";
    patch(versions, html("option", { value: "" }, "Latest"), ...serving.map((number) => html("option", { value: number }, `Version ${number}`)));
    if (versions.value !== chosen) versions.value = chosen;
    const current = JSON.stringify([model?.versions, versions.value, store.state?.denied, store.state?.activity?.started, store.offline]);
    if (current !== basis.fetch && !store.offline) refetch((basis.fetch = current), !model || serving.length > 0);
    drawing?.update?.();
  }

  /**
   * @param {string} asked
   * @param {boolean} offered
   */
  async function refetch(asked, offered) {
    let text = "";
    let failure = "";
    try {
      const query = new URLSearchParams({ model: name, version: versions.value });
      if (offered && !store.denial("config")) text = await (await call(`ui/api/config?${query}`)).text();
    } catch (error) {
      failure = messageOf(error);
    }
    if (asked !== basis.fetch) return;
    const { config, completed } = text ? parse(text) : { config: undefined, completed: false };
    if (text !== basis.config) showConfig(config, completed);
    basis.config = text;

    if (store.denial("infer")) withoutForm(denied("infer", "send requests"));
    else if (failure) withoutForm(problem(failure));
    else if (!offered) withoutForm(empty("No version is serving."));
    else if (completed) showForm(signatureOf(config));
    else if (store.denial("metadata")) withoutForm(denied("metadata", "read its inputs"));
    else if (!request) withoutForm(empty("Reading its inputs loads the model, if it has never been loaded.", html("button", { onclick: readInputs }, "Read its inputs")));
  }

  /**
   * @param {any} config
   * @param {boolean} completed
   */
  function showConfig(config, completed) {
    drawing = config?.ensemble_scheduling && graph(config);
    drawing?.update?.();
    show(graphSlot, drawing?.element);
    const title = completed ? "Configuration" : "Configuration, as declared before a first load";
    show(configSlot, config && html("details", { class: "card" }, html("summary", {}, title), html("pre", { tabindex: 0 }, stringify(config, ""))));
  }

  /** This is the one read that may wake a model, so only a click makes it. */
  async function readInputs() {
    withoutForm(empty("Reading…"));
    try {
      const { inputs = [] } = await (await call(modelPath(name, versions.value))).json();
      if (store.denial("config")) showForm({ inputs });
      else basis.fetch = ""; // the completed config says more
      await store.poll();
    } catch (error) {
      withoutForm(problem(messageOf(error)));
    }
  }

  /** @param {import("./types.js").Signature} signature */
  function showForm(signature) {
    const current = JSON.stringify([signature, versions.value]);
    if (request && current === basis.form) return;
    request?.close?.();
    [request, basis.form] = [form(name, versions.value, signature), current];
    show(formSlot, request.element);
  }

  /** @param {HTMLElement} explanation */
  function withoutForm(explanation) {
    request?.close?.();
    request = undefined;
    show(formSlot, explanation);
  }

  return { element: html("div", { class: "stack" }, graphSlot, trial, configSlot), update, close: () => request?.close?.() };
}
