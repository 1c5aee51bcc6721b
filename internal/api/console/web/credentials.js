// The API key and restricted APIs' headers. They last as long as the tab. They are no
// cookie, so the browser never adds them to a request that another page makes.

import { ask, field, html } from "./dom.js";

// Servers behind one proxy share an origin, and so its storage. None may be sent another's key.
const ITEM = `neso.credentials.1 ${new URL("..", import.meta.url).pathname}`;

/** @type {{key: string, lines: string}} */
let held = { key: "", lines: "" };
try {
  held = JSON.parse(sessionStorage.getItem(ITEM) ?? "null") ?? held;
} catch {
  // Storage is off, so they last as long as the page.
}

/** Throws if a line is no header, or a character cannot be sent in one. */
export function headers({ key, lines } = held) {
  const all = new Headers(key ? { Authorization: `Bearer ${key}` } : {});
  for (const line of lines.split("\n").filter((line) => line.trim())) {
    const [, name = "", value = ""] = /^([^:]*):(.*)$/.exec(line) ?? [];
    all.set(name.trim(), value.trim());
  }
  return all;
}

export function hasKey() {
  return held.key !== "";
}

/** @returns {Promise<boolean>} Whether they were saved. */
export async function edit() {
  const key = html("input", { type: "password", autocomplete: "off", oninput: validate });
  const lines = html("textarea", { rows: 2, placeholder: "admin-key: VALUE", spellcheck: "false", oninput: validate }, held.lines);
  key.value = held.key;

  function validate() {
    key.setCustomValidity(sendable({ key: key.value.trim(), lines: "" }) ? "" : "A key has only letters, digits and -._~+/=");
    lines.setCustomValidity(sendable({ key: "", lines: lines.value }) ? "" : "Write each header as NAME: VALUE, in ASCII");
  }

  const note = html("p", { class: "quiet" }, "These are sent only to this server, and kept until you close the tab. Save them empty to forget them.");
  if (!(await ask("Access", "Save", field("API key", key), field("Headers of restricted APIs, one a line", lines), note))) return false;
  held = { key: key.value.trim(), lines: lines.value };
  try {
    sessionStorage.setItem(ITEM, JSON.stringify(held));
  } catch {
    // As above.
  }
  return true;
}

/** @param {typeof held} candidate */
function sendable(candidate) {
  try {
    return Boolean(headers(candidate));
  } catch {
    return false;
  }
}
