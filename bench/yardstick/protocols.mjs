// A reply as the events of each protocol. A reply is `{ deltas }`, or `{ calls: [{ id, name, json }] }`.

import { DELTA } from "./jobs.mjs";

/** Arguments arrive this many bytes at a time. */
const FRAGMENT = 16;

const data = (body) => `data: ${JSON.stringify(body)}\n\n`;
const named = (type, body) => `event: ${type}\n${data({ type, ...body })}`;
const repeat = (count, event) => Array(count).fill(event);
const fragments = (json) =>
  Array.from({ length: Math.ceil(json.length / FRAGMENT) }, (_, at) => json.slice(at * FRAGMENT, (at + 1) * FRAGMENT));

function chat({ deltas = 0, calls = [] }) {
  const event = (body) => data({ id: "c1", object: "chat.completion.chunk", created: 1, model: "m", ...body });
  const delta = (delta, finish_reason = null) => event({ choices: [{ index: 0, delta, finish_reason }] });
  return [
    delta({ role: "assistant" }),
    repeat(deltas, delta({ content: DELTA })),
    calls.map(({ id, name, json }, index) => [
      delta({ tool_calls: [{ index, id, type: "function", function: { name, arguments: "" } }] }),
      ...fragments(json).map((part) => delta({ tool_calls: [{ index, function: { arguments: part } }] })),
    ]),
    delta({}, deltas ? "stop" : "tool_calls"),
    event({ choices: [], usage: { prompt_tokens: 100, completion_tokens: 10, total_tokens: 110 } }),
    "data: [DONE]\n\n",
  ].flat(2);
}

function responses({ deltas = 0, calls = [] }) {
  const output = [];
  function item(start, rest, streamed) {
    const place = { output_index: output.push({ ...start, ...rest, status: "completed" }) - 1, item_id: start.id };
    const edge = (name, item) => named(`response.output_item.${name}`, { output_index: place.output_index, item });
    return [edge("added", start), ...streamed(place), edge("done", output.at(-1))];
  }
  const part = (text) => ({ type: "output_text", text, annotations: [] });
  const text = () =>
    item(
      { type: "message", id: "msg_1", role: "assistant", content: [] },
      { content: [part(DELTA.repeat(deltas))] },
      (place) => [
        named("response.content_part.added", { ...place, content_index: 0, part: part("") }),
        ...repeat(deltas, named("response.output_text.delta", { ...place, content_index: 0, delta: DELTA })),
      ],
    );
  const call = ({ id, name, json }) =>
    item({ type: "function_call", id: `fc_${id}`, call_id: id, name, arguments: "" }, { arguments: json }, (place) =>
      fragments(json).map((delta) => named("response.function_call_arguments.delta", { ...place, delta })),
    );
  const response = { id: "resp_1", object: "response", created_at: 1, model: "m", output };
  const details = { input_tokens_details: { cached_tokens: 0 }, output_tokens_details: { reasoning_tokens: 0 } };
  const usage = { input_tokens: 100, output_tokens: 10, total_tokens: 110, ...details };
  return [
    named("response.created", { response: { ...response, status: "in_progress" } }),
    deltas ? text() : calls.flatMap(call),
    named("response.completed", { response: { ...response, status: "completed", usage } }),
  ].flat();
}

function messages({ deltas = 0, calls = [] }) {
  const delta = (index, delta) => named("content_block_delta", { index, delta });
  const block = (index, content_block, events) => [
    named("content_block_start", { index, content_block }),
    ...events,
    named("content_block_stop", { index }),
  ];
  const call = ({ id, name, json }, index) => {
    const parts = fragments(json).map((partial_json) => delta(index, { type: "input_json_delta", partial_json }));
    return block(index, { type: "tool_use", id, name, input: {} }, parts);
  };
  const usage = { input_tokens: 100, output_tokens: 10 };
  return [
    named("message_start", {
      message: { id: "msg_1", type: "message", role: "assistant", model: "m", content: [], usage },
    }),
    deltas
      ? block(0, { type: "text", text: "" }, repeat(deltas, delta(0, { type: "text_delta", text: DELTA })))
      : calls.flatMap(call),
    named("message_delta", { delta: { stop_reason: deltas ? "end_turn" : "tool_use", stop_sequence: null }, usage }),
    named("message_stop"),
  ].flat();
}

/** The encoder for a request's path. */
export const protocolOf = (path) =>
  path.includes("/responses") ? responses : path.includes("/messages") ? messages : chat;
