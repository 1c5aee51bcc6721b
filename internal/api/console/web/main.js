// Picks the view that the address names, and keeps the bar above it true.
// An address only ever chooses what is shown: a link from elsewhere can set nothing off.

import { chatPage } from "./chat.js";
import { changeAccess, locked } from "./denied.js";
import { patch, show } from "./dom.js";
import { modelPage } from "./model.js";
import { overview } from "./overview.js";
import { store } from "./store.js";

const find = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const main = find("main");

/** @type {import("./types.js").View|undefined} */
let view;

function route() {
  const [, section, encoded] = location.hash.split("/");
  try {
    return { section, name: encoded ? decodeURIComponent(encoded) : undefined };
  } catch {
    return { section, name: encoded };
  }
}

function open() {
  const { section, name } = route();
  const inChat = section === "chat";
  document.title = [name, inChat && "Chat", "Neso"].filter(Boolean).join(" · ");
  find("#to-chat").ariaCurrent = inChat ? "page" : null;
  find("#to-models").ariaCurrent = inChat ? null : "page";
  if (inChat) return chatPage(name);
  return name === undefined ? overview() : modelPage(name);
}

function closeView() {
  view?.close?.();
  view = undefined;
}

function updateBar() {
  const { state, offline, answeredAt } = store;
  const mode = state?.catalog && (state.catalog.mode === "none" ? "no model control" : `${state.catalog.mode} mode`);
  patch(find("#server"), [state?.server && `${state.server.name} ${state.server.version}`, mode].filter(Boolean).join(" · "));
  const [label, style] = offline ? ["Offline", "failed"] : state?.draining ? ["Shutting down", "unloading"] : ["Live", "ready"];
  patch(find("#connection"), label);
  find("#connection").className = `state ${style}`;
  find("#banner").hidden = !offline;
  patch(find("#banner"), offline && `${offline} ${answeredAt ? `This page is as of ${answeredAt.toLocaleTimeString()}. ` : ""}Trying again.`);
  main.classList.toggle("stale", offline !== "");
}

function update() {
  updateBar();
  if (!store.state) return;
  if (store.state.denied.index?.needsKey) {
    closeView();
    return patch(main, locked());
  }
  if (!view) show(main, (view = open()).element);
  view.update?.();
}

addEventListener("hashchange", () => {
  closeView();
  update();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
document.addEventListener("visibilitychange", () => document.hidden || store.poll());
find("#credentials").addEventListener("click", changeAccess);
store.addEventListener("change", update);
store.poll();
