// Turns the server's cumulative counters into what happened between polls.

/** @typedef {import("./types.js").Counts} Counts */
/** @typedef {{end: number, seconds: number, run: number, all: Counts, byModel: Map<string, Counts>}} Interval Those of one `run` have no gap between them. */

export const KEPT_SECONDS = 300;
// Beyond this the page was hidden or cut off, and an average would hide what happened.
const LONGEST_INTERVAL = 30;
// A poll that follows a click may come so soon that its rates would be noise.
const SHORTEST_INTERVAL = 0.5;
const RECENT_SECONDS = 5;

/** @returns {Counts} */
function zero() {
  return { successes: 0, failures: 0, latency: 0, buckets: [], batches: 0, rows: 0 };
}

/**
 * @param {Counts} sum
 * @param {Counts} more
 */
function add(sum, more, sign = 1) {
  for (const key of /** @type {const} */ (["successes", "failures", "latency", "batches", "rows"])) sum[key] += sign * more[key];
  more.buckets.forEach((count, i) => (sum.buckets[i] = (sum.buckets[i] ?? 0) + sign * count));
  return sum;
}

/**
 * Counters that fell belong to a version that was loaded again, so all of them are new.
 * @param {Counts} now
 * @param {Counts} [before]
 */
function since(now, before = zero()) {
  const change = add(add(zero(), now), before, -1);
  return Math.min(change.successes, change.failures, change.batches, ...change.buckets) < 0 ? now : change;
}

/** @param {import("./types.js").Traffic} traffic */
function keyOf({ model, version, series }) {
  return `${model}/${version}/${series}`;
}

/** @param {Counts[]} several */
export function total(several) {
  return several.reduce((sum, counts) => add(sum, counts), zero());
}

export class History {
  /** @type {Interval[]} Oldest first. Times are the page's, in seconds. */
  intervals = [];
  /** @type {number[]} */
  bounds = [];
  /** @type {{started: number, uptime: number, counts: Map<string, Counts>}|undefined} */
  #last;
  #run = 0;

  /**
   * @param {import("./types.js").Activity} activity
   * @param {number} now
   */
  record({ started, uptime, bounds, traffic }, now) {
    const last = this.#last;
    if (last?.started === started && uptime - last.uptime < SHORTEST_INTERVAL) return;
    this.#last = { started, uptime, counts: new Map(traffic.map((t) => [keyOf(t), t])) };
    this.bounds = bounds;
    this.intervals = this.intervals.filter((interval) => interval.end > now - KEPT_SECONDS);
    if (last?.started !== started || uptime - last.uptime > LONGEST_INTERVAL) {
      this.#run++;
      return;
    }

    /** @type {Interval} */
    const interval = { end: now, seconds: uptime - last.uptime, run: this.#run, all: zero(), byModel: new Map() };
    for (const t of traffic) {
      const change = since(t, last.counts.get(keyOf(t)));
      if (change.successes + change.failures === 0) continue;
      add(interval.all, change);
      interval.byModel.set(t.model, add(interval.byModel.get(t.model) ?? zero(), change));
    }
    this.intervals.push(interval);
  }

  /**
   * The figures of some intervals together. Those that need a request are NaN without one.
   * @param {Interval[]} intervals
   * @param {string} [model] All of them, if left out.
   */
  figures(intervals, model) {
    const sum = zero();
    let seconds = 0;
    for (const interval of intervals) {
      const counts = model === undefined ? interval.all : interval.byModel.get(model);
      if (counts) add(sum, counts);
      seconds += interval.seconds;
    }
    return {
      successes: sum.successes / seconds,
      failures: sum.failures / seconds,
      latency: sum.latency / sum.successes,
      p99: this.#quantile(sum, 0.99),
      batchSize: sum.rows / sum.batches,
    };
  }

  /** The last few seconds, which are steadier to read than the last one. What came before a gap is not recent. */
  recent() {
    const latest = this.intervals.at(-1)?.end ?? 0;
    return this.intervals.filter((interval) => interval.run === this.#run && interval.end > latest - RECENT_SECONDS);
  }

  /**
   * Interpolates within a bucket, as Prometheus does.
   * @param {Counts} counts
   * @param {number} share
   */
  #quantile({ successes, buckets }, share) {
    if (successes === 0) return NaN;
    let rank = share * successes;
    for (const [i, count] of buckets.entries()) {
      const floor = this.bounds[i - 1] ?? 0;
      if (rank <= count) return floor + ((this.bounds[i] - floor) * rank) / count;
      rank -= count;
    }
    return this.bounds.at(-1) ?? NaN;
  }
}
