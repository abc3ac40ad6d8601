// The limits of docs/reference/limits.md under "MCP".

import { execFileSync } from "node:child_process";
import { statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { McpManager } from "loop-sdk";
import { expect, test, vi } from "vitest";
import { cappedCase, MIB, PATIENT, range, refusal, testEdges, testWaits } from "../support/capped";
import { calling, httpMock, managed, PIXEL } from "../support/mcp";
import { failureOf, scratch } from "../support/scratch";
import { serve } from "../support/server";

vi.setConfig(PATIENT);

const serving = async (options) => ({ url: (await httpMock(options)).url });
const json = (response, body) =>
  response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(body));
/** An `intercept` that answers requests for `wanted` with what `make` gives, or never. */
const answering =
  (wanted, make = () => new Promise(() => {})) =>
  (_, response, { id, method, params }) =>
    method === wanted && Promise.resolve(make(params)).then((result) => json(response, { jsonrpc: "2.0", id, result }));

const callTool = ({ answer, url }) =>
  answer("mcp_s_do", {}, { mcpServers: { s: { url } }, rules: { allow: ["mcp_*"] } });
async function connect({ McpManager, url, redirectUrl }) {
  const auth = redirectUrl && { redirectUrl, authorize: () => new Promise(() => {}) };
  const manager = new McpManager({ s: { url, auth } });
  const [{ error = "Connected" }] = await manager.ready();
  await manager.close();
  return error;
}

testEdges([
  [
    "a server's tools",
    [2000, 2001],
    connect,
    "Connected",
    /over 2000 tools/,
    (size) => serving({ tools: range(size).map((at) => `t${at}`) }),
  ],
  ...[
    ["resources", "listResources"],
    ["prompts", "listPrompts"],
  ].map(([kind, method]) => [
    `a server's ${kind}`,
    [2000, 2001],
    async ({ McpManager, url, method }) => {
      const manager = new McpManager({ s: { url } });
      return manager[method]("s")
        .then(({ length }) => length)
        .finally(() => manager.close());
    },
    2000,
    refusal(expect.any(String), `over 2000 ${kind}`),
    async (size) => ({
      method,
      ...(await serving({ [kind]: Object.fromEntries(range(size).map((at) => [`a://${at}`, ""])) })),
    }),
  ]),
  [
    "redirects",
    [5, 6],
    connect,
    "Connected",
    /redirect/,
    (size) =>
      serving({
        intercept({ url }, response) {
          const made = Number(url.split("?")[1] ?? 0);
          return made < size && response.writeHead(307, { location: `/mcp?${made + 1}` }).end();
        },
      }),
  ],
  [
    "a server's instructions",
    [4096, 4097, 1e6],
    async ({ testSession, count, url }) => {
      const session = await testSession({ mcpServers: { s: { url } }, replies: ["Hi"] });
      await session.prompt("Go");
      return [count(session.systemPrompt, "~"), session.systemPrompt.includes("bytes left out")];
    },
    [4096, false],
    [4096, true],
    (size) => serving({ instructions: "~".repeat(size) }),
  ],
  [
    "the instructions of all servers, in KiB",
    [15, 17, 64],
    async ({ testSession, keyed, count, url, size }) => {
      const session = await testSession({ mcpServers: keyed(size, (at) => [`s${at}`, { url }]), replies: ["Hi"] });
      await session.prompt("Go");
      return Math.round(count(session.systemPrompt, "~") / 1024);
    },
    15,
    16,
    () => serving({ instructions: "~".repeat(1024) }),
  ],
  [
    "the fields of a form",
    [64, 65, 5000],
    ({ answer, url, keyed, size }) => {
      const requestedSchema = { type: "object", properties: keyed(size, (at) => [at, { type: "string" }]) };
      const ask = { method: "elicitation/create", params: { message: "Fill it in.", requestedSchema } };
      const prepare = (session) =>
        session.registerUserInputHandler(({ sessionId, requestId, questions }) => {
          const answers = questions.map(({ id }) => ({ questionId: id, type: "text", text: "a" }));
          session.respondToUserInput({ sessionId, requestId, answers });
        });
      return answer("mcp_s_do", { ask }, { mcpServers: { s: { url } }, rules: { allow: ["mcp_*"] }, prepare });
    },
    /"action":"accept"/,
    /"action":"cancel"/,
    () => serving(),
  ],
  [
    "the message of a form",
    [2000, 2001, 1e6],
    async ({ answer, count, url, size }) => {
      const params = { message: "~".repeat(size), requestedSchema: { type: "object", properties: {} } };
      let shown;
      const prepare = (session) =>
        session.registerUserInputHandler(({ questions }) => {
          shown = JSON.stringify(questions);
          void session.abort();
        });
      const options = { mcpServers: { s: { url } }, rules: { allow: ["mcp_*"] }, prepare };
      await answer("mcp_s_do", { ask: { method: "elicitation/create", params } }, options).catch(() => {});
      return [count(shown, "~"), shown.includes("left out")];
    },
    [2000, false],
    [2000, true],
    () => serving(),
  ],
  [
    "requests for input",
    [16, 17, 1e9],
    callTool,
    "Done",
    /input more than 16 times/,
    (size) => {
      const next = ({ requestState = "0" }) =>
        requestState < size
          ? { resultType: "input_required", requestState: `${Number(requestState) + 1}` }
          : { resultType: "complete", content: [{ type: "text", text: "Done" }] };
      return serving({ modern: true, intercept: answering("tools/call", next) });
    },
  ],
]);

