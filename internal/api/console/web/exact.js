// JSON whose numbers stay as they are spelt. JSON.parse would round a 64-bit integer,
// and refuses the NaN and Infinity that the protocol allows.

export class Numeral {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }
}

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?|NaN|-?Infinity|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/g;

/**
 * Every string and number is first made a string whose initial says which it was.
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  const tagged = text.replace(TOKEN, (token, colon) => {
    if (colon) return token;
    return token[0] === '"' ? `"s${token.slice(1)}` : `"n${token}"`;
  });
  return JSON.parse(tagged, (_, value) => {
    if (typeof value !== "string") return value;
    return value[0] === "n" ? new Numeral(value.slice(1)) : value.slice(1);
  });
}

/**
 * @param {any} value
 * @param {string} [indent] If given, objects take several lines. A list of plain values keeps to one.
 * @returns {string}
 */
export function stringify(value, indent) {
  if (isPlain(value)) return value instanceof Numeral ? value.text : JSON.stringify(value);
  const list = Array.isArray(value);
  const inner = indent === undefined || Object.values(value).every((item) => list && isPlain(item)) ? undefined : `${indent}  `;
  const items = list
    ? value.map((item) => stringify(item, inner))
    : Object.entries(value).map(([key, item]) => `${JSON.stringify(key)}: ${stringify(item, inner)}`);
  const body = inner === undefined ? items.join(", ") : `\n${inner}${items.join(`,\n${inner}`)}\n${indent}`;
  return list ? `[${body}]` : `{${body}}`;
}

/** @param {any} value */
function isPlain(value) {
  return value === null || typeof value !== "object" || value instanceof Numeral;
}
