// Calls to the server.

import { headers } from "./credentials.js";

// From this file's address, so that a proxy's prefix is kept.
const ROOT = new URL("..", import.meta.url);

/**
 * Sends a GET, or a POST if there is a body. It throws the server's own words.
 * @param {string} path Without its leading slash.
 * @param {{body?: string, signal?: AbortSignal}} [options]
 */
export async function call(path, { body, signal } = {}) {
  let response;
  try {
    const method = body === undefined ? "GET" : "POST";
    response = await fetch(new URL(path, ROOT), { method, body, signal, headers: headers(), redirect: "error" });
  } catch (error) {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  }
  if (response.ok) return response;
  const text = await response.text();
  throw new Error(refusal(text.replace(/^data: /, "")) ?? `The server answered with status ${response.status}.`);
}

/**
 * The message of an error in either protocol's shape, if the text is one.
 * @param {string} text
 * @returns {string|undefined}
 */
export function refusal(text) {
  try {
    const { error, ...rest } = JSON.parse(text);
    return Object.keys(rest).length ? undefined : (error.message ?? error);
  } catch {
    return undefined;
  }
}

/**
 * Yields the data of each server-sent event, and throws that of an error.
 * @param {Response} response
 */
export async function* events(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ; ) {
    const { value, done } = await reader.read().catch(() => {
      throw new Error("The connection ended before the answer did.");
    });
    if (done) return;
    const lines = (pending + value).split("\n");
    pending = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      const data = line.slice("data: ".length);
      const message = refusal(data);
      if (message) throw new Error(message);
      yield data;
    }
  }
}

/**
 * @param {string} name
 * @param {string} [version] Empty for the latest.
 */
export function modelPath(name, version) {
  return `v2/models/${encodeURIComponent(name)}${version ? `/versions/${version}` : ""}`;
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
