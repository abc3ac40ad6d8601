// The events in which each protocol streams a reply:
// `{ text?, thinking?, toolCalls?: [{ name, arguments, id? }], usage?, cutOff? }`.
// `text` may be an array of deltas, and `arguments` a string that is sent as it is.

export const CHAT = "openai-completions";
export const RESPONSES = "openai-responses";
export const ANTHROPIC = "anthropic-messages";
export const APIS = [CHAT, RESPONSES, ANTHROPIC];

const USAGE = { input: 100, output: 10, cacheRead: 0, cacheWrite: 0 };
let serial = 0;

const halves = (text) => [text.slice(0, text.length >> 1), text.slice(text.length >> 1)];

/** One Chat Completions chunk. */
export const chunk = (delta, finish_reason = null) => ({ choices: [{ index: 0, delta, finish_reason }] });

/** Events as the body of a response. A string is sent as it is. */
export function sse(events) {
  const name = (event) => (event.type ? `event: ${event.type}\n` : "");
  return events
    .map((event) => `${name(event)}data: ${typeof event === "string" ? event : JSON.stringify(event)}\n\n`)
    .join("");
}

export function eventsFor(api, { text = [], thinking, toolCalls = [], usage, cutOff }) {
  const calls = toolCalls.map(({ name, arguments: args = {}, id = `call_${++serial}` }) => {
    return { id, name, json: typeof args === "string" ? args : JSON.stringify(args) };
  });
  const reply = { deltas: [text].flat(), thinking, calls, usage: { ...USAGE, ...usage }, cutOff };
  return { [CHAT]: chat, [RESPONSES]: responses, [ANTHROPIC]: anthropic }[api](reply);
}

function openaiUsage({ input, output, cacheRead, cacheWrite }, inputName, outputName) {
  const prompt = input + cacheRead + cacheWrite;
  return {
    [inputName]: prompt,
    [`${inputName}_details`]: { cached_tokens: cacheRead, cache_write_tokens: cacheWrite },
    [outputName]: output,
    total_tokens: prompt + output,
  };
}

function chat({ deltas, thinking, calls, usage, cutOff }) {
  return [
    chunk({ role: "assistant" }),
    ...(thinking ? halves(thinking).map((reasoning_content) => chunk({ reasoning_content })) : []),
    ...deltas.map((content) => chunk({ content })),
    ...calls.flatMap(({ id, name, json }, index) => [
      chunk({ tool_calls: [{ index, id, type: "function", function: { name, arguments: "" } }] }),
      ...halves(json).map((part) => chunk({ tool_calls: [{ index, function: { arguments: part } }] })),
    ]),
    chunk({}, cutOff ? "length" : calls.length ? "tool_calls" : "stop"),
    { choices: [], usage: openaiUsage(usage, "prompt_tokens", "completion_tokens") },
    "[DONE]",
  ];
}

function responses({ deltas, thinking, calls, usage, cutOff }) {
  const events = [{ type: "response.created", response: { status: "in_progress" } }];
  const output = [];
  function item(start, rest, kind, parts) {
    const output_index = output.push({ ...start, ...rest }) - 1;
    events.push({ type: "response.output_item.added", output_index, item: start });
    for (const delta of parts) events.push({ type: `response.${kind}.delta`, output_index, item_id: start.id, delta });
    events.push({ type: "response.output_item.done", output_index, item: output.at(-1) });
  }
  if (thinking) {
    const rest = { summary: [{ type: "summary_text", text: thinking }], encrypted_content: `sealed:${thinking}` };
    item({ type: "reasoning", id: `rs_${++serial}`, summary: [] }, rest, "reasoning_summary_text", halves(thinking));
  }
  if (deltas.length) {
    const phase = calls.length ? "commentary" : "final_answer";
    const start = { type: "message", id: `msg_${++serial}`, role: "assistant", phase, content: [] };
    item(start, { content: [{ type: "output_text", text: deltas.join(""), annotations: [] }] }, "output_text", deltas);
  }
  for (const { id, name, json } of calls) {
    const start = { type: "function_call", id: `fc_${++serial}`, call_id: id, name, arguments: "" };
    item(start, { arguments: json }, "function_call_arguments", halves(json));
  }
  const status = cutOff ? "incomplete" : "completed";
  const response = { status, output, error: null, usage: openaiUsage(usage, "input_tokens", "output_tokens") };
  return [...events, { type: `response.${status}`, response }];
}

function anthropic({ deltas, thinking, calls, usage, cutOff }) {
  const blocks = [];
  if (thinking) {
    const parts = halves(thinking).map((thinking) => ({ type: "thinking_delta", thinking }));
    blocks.push([
      { type: "thinking", thinking: "" },
      [...parts, { type: "signature_delta", signature: `sealed:${thinking}` }],
    ]);
  }
  if (deltas.length) blocks.push([{ type: "text", text: "" }, deltas.map((text) => ({ type: "text_delta", text }))]);
  for (const { id, name, json } of calls) {
    const parts = halves(json).map((partial_json) => ({ type: "input_json_delta", partial_json }));
    blocks.push([{ type: "tool_use", id, name, input: {} }, parts]);
  }
  const cache = { cache_read_input_tokens: usage.cacheRead, cache_creation_input_tokens: usage.cacheWrite };
  const stop_reason = cutOff ? "max_tokens" : calls.length ? "tool_use" : "end_turn";
  return [
    { type: "message_start", message: { usage: { input_tokens: usage.input, output_tokens: 1, ...cache } } },
    ...blocks.flatMap(([content_block, parts], index) => [
      { type: "content_block_start", index, content_block },
      ...parts.map((delta) => ({ type: "content_block_delta", index, delta })),
      { type: "content_block_stop", index },
    ]),
    { type: "message_delta", delta: { stop_reason }, usage: { output_tokens: usage.output } },
    { type: "message_stop" },
  ];
}
