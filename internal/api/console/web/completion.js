// Streams one reply from OpenAI's chat route.

import { call, events } from "./api.js";
import { counted, duration, number } from "./format.js";

/**
 * @param {object} request Its model, messages and sampling fields.
 * @param {(text: string) => void} onText Is given each new piece.
 * @param {AbortSignal} signal
 * @returns {Promise<string>} A line about the reply's length and speed.
 */
export async function complete(request, onText, signal) {
  const began = performance.now();
  const body = JSON.stringify({ ...request, stream: true, stream_options: { include_usage: true } });
  let [first, tokens, cut] = [NaN, 0, false];
  for await (const data of events(await call("v1/chat/completions", { body, signal }))) {
    if (data === "[DONE]") {
      const facts = [
        tokens > 0 && counted(tokens, "token"),
        first >= began && `first after ${duration((first - began) / 1000)}`,
        first >= began && tokens > 1 && `${number((1000 * (tokens - 1)) / Math.max(1, performance.now() - first))} a second`,
        cut && "cut off at the limit",
      ];
      return facts.filter(Boolean).join(" · ");
    }
    const { choices: [choice] = [], usage } = JSON.parse(data);
    if (choice?.delta?.content) {
      first ||= performance.now();
      onText(choice.delta.content);
    }
    cut ||= choice?.finish_reason === "length";
    tokens = usage?.completion_tokens ?? tokens;
  }
  throw new Error("The connection ended before the answer did.");
}
