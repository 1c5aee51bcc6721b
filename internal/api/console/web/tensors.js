// Between what a user types and the protocol's tensors. No value passes through a JavaScript number.

import { Numeral, parse, stringify } from "./exact.js";

/** @typedef {import("./types.js").Input} Input */

// Enough for a few large images. More would stall the page.
const MOST_ELEMENTS = 4_000_000;

/**
 * @param {{data_type?: string}} tensor From a config.
 */
export function datatypeOf({ data_type = "" }) {
  return data_type.replace("TYPE_", "").replace("STRING", "BYTES");
}

/**
 * @param {any} config
 * @returns {import("./types.js").Signature}
 */
export function signatureOf(config) {
  const batch = Number(config.max_batch_size) > 0 ? [-1] : [];
  return {
    inputs: (config.input ?? []).map((/** @type {any} */ input) => ({
      name: input.name,
      datatype: datatypeOf(input),
      shape: [...(input.is_shape_tensor ? [] : batch), ...(input.dims ?? []).map(Number)],
      optional: input.optional,
    })),
    streams: config.model_transaction_policy?.decoupled,
    sequences: Boolean(config.sequence_batching),
  };
}

/**
 * Reads a list whose outer brackets are optional, and flattens it.
 * @param {string} text
 * @returns {any[]|undefined}
 */
function parseList(text) {
  try {
    return parse(`[${text}]`).flat(Infinity);
  } catch {
    return undefined;
  }
}

/**
 * @param {string} text
 * @returns {number[]}
 */
function parseShape(text) {
  const sizes = parseList(text);
  if (!sizes?.every((size) => size instanceof Numeral && /^\d+$/.test(size.text))) throw new Error("write the shape as whole numbers, such as 1, 4");
  const shape = sizes.map(Number);
  if (elementsIn(shape) > MOST_ELEMENTS) throw new Error(`the form takes at most ${MOST_ELEMENTS.toLocaleString("en")} elements; use a client`);
  return shape;
}

/** @param {number[]} shape */
function elementsIn(shape) {
  return shape.reduce((count, size) => count * size, 1);
}

/**
 * One value fills the tensor. The server judges whether values suit the data type.
 * @param {Input} input
 * @param {string} shapeText
 * @param {string} dataText
 */
export function toTensor({ name, datatype }, shapeText, dataText) {
  const shape = parseShape(shapeText);
  const count = elementsIn(shape);
  let data = parseList(dataText);
  // Text needs no quotes. One element is always taken as typed, as it may itself be JSON.
  if (datatype === "BYTES" && (count === 1 || !data?.length || data.some((value) => typeof value !== "string"))) data = [dataText];
  if (!data) throw new Error(`write the values with commas between them, such as ${datatype === "BOOL" ? "true, false" : "1, 2, 3"}`);
  if (data.length === 1) data = Array(count).fill(data[0]);
  if (data.length !== count) throw new Error(`the shape [${shape.join(", ")}] takes ${count} values or one to fill it, and there are ${data.length}`);
  return { name, datatype, shape, data };
}

/**
 * Values for a shape, as text. Whole numbers stay small, as they are often indices.
 * @param {string} datatype
 * @param {string} shapeText
 */
export function randomValues(datatype, shapeText) {
  const draw = () => {
    if (datatype === "BOOL") return Math.random() < 0.5;
    return datatype.includes("INT") ? Math.floor(Math.random() * 10) : Math.random().toFixed(3);
  };
  return Array.from({ length: elementsIn(parseShape(shapeText)) }, draw).join(", ");
}

/**
 * An output's first elements, with a line for each row. A lone string is shown as it is.
 * @param {{shape: Numeral[], data: any[]}} output
 * @param {number} most
 */
export function printValues({ shape, data }, most) {
  if (data.length === 1 && typeof data[0] === "string") return data[0];
  const values = data.slice(0, most).map((value) => stringify(value));
  const width = Math.max(1, Number(shape.at(-1) ?? 1));
  const lines = [];
  for (let i = 0; i < values.length; i += width) lines.push(values.slice(i, i + width).join(", "));
  return lines.join("\n") + (data.length > most ? `\n… and ${(data.length - most).toLocaleString("en")} more` : "");
}
