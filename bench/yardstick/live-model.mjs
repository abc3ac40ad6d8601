// A scripted model with a hosted one's timing: TLS with HTTP/1.1 and HTTP/2, a wait before the first byte, one event
// to a write, and padding that makes each event's envelope differ. `node live-model.mjs KEY CERTIFICATE` prints its
// base URL. A GET of /times gives when each session's deltas were sent, and the bytes received, since the last.

import { readFileSync } from "node:fs";
import { createSecureServer } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import * as streams from "../../__test__/support/strict/streams.mjs";
import { callsDone, fileName, fileProof, jobOf, LIVE, liveWords, now } from "./jobs.mjs";

const PATHS = {
  "/responses": streams.RESPONSES,
  "/messages": streams.ANTHROPIC,
  ":streamGenerateContent": streams.GEMINI,
  "/converse-stream": streams.BEDROCK,
  "/chat/completions": streams.CHAT,
};
/** What OpenAI repeats in each chunk of Chat Completions. */
const CHAT_ENVELOPE = { id: "chatcmpl-1", object: "chat.completion.chunk", created: 1, model: "m", usage: null };

const about = (ms) => sleep(ms * (0.5 + Math.random()));
const padding = () => "x".repeat(1 + Math.random() * 10);

function encode(api, event) {
  if (api === streams.BEDROCK) return streams.eventStream([event]);
  if (typeof event === "string") return streams.sse([event]);
  return streams.sse([{ ...(api === streams.CHAT && CHAT_ENVELOPE), ...event, obfuscation: padding() }]);
}

let [received, times] = [0, []];

async function reply(api, body, response) {
  const { size: session, at } = jobOf(body);
  // Gemini's calls need no ids, so its results are counted.
  const done =
    api === streams.GEMINI ? body.toString("latin1").split('"functionResponse"').length - 1 : callsDone(body, at);
  if (done && !body.includes(fileProof(done - 1))) throw new Error(`no proof of call ${done - 1}`);
  const isLast = done === LIVE.turns * LIVE.reads;
  const call = (_, n) => ({ id: `call_${done + n}_`, name: "read", arguments: { path: fileName(done + n) } });
  const text = liveWords(isLast ? LIVE.lastWords : LIVE.words);
  const toolCalls = Array.from({ length: isLast ? 0 : LIVE.reads }, call);
  const usage = { input: body.length >> 2, output: 50 };
  const events = streams.eventsFor(api, { text, toolCalls, usage }, { split: (json) => json.match(/.{1,6}/g) });

  await about(LIVE.firstByteMs);
  const type = api === streams.BEDROCK ? "application/vnd.amazon.eventstream" : "text/event-stream";
  response.writeHead(200, { "content-type": type });
  times[session] ??= [];
  let wordsLeft = text.length;
  for (const event of events) {
    const bytes = encode(api, event);
    if (bytes.includes("word") && wordsLeft-- > 0) times[session].push(now());
    response.write(bytes);
    await about(LIVE.eventMs);
  }
  response.end();
}

const [key, cert] = process.argv.slice(2).map((path) => readFileSync(path));
const http2 = { maxSessionMemory: 1000, settings: { maxConcurrentStreams: 100 } };
// Without `noDelay` the server's kernel holds some events back, and their wait would count as the client's.
const options = { key, cert, noDelay: true, allowHTTP1: true, ...http2 };
const server = createSecureServer(options, async (request, response) => {
  if (request.url.endsWith("/times")) {
    response.end(JSON.stringify({ times, received }));
    [received, times] = [0, []];
    return;
  }
  try {
    const body = Buffer.concat(await request.toArray());
    received += body.length;
    await reply(Object.entries(PATHS).find(([path]) => request.url.includes(path))[1], body, response);
  } catch (error) {
    if (!response.headersSent) response.writeHead(400);
    response.end(JSON.stringify({ error: { message: error.message } }));
  }
});
server.keepAliveTimeout = 60_000;
server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }, () =>
  console.log(`https://127.0.0.1:${server.address().port}/v1`),
);
process.stdin.on("end", () => process.exit()).resume();
