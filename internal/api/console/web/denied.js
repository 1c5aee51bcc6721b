// What the page shows in place of something that the viewer may not see or do.

import { edit, hasKey } from "./credentials.js";
import { empty, html } from "./dom.js";
import { capitalized } from "./format.js";
import { store } from "./store.js";

export async function changeAccess() {
  if (await edit()) await store.poll();
}

/**
 * @param {import("./types.js").Ability} ability
 * @param {string} what As in "You may not ...".
 */
export function denied(ability, what) {
  return empty(html("strong", {}, `You may not ${what}.`), `${capitalized(store.denial(ability))}.`);
}

/** Stands for every view while the server wants a key that the page lacks. */
export function locked() {
  return html(
    "section",
    { class: "card locked" },
    html("h1", {}, hasKey() ? "The server refused this API key" : "This server needs an API key"),
    html("p", { class: "quiet" }, "A key with the right read shows the models and their traffic. With infer you can call them, and with control load and unload them."),
    html("button", { class: "primary", onclick: changeAccess }, "Enter a key"),
  );
}
