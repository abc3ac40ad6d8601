// A session on a mock provider, with one tool whose runs are recorded.

import { opened } from "./scratch";
import { mockProvider } from "./server";

/** A whole PNG of one pixel. */
export const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
export const image = (data = PNG, mimeType = "image/png") => ({ type: "image", data, mimeType });

/** A reply that calls `echo`, which gives back `args.result`, or "done". */
export const echo = (args = {}, id = undefined) => ({ toolCalls: [{ name: "echo", arguments: args, id }] });

export function echoTool(ran = []) {
  function execute(args) {
    ran.push(args);
    return args.result ?? "done";
  }
  return { name: "echo", description: "Echoes.", parameters: { type: "object" }, execute };
}

/** `provider` goes to `mockProvider`, and the rest to the session. Nothing is retried unless `retry` says so. */
export async function wired(api, replies, { provider, ...options } = {}) {
  const server = await mockProvider(api, replies, provider);
  const ran = [];
  const defaults = { tools: [echoTool(ran)], systemPrompt: "Be brief.", retry: { maxRetries: 0 } };
  return { ...server, ran, session: await opened({ ...server.options, ...defaults, ...options }) };
}

export const repliesOf = (session) => session.state.messages.filter(({ role }) => role === "assistant");

/** A request's conversation, without the system prompt. */
export const historyOf = ({ body }) => body.input ?? body.messages.filter(({ role }) => role !== "system");
