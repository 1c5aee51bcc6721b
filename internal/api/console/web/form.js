// The form that sends a model one request, and shows the answer.

import { call, events, messageOf, modelPath } from "./api.js";
import { field, html, problem, show } from "./dom.js";
import { parse, stringify } from "./exact.js";
import { counted, duration } from "./format.js";
import { printValues, randomValues, toTensor } from "./tensors.js";

const MOST_VALUES = 1000;
const MOST_RESPONSES = 1000;
const MOST_CHARACTERS = 100_000;
const ONE_STEP_SEQUENCE = '{"sequence_id": 1, "sequence_start": true, "sequence_end": true}';

/**
 * @param {string} name
 * @param {string} facts
 */
function heading(name, facts) {
  return [html("strong", {}, name), html("span", { class: "quiet" }, ` ${facts}`)];
}

/** @param {import("./types.js").Input} input */
function inputFields(input) {
  const { name, datatype, optional } = input;
  const shape = html("input", { value: input.shape.map((size) => (size < 0 ? 1 : size)).join(", "), spellcheck: "false" });
  const initial = optional || datatype === "BYTES" ? "" : datatype === "BOOL" ? "false" : "0";
  const placeholder = optional ? "Left out while empty" : datatype === "BYTES" ? 'Text, or for several: "one", "two"' : "";
  const values = html("textarea", { rows: optional ? 1 : 2, spellcheck: "false", placeholder }, initial);
  const complaint = html("div");

  /**
   * @template T
   * @param {() => T} read
   */
  function checked(read) {
    try {
      show(complaint);
      return read();
    } catch (error) {
      show(complaint, problem(`Input ${name}: ${messageOf(error)}.`));
      values.focus();
      return undefined;
    }
  }
  const randomize = () => checked(() => (values.value = randomValues(datatype, shape.value)));
  const element = html(
    "fieldset",
    {},
    html("legend", {}, ...heading(name, `${datatype} [${input.shape.join(", ")}]${optional ? ", optional" : ""}`)),
    field("Shape", shape),
    field("Values", values),
    datatype !== "BYTES" && html("button", { type: "button", onclick: randomize }, "Random"),
    complaint,
  );
  return { element, isGiven: () => !optional || values.value !== "", read: () => checked(() => toTensor(input, shape.value, values.value)) };
}

/** @param {string} text */
function parseParameters(text) {
  try {
    const parameters = parse(text.trim() || "{}");
    if (Object.getPrototypeOf(parameters) === Object.prototype) return parameters;
  } catch {
    // The message below serves for both.
  }
  throw new Error('Write the parameters as a JSON object, such as {"priority": 1}.');
}

/**
 * @param {string} title
 * @param {string} text
 */
function source(title, text) {
  const shown = text.length > MOST_CHARACTERS ? `${text.slice(0, MOST_CHARACTERS)}…` : text;
  return html("details", {}, html("summary", {}, title), html("pre", { tabindex: 0 }, shown));
}

/**
 * @param {string} name
 * @param {string} version Empty for the latest.
 * @param {import("./types.js").Signature} signature
 * @returns {import("./types.js").View}
 */
export function form(name, version, { inputs, streams, sequences }) {
  const fields = inputs.map(inputFields);
  const parameters = html("input", { placeholder: "{}", spellcheck: "false", value: sequences && ONE_STEP_SEQUENCE });
  const send = html("button", { class: "primary" }, "Send");
  const status = html("p", { class: "quiet", role: "status" }, "The answer appears here. One value fills a whole tensor.");
  const answer = html("div", { class: "outputs" });
  // Over HTTP, only generate_stream can call a model that gives several responses.
  const path = `${modelPath(name, version)}/${streams ? "generate_stream" : "infer"}`;
  /** @type {AbortController|undefined} */
  let running;

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (running) return running.abort();
    const tensors = fields.filter((f) => f.isGiven()).map((f) => f.read());
    if (!tensors.every((tensor) => tensor !== undefined)) return;
    const { signal } = (running = new AbortController());
    show(send, "Cancel");
    show(status, "Waiting…");
    show(answer);
    try {
      const given = streams ? Object.fromEntries(tensors.map((tensor) => [tensor.name, tensor.data])) : { inputs: tensors };
      const body = stringify({ ...given, parameters: parseParameters(parameters.value) });
      answer.append(source(`Request: POST /${path}`, body));
      const began = performance.now();
      const summary = await (streams ? showEvents : showOutputs)(await call(path, { body, signal }));
      show(status, `${summary} in ${duration((performance.now() - began) / 1000)}, as the browser saw it.`);
    } catch (error) {
      show(status, signal.aborted ? "Cancelled." : "The request failed.");
      if (!signal.aborted) answer.prepend(problem(messageOf(error)));
    }
    running = undefined;
    show(send, "Send");
  }

  /** @param {Response} response */
  async function showOutputs(response) {
    const text = await response.text();
    const { model_version, outputs = [] } = parse(text);
    const draw = (/** @type {any} */ output) =>
      html(
        "figure",
        {},
        html("figcaption", {}, ...heading(output.name, `${output.datatype} [${output.shape.join(", ")}]`)),
        html("pre", { tabindex: 0 }, printValues(output, MOST_VALUES)),
      );
    answer.prepend(...outputs.map(draw));
    answer.append(source("Response", text));
    return `Version ${model_version} answered`;
  }

  /** @param {Response} response */
  async function showEvents(response) {
    const log = html("pre", { tabindex: 0 });
    answer.prepend(html("figure", {}, log));
    let count = 0;
    for await (const data of events(response)) {
      const { model_name, model_version, ...outputs } = parse(data);
      log.append(`${stringify(outputs)}\n`);
      if (++count > MOST_RESPONSES) log.firstChild?.remove();
      show(status, `${counted(count, "response")} so far…`);
    }
    return counted(count, "response");
  }

  const sendOnControlEnter = (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(event);
  const request = html("form", { onsubmit: submit, onkeydown: sendOnControlEnter }, ...fields.map((f) => f.element), field("Parameters", parameters), send);
  return { element: html("div", { class: "trial" }, request, html("div", {}, status, answer)), close: () => running?.abort() };
}
