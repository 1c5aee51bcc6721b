// Places an ensemble's tensors and steps in columns, from inputs to outputs. It draws nothing.

/**
 * A "bend" is a place that is kept free for an edge that passes a column.
 * @typedef {{kind: "input"|"step"|"output"|"bend", name: string, detail?: any, column: number, row: number, from: Vertex[]}} Vertex
 * @typedef {{tensor: string, path: Vertex[]}} Edge
 */

/**
 * Rows count from the middle, so they may be negative or halves.
 * @param {any} config
 * @returns {{columns: Vertex[][], edges: Edge[]}}
 */
export function layOut(config) {
  /** @type {(kind: Vertex["kind"], name: string, detail?: any) => Vertex} */
  const vertex = (kind, name, detail) => ({ kind, name, detail, column: 0, row: 0, from: [] });
  /** @type {Vertex[][]} */
  const [inputs, outputs, steps] = [
    (config.input ?? []).map((/** @type {any} */ tensor) => vertex("input", tensor.name, tensor)),
    (config.output ?? []).map((/** @type {any} */ tensor) => vertex("output", tensor.name, tensor)),
    (config.ensemble_scheduling.step ?? []).map((/** @type {any} */ step) => vertex("step", step.model_name, step)),
  ];
  const sources = new Map(inputs.map((input) => [input.name, input]));
  for (const step of steps) for (const tensor of Object.values(step.detail.output_map ?? {})) sources.set(tensor, step);
  /** @type {Edge[]} */
  const edges = [...steps, ...outputs].flatMap((target) => {
    const tensors = target.kind === "step" ? new Set(Object.values(target.detail.input_map ?? {})) : [target.name];
    return [...tensors].flatMap((tensor) => {
      const source = sources.get(tensor);
      return source ? [{ tensor, path: [source, target] }] : [];
    });
  });

  // A step stands right of all that feed it. The bound is for a config that has a cycle, and has not been checked yet.
  for (const step of steps) step.column = 1;
  for (let pass = 0; pass < steps.length; pass++) {
    for (const { path: [source, target] } of edges) target.column = Math.min(steps.length, Math.max(target.column, source.column + 1));
  }
  const last = Math.max(0, ...steps.map((step) => step.column)) + 1;
  for (const output of outputs) output.column = last;

  /** @type {Vertex[][]} */
  const columns = Array.from({ length: last + 1 }, () => []);
  for (const placed of [...inputs, ...steps, ...outputs]) columns[placed.column].push(placed);
  for (const { path } of edges) {
    for (let column = path[0].column + 1; column < path[path.length - 1].column; column++) {
      const bend = { ...vertex("bend", ""), column };
      columns[column].push(bend);
      path.splice(-1, 0, bend);
    }
    path.slice(1).forEach((next, i) => next.from.push(path[i]));
  }

  // Ordering each column by the rows that feed it spares most crossings.
  const pull = (/** @type {Vertex} */ { from }) => from.reduce((sum, source) => sum + source.row, 0) / (from.length || 1);
  for (const column of columns) {
    column.sort((a, b) => pull(a) - pull(b)).forEach((placed, i) => (placed.row = i - (column.length - 1) / 2));
  }
  return { columns, edges };
}
