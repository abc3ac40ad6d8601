// Servers on loopback that close when the test ends.

import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createSecureServer } from "node:https";
import { text as readText } from "node:stream/consumers";
import { createProviderRuntime } from "loop-sdk";
import { onTestFinished } from "vitest";
import { ANTHROPIC, CHAT, eventsFor, RESPONSES, sse } from "./streams";

export * from "./streams";

/** Any HTTP server; with `tls` (`{ key, cert }`), HTTPS. */
export async function serve(listener, tls) {
  const server = tls ? createSecureServer(tls, listener) : createServer(listener);
  const sockets = [];
  server.on("connection", (socket) => sockets.push(socket));
  await once(server.listen(0, "127.0.0.1"), "listening");
  function close() {
    for (const socket of sockets) socket.destroy();
    return new Promise((closed) => server.close(() => closed()));
  }
  onTestFinished(close);
  return { server, sockets, close, origin: `${tls ? "https" : "http"}://127.0.0.1:${server.address().port}` };
}

/**
 * A model server that speaks whichever protocol the path asks for. `replies` is a list, or one function for all
 * requests. A reply is any of:
 *
 * - a string, or a reply as streams.ts describes it;
 * - `{ events }`, to stream exactly these;
 * - `{ status?, headers?, body }`, where a body that is not a string or bytes is sent as JSON;
 * - `(request, response) => reply`, which may be async, and may write the response itself and give nothing.
 *
 * `requests` gains `{ api, path, headers, text, body }` for each request. `env` points the command at the server.
 */
export async function modelServer(replies, { tls } = {}) {
  const requests = [];
  const served = await serve(async (incoming, response) => {
    const { url: path, headers } = incoming;
    const api = path.includes("/messages") ? ANTHROPIC : path.includes("/responses") ? RESPONSES : CHAT;
    const text = await readText(incoming).catch(() => undefined);
    if (text === undefined) return;
    const request = { api, path, headers, text, body: JSON.parse(text) };
    const next = Array.isArray(replies) ? replies[requests.length] : replies;
    requests.push(request);
    const missing = { status: 400, body: { error: { message: "The mock server has run out of replies." } } };
    const reply = typeof next === "function" ? await next(request, response) : (next ?? missing);
    if (reply !== undefined) send(response, api, typeof reply === "string" ? { text: reply } : reply);
  }, tls);
  const baseUrl = `${served.origin}/v1`;
  return { ...served, baseUrl, requests, env: { LOOP_AI_BASE_URL: baseUrl, LOOP_MODEL: "mock-model" } };
}

function send(response, api, reply) {
  const { status = 200, headers, body = sse(reply.events ?? eventsFor(api, reply)) } = reply;
  const raw = typeof body === "string" || Buffer.isBuffer(body);
  const type = raw && status === 200 ? "text/event-stream" : "application/json";
  response.writeHead(status, { "content-type": type, ...headers }).end(raw ? body : JSON.stringify(body));
}

/** `{ model, modelRuntime }` for a custom provider at `baseUrl`, to spread into a session's options. */
export function providerAt(baseUrl, api = CHAT, { model, env, ...config } = {}) {
  const models = [{ id: "mock-model", ...model }];
  const modelRuntime = createProviderRuntime({ id: "mock", kind: "custom", baseUrl, api, models, ...config }, { env });
  return { modelRuntime, model: modelRuntime.getDefaultModel() };
}

/** `modelServer`, with `options` that lead a session to it over `api`. */
export async function mockProvider(api, replies, config) {
  const server = await modelServer(replies);
  return { ...server, options: providerAt(server.baseUrl, api, config) };
}
