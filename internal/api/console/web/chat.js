// A conversation with a language model. Its replies are shown as plain text.

import { call, messageOf } from "./api.js";
import { complete } from "./completion.js";
import { denied } from "./denied.js";
import { empty, field, html, patch, problem, show } from "./dom.js";
import { link } from "./format.js";
import { store } from "./store.js";

/** @typedef {{messages: {role: string, content: string}[], log: HTMLElement}} Conversation */

/** @type {Map<string, Conversation>} By model. They outlast the view, but not the page. */
const conversations = new Map();

/** @param {string} model */
function conversationWith(model) {
  const conversation = conversations.get(model) ?? { messages: [], log: html("div", { class: "log", role: "log", "aria-label": "Conversation" }) };
  conversations.set(model, conversation);
  return conversation;
}

/**
 * Keeps the end of the log in view across a change, unless the reader has scrolled away from it.
 * @param {HTMLElement} log
 * @param {() => void} change
 */
function following(log, change) {
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

/**
 * @param {string} [wanted] The model to start with.
 * @returns {import("./types.js").View}
 */
export function chatPage(wanted) {
  const model = html("select", { onchange: () => (location.hash = link("chat", model.value)) });
  const system = html("input", { placeholder: "The model's own" });
  const temperature = html("input", { type: "number", min: 0, max: 2, step: "any", placeholder: "Default" });
  const maxTokens = html("input", { type: "number", min: 1, value: 512, placeholder: "All that fit" });
  const message = html("textarea", { rows: 2, "aria-label": "Message", placeholder: "Write a message. Shift+Enter starts a line.", onkeydown: sendOnEnter });
  const send = html("button", { class: "primary" }, "Send");
  const reset = html("button", { type: "button", onclick: startOver }, "New chat");
  const settings = [field("Model", model), field("System prompt", system), field("Temperature", temperature), field("Max tokens", maxTokens), reset];
  const transcript = html("div", { class: "transcript" });
  const form = html(
    "form",
    { class: "card chat", onsubmit: submit },
    html("div", { class: "settings" }, ...settings),
    transcript,
    html("div", { class: "composer" }, message, send),
  );
  const notice = html("div");
  /** @type {AbortController|undefined} */
  let running;
  /** @type {string[]|undefined} From OpenAI's list, for a key that may not read the index. */
  let listed;
  let listError = "";

  /** @param {KeyboardEvent} event */
  function sendOnEnter(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!running) form.requestSubmit();
  }

  function startOver() {
    running?.abort();
    conversations.delete(model.value);
    update();
    message.focus();
  }

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (running) return running.abort();
    if (!message.value.trim()) return;
    const { messages, log } = conversationWith(model.value);
    const asked = { role: "user", content: message.value };
    const request = {
      model: model.value,
      messages: [...(system.value ? [{ role: "system", content: system.value }] : []), ...messages, asked],
      temperature: temperature.value ? Number(temperature.value) : undefined,
      max_tokens: maxTokens.value ? Number(maxTokens.value) : undefined,
    };
    const text = new Text();
    const reply = html("div", { class: "turn assistant", "aria-busy": "true" }, html("p", {}, text));
    log.append(html("div", { class: "turn user" }, html("p", {}, asked.content)), reply);
    log.scrollTop = log.scrollHeight;
    message.value = "";
    const { signal } = (running = new AbortController());
    show(send, "Stop");

    let ending;
    try {
      ending = html("small", {}, await complete(request, (piece) => following(log, () => text.appendData(piece)), signal));
    } catch (error) {
      ending = signal.aborted ? html("small", {}, "Stopped") : problem(messageOf(error));
      // A message that got no answer is left out of the conversation, and comes back to be sent again.
      if (!text.data) message.value ||= asked.content;
    }
    if (text.data) messages.push(asked, { role: "assistant", content: text.data });
    following(log, () => reply.append(ending));
    reply.ariaBusy = "false";
    running = undefined;
    show(send, "Send");
  }

  /** @returns {string[]} */
  function names() {
    if (!store.denial("index")) return [...store.models.values()].filter((m) => m.writes).map((m) => m.name);
    if (store.denial("languageModels")) return wanted ? [wanted] : [];
    if (!listed) {
      listed = [];
      call("v1/models")
        .then((response) => response.json())
        .then(({ data }) => (listed = data.map((/** @type {{id: string}} */ entry) => entry.id)))
        .catch((error) => (listError = messageOf(error)))
        .finally(update);
    }
    return listed;
  }

  function update() {
    const all = names();
    // A model that has gone keeps its conversation, and the server says why it does not answer.
    wanted ??= all.sort()[0];
    const choices = [...new Set(wanted ? [wanted, ...all] : [])].sort();
    patch(model, ...choices.map((name) => html("option", { value: name, selected: name === wanted }, name)));
    const obstacle = obstacleTo(choices.length);
    patch(notice, obstacle);
    form.hidden = Boolean(obstacle);
    const { log } = conversationWith(model.value);
    if (log.parentNode !== transcript) show(transcript, log);
  }

  /** @param {number} choices */
  function obstacleTo(choices) {
    if (store.denial("infer")) return denied("infer", "chat");
    if (choices > 0) return undefined;
    if (store.denial("languageModels")) return denied("languageModels", "list the language models");
    if (listError) return problem(listError);
    return empty(html("strong", {}, "No language model is being served."), "Load one, or fetch one with neso pull.");
  }

  return { element: html("div", {}, html("h1", { class: "unseen" }, "Chat"), notice, form), update, close: () => running?.abort() };
}