test("every answer of the user reaches a server that never stops asking", async () => {
  const requestedSchema = { type: "object", properties: { a: { type: "string" } } };
  const inputRequests = { only: { method: "elicitation/create", params: { message: "More?", requestedSchema } } };
  const intercept = answering("tools/call", () => ({ resultType: "input_required", inputRequests }));
  const { url, received } = await httpMock({ modern: true, intercept });
  const work = async ({ answer, url }) => {
    let asked = 0;
    const prepare = (session) =>
      session.registerUserInputHandler(({ sessionId, requestId, questions }) => {
        asked++;
        const answers = [{ questionId: questions[0].id, type: "text", text: "a" }];
        session.respondToUserInput({ sessionId, requestId, answers });
      });
    await answer("mcp_s_do", {}, { mcpServers: { s: { url } }, rules: { allow: ["mcp_*"] }, prepare });
    return asked;
  };
  expect(await cappedCase(work, { url })).toBe(16);
  expect(received("tools/call").filter(({ params }) => params.inputResponses)).toHaveLength(16);
});

/** A library that puts the monotonic clock ahead by a minute for each byte in the file `MINUTES`. */
const SKIPPING_CLOCK = `
  #include <sys/stat.h>
  #include <sys/syscall.h>
  #include <time.h>
  #include <unistd.h>
  int clock_gettime(clockid_t clock, struct timespec *time) {
    struct stat file;
    int failed = syscall(SYS_clock_gettime, clock, time);
    if (!failed && clock == CLOCK_MONOTONIC && !stat(MINUTES, &file)) time->tv_sec += 60 * file.st_size;
    return failed;
  }`;

test.runIf(process.platform === "linux")("a call that keeps reporting progress ends after an hour", async () => {
  const cwd = scratch({ "clock.c": SKIPPING_CLOCK, minutes: "" });
  const minutes = join(cwd, "minutes");
  execFileSync("cc", ["-shared", "-fPIC", `-DMINUTES="${minutes}"`, "-o", "clock.so", "clock.c"], { cwd });
  // Each report moves the clock on by a minute, and each minute brings one report.
  function intercept(_, response, { method, params }) {
    if (method !== "tools/call") return false;
    response.writeHead(200, { "content-type": "text/event-stream" });
    let progress = -1;
    const timer = setInterval(() => {
      if (statSync(minutes).size === progress) return;
      const report = { progressToken: params._meta.progressToken, progress: ++progress };
      response.write(
        `data: ${JSON.stringify({ jsonrpc: "2.0", method: "notifications/progress", params: report })}\n\n`,
      );
    }, 10);
    return response.on("close", () => clearInterval(timer));
  }
  const work = ({ answer, url, minutes }) => {
    const prepare = (session) =>
      session.subscribe(({ type }) => type === "mcp_progress" && require("node:fs").appendFileSync(minutes, "."));
    return answer("mcp_s_do", {}, { mcpServers: { s: { url } }, rules: { allow: ["mcp_*"] }, prepare });
  };
  const [given, env] = [{ minutes, ...(await serving({ intercept })) }, { LD_PRELOAD: join(cwd, "clock.so") }];
  expect(await cappedCase(work, given, { env })).toContain("no answer in 3600000 ms");
  expect(statSync(minutes).size).toBeGreaterThanOrEqual(60);
});

test("an HTTP server gets 256 requests at once, and the others wait", async () => {
  let [open, peak] = [0, 0];
  async function read() {
    peak = Math.max(peak, ++open);
    await vi.waitUntil(() => peak >= 256, 20_000);
    // This is time for one too many to arrive.
    await sleep(200);
    open--;
    return { contents: [] };
  }
  const work = async ({ McpManager, many, url }) => {
    const manager = new McpManager({ s: { url } });
    const all = await Promise.all(many(300, () => manager.readResource("s", "a://0")));
    await manager.close();
    return all.length;
  };
  expect(await cappedCase(work, await serving({ resources: {}, intercept: answering("resources/read", read) }))).toBe(
    300,
  );
  expect(peak).toBe(256);
});

