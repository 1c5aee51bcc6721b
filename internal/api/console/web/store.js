// What the page knows of the server, and the polling that keeps it true.

import { call, messageOf } from "./api.js";
import { History } from "./history.js";

/** @typedef {import("./types.js").Model} Model */

/** A model is in the first of these that one of its versions is in. */
const PRECEDENCE = /** @type {const} */ (["ready", "loading", "asleep", "failed", "unloading", "unloaded"]);
const LEAST_PAUSE_MS = 1000;
const PAUSE_PER_MODEL_MS = 3;
const TIMEOUT_MS = 10_000;
// Unlike a poll, the index reads the repositories.
const SCAN_EVERY_MS = 60_000;

class Store extends EventTarget {
  /** @type {import("./types.js").State|undefined} The last answer. */
  state;
  /** @type {Date|undefined} */
  answeredAt;
  /** Why the last poll failed, and the last scan. */
  offline = "";
  scanError = "";
  /** @type {Map<string, Model>} */
  models = new Map();
  history = new History();
  /** @type {Set<string>|undefined} Models that only the repository index has. Unset until it has been asked. */
  unasked;

  #polls = 0;
  #timer = 0;
  #scannedAt = -Infinity;

  /** Polls now, and goes on doing so while the page is in view. */
  async poll() {
    const turn = ++this.#polls;
    clearTimeout(this.#timer);
    try {
      const state = await (await call("ui/api/state", { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();
      if (turn !== this.#polls) return;
      this.#accept(state);
    } catch (error) {
      if (turn !== this.#polls) return;
      this.offline = error instanceof DOMException ? "The server does not answer." : messageOf(error);
    }
    if (!document.hidden) this.#timer = setTimeout(() => this.poll(), Math.max(LEAST_PAUSE_MS, PAUSE_PER_MODEL_MS * this.models.size));
    this.#publish();
  }

  /** Looks for models that have been added to a repository. */
  async scan() {
    this.#scannedAt = Infinity;
    try {
      /** @type {{name: string, state?: string}[]} */
      const index = await (await call("v2/repository/index", { body: "" })).json();
      this.unasked = new Set(index.filter((row) => !row.state).map((row) => row.name));
      this.scanError = "";
    } catch (error) {
      this.unasked ??= new Set();
      this.scanError = messageOf(error);
    }
    this.#scannedAt = performance.now();
    await this.poll(); // on demand, the scan has listed the new models as asleep
  }

  /**
   * Why the page may not do something, or "" if it may.
   * @param {import("./types.js").Ability} ability
   */
  denial(ability) {
    return this.state?.denied[ability]?.message ?? "";
  }

  /** @param {import("./types.js").State} state */
  #accept(state) {
    const reconnected = this.offline !== "";
    [this.state, this.answeredAt, this.offline] = [state, new Date(), ""];
    if (state.activity) this.history.record(state.activity, performance.now() / 1000);
    else this.history = new History();
    if (state.catalog && (reconnected || performance.now() - this.#scannedAt > SCAN_EVERY_MS)) this.scan();
  }

  #publish() {
    const { catalog, activity } = this.state ?? {};
    /** @type {Map<string, import("./types.js").Listed>} */
    const listed = new Map();
    for (const name of (catalog && this.unasked) ?? []) listed.set(name, { name, versions: [] });
    // With namespaces, a name may come twice.
    for (const model of catalog?.models ?? []) {
      listed.set(model.name, { ...model, versions: [...(listed.get(model.name)?.versions ?? []), ...model.versions] });
    }
    const memory = new Map(activity?.memory.map((held) => [held.model, held.mapped + held.private + held.parked]));
    this.models = new Map([...listed].map(([name, model]) => [name, summarize(model, memory.get(name))]));
    this.dispatchEvent(new Event("change"));
  }
}

/**
 * @param {import("./types.js").Listed} model
 * @param {number} [memory]
 * @returns {Model}
 */
function summarize(model, memory) {
  const { versions } = model;
  return {
    ...model,
    memory,
    state: PRECEDENCE.find((state) => versions.some((v) => v.state === state)) ?? "unloaded",
    serving: versions.filter((v) => v.state === "ready" || v.state === "asleep").map((v) => v.version ?? ""),
    error: versions.findLast((v) => v.state === "failed")?.reason,
  };
}

export const store = new Store();
