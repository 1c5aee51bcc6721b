// The first page: the whole server's traffic and memory, and its models.

import { html } from "./dom.js";
import { memory } from "./memory.js";
import { table } from "./table.js";
import { traffic } from "./traffic.js";

/** @returns {import("./types.js").View} */
export function overview() {
  const parts = [traffic(), memory(), table()];
  return {
    element: html("div", { class: "stack" }, html("h1", { class: "unseen" }, "Models"), ...parts.map((part) => part.element)),
    update: () => parts.forEach((part) => part.update?.()),
  };
}
