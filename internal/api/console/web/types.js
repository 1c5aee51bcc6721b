// The shapes that the modules share. The first group mirrors state.go. No page loads this file.

/**
 * @typedef {"metadata"|"index"|"statistics"|"config"|"infer"|"languageModels"|"control"} Ability
 * @typedef {{needsKey?: boolean, message: string}} Denial
 * @typedef {"failed"|"loading"|"ready"|"asleep"|"unloading"|"unloaded"} Phase
 * @typedef {{version?: string, state: Phase, reason?: string}} Version
 * @typedef {{name: string, backend?: string, writes?: boolean, stored?: string[], versions: Version[]}} Listed
 * @typedef {{successes: number, failures: number, latency: number, buckets: number[], batches: number, rows: number}} Counts
 * @typedef {Counts & {model: string, version: string, series: number}} Traffic
 * @typedef {{model: string, mapped: number, private: number, parked: number}} Memory
 * @typedef {{started: number, uptime: number, bounds: number[], traffic: Traffic[], budget: number,
 *   memory: Memory[], snapshots?: {hits: number, misses: number}}} Activity
 * @typedef {{denied: Partial<Record<Ability, Denial>>, draining?: boolean, server?: {name: string, version: string},
 *   catalog?: {mode: string, models: Listed[]}, activity?: Activity}} State
 */

/**
 * A model as the views show it. `state` stands for all its versions, `serving` lists those on
 * offer, and `error` is set if any failed, even while another serves.
 * @typedef {Listed & {state: Phase, serving: string[], error?: string, memory?: number}} Model
 */

/**
 * A part of the page. `update` follows each poll, and `close` stops what it has under way.
 * @typedef {{element: HTMLElement, update?: () => void, close?: () => void}} View
 */

/**
 * An input as a request gives it: the shape begins with the batch size, and -1 is any size.
 * @typedef {{name: string, datatype: string, shape: number[], optional?: boolean}} Input
 * @typedef {{inputs: Input[], streams?: boolean, sequences?: boolean}} Signature
 */

export {};
