// Builds elements. Strings become text nodes, and the page's policy forbids any other way in.

/** @typedef {Node|string|false|null|undefined} Child */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, any>} attributes A function is a listener, as in `onclick`; false leaves one out.
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  show(element, ...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, any>} [attributes]
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Record<string, any>} [attributes]
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces an element's children.
 * @param {Element} element
 * @param {Child[]} children
 */
export function show(element, ...children) {
  element.replaceChildren(.../** @type {(Node|string)[]} */ (children.filter(Boolean)));
}

/**
 * Is `show` for what each poll draws again. If nothing differs, the focus and a selection survive.
 * @param {Element} element
 * @param {Child[]} children
 */
export function patch(element, ...children) {
  const next = children.flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));
  const now = element.childNodes;
  if (next.length !== now.length || next.some((node, i) => !node.isEqualNode(now[i]))) show(element, ...next);
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function card(title, ...children) {
  return html("section", { class: "card", "aria-label": title }, html("h2", {}, title), ...children);
}

/**
 * Says why there is nothing to show.
 * @param {Child[]} children
 */
export function empty(...children) {
  return html("p", { class: "empty" }, ...children);
}

/**
 * A server's message, with its lines kept: a config's error points at a column.
 * @param {string} message
 */
export function problem(message) {
  return html("pre", { class: "problem", role: "alert" }, message);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
  control.setAttribute("aria-label", label);
  return html("label", { class: "field" }, html("span", {}, label), control);
}

/**
 * Opens a modal form. The browser traps the focus, closes it on Escape and gives the focus back.
 * @param {string} title
 * @param {string} verb The label of the button that accepts.
 * @param {Child[]} children
 * @returns {Promise<boolean>} Whether it was accepted.
 */
export function ask(title, verb, ...children) {
  const cancel = html("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const buttons = html("div", { class: "buttons" }, cancel, html("button", { class: "primary", value: "yes" }, verb));
  const dialog = html("dialog", { "aria-label": title }, html("form", { method: "dialog" }, html("h2", {}, title), ...children, buttons));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}