test("the tools that searches list and load", async () => {
  const work = async ({ testSession, many, url }) => {
    const byName = (search) => `select:${many(100, (at) => `mcp_s_find_${100 * search + at + 100}`)}`;
    const queries = ["find", ...many(8, byName)];
    const replies = queries.map((query) => ({ toolCalls: [{ name: "tool_search", arguments: { query } }] }));
    const session = await testSession({ mcpServers: { s: { url } }, tools: [], replies: [...replies, "Done"] });
    await session.prompt("Go");
    const offers = session.modelRuntime.requests.map(({ tools }) => tools);
    return [Math.floor(offers[0][0].description.length / 1024), offers.map(({ length }) => length - 1)];
  };
  const given = await serving({ tools: range(2000).map((at) => `find_${at}`) });
  expect(await cappedCase(work, given)).toEqual([5, [0, 5, 20, 36, 52, 64, 64, 64, 64, 64]]);
});

/** A server that wants a sign-in, and is its own authorization server. It never answers at the path `silentAt`. */
async function wantingSignIn(silentAt) {
  const redirectUrl = "http://127.0.0.1/callback";
  const { origin } = await serve(({ url }, response) => {
    if (url === silentAt) return;
    if (url === "/mcp") return response.writeHead(401, { "www-authenticate": "Bearer" }).end();
    if (url === "/register") return json(response, { client_id: "client", redirect_uris: [redirectUrl] });
    if (url.includes("protected-resource"))
      return json(response, { resource: `${origin}/mcp`, authorization_servers: [origin] });
    const endpoints = { authorization_endpoint: `${origin}/authorize`, token_endpoint: `${origin}/token` };
    json(response, { issuer: origin, registration_endpoint: `${origin}/register`, ...endpoints });
  });
  return { url: `${origin}/mcp`, redirectUrl };
}
const slowPage = ({ cursor = "" } = {}) => sleep(7000, { tools: [], nextCursor: `${cursor}.` });

testWaits([
  ["the handshake", 60, connect, /did not answer in 60 s/, () => serving({ intercept: answering("initialize") })],
  ["a page", 30, connect, /30/, () => serving({ intercept: answering("tools/list") })],
  ["a listing", 60, connect, /did not answer in 60 s/, () => serving({ intercept: answering("tools/list", slowPage) })],
  ["a call", 120, callTool, /120/, () => serving({ intercept: answering("tools/call") })],
  ["an OAuth request", 30, connect, /timed out/, () => wantingSignIn("/register")],
  ["a sign-in", 600, connect, /600 s/, wantingSignIn],
]);

test("servers in a manager", async () => {
  const servers = (count) => Object.fromEntries(range(count).map((at) => [at, { command: "loop-no-such-program" }]));
  expect(await managed(servers(256)).ready()).toHaveLength(256);
  expect(await failureOf(() => new McpManager(servers(257)))).toMatchObject(refusal("INVALID_ARGUMENT", "over 256"));
});

test("pages of tools", async () => {
  const pages = Object.fromEntries(range(2100).map((at) => [at || "first", [[], String(at + 1)]]));
  const [{ error }] = await managed({ s: { url: (await httpMock({ pages, json: true })).url } }).ready();
  expect(error).toBe("It lists over 2000 tools or pages.");
}, 60_000);

test("images in a result, and a description", async () => {
  const tools = [{ name: "do", description: "d".repeat((16 << 10) + 1), inputSchema: {} }];
  const content = Array(17).fill({ type: "image", mimeType: "image/png", data: PIXEL });
  const { session, texts } = await calling(
    { url: (await httpMock({ tools })).url, toolSearch: false },
    { result: { content } },
  );
  expect(session.state.messages[2].content.filter(({ type }) => type === "image")).toHaveLength(16);
  expect(texts).toEqual(["[Left out: an image past 16]"]);
  expect(session.modelRuntime.requests[0].tools[0].description).toHaveLength(16 << 10);
});

test("the size of a message, which is not that of its stream", async () => {
  const event = (message) => `data: ${JSON.stringify({ jsonrpc: "2.0", ...message })}\r\n\r\n`;
  const padding = `: ${"x".repeat(MIB)}\r\n\r\n`.repeat(17);
  const intercept = (_, response, { id, method }) =>
    method === "tools/call" &&
    response
      .writeHead(200, { "content-type": "text/event-stream" })
      .end(padding + event({ id, result: { content: [{ type: "text", text: "Whole" }] } }));
  expect((await calling({ url: (await httpMock({ intercept })).url }, {})).texts).toEqual(["Whole"]);
});
