// What starts, and with what.

import { chmodSync, existsSync } from "node:fs";
import { join } from "node:path";
import { McpManager } from "loop-sdk";
import { expect, test } from "vitest";
import { FULL, httpMock, managed, mock } from "../support/mcp";
import { call, failureOf, results, scratch, scripted } from "../support/scratch";

const fileOf = (content) => join(scratch({ ".mcp.json": content }), ".mcp.json");
const variable = (inside) => `\${${inside}}`;

async function processOf(options) {
  const session = await scripted([call("mcp_s_do", { process: true }), "Done."], { ...options, ...FULL });
  await session.prompt("Go.");
  return JSON.parse(results(session)[0].text);
}

test("a server gets a few variables and its own, and no key", async () => {
  const env = { PATH: "/bin", HOME: scratch(), LOOP_AI_API_KEY: "k", OPENAI_API_KEY: "k", DATABASE_URL: "d" };
  const own = { TOKEN: variable("OPENAI_API_KEY") };
  const seen = await processOf({ env, mcpServers: { s: mock({}, { env: own }).config } });
  expect(seen.env).toMatchObject({ PATH: "/bin", HOME: env.HOME, ...own });
  expect(Object.values(seen.env).filter((value) => value === "k" || value === "d")).toEqual([]);
  expect(seen.cwd).toBe(process.cwd());
});

test("a file's variables are filled in, and its paths start at its folder", async () => {
  const { command, args } = mock().config;
  const env = { A: `${variable("TOKEN")} ${variable("env:TOKEN")}`, B: variable("UNSET:-b"), C: "$TOKEN; $(id)" };
  const mcpServers = {
    s: { command: variable("NODE"), args, env, waitMs: 30_000, autoApprove: ["do"] },
    off: { command: variable("UNSET"), disabled: true },
  };
  const file = fileOf(JSON.stringify({ theme: "dark", mcpServers }));
  const mcpManager = managed(file, { env: { NODE: command, TOKEN: variable("NODE") } });
  const seen = await processOf({ mcpManager });
  expect(seen.env).toMatchObject({ A: `${variable("NODE")} ${variable("NODE")}`, B: "b", C: "$TOKEN; $(id)" });
  expect(join(seen.cwd, ".mcp.json")).toBe(file);
  expect(mcpManager.list()).toHaveLength(1);
});

test.each([
  ["a byte-order mark and CRLF", (json) => `\ufeff${json.replaceAll("\n", "\r\n")}\r\n\r\n`],
  ["UTF-16", (json) => Buffer.from(`\ufeff${json}`, "utf16le")],
  ["a type in capitals", (json) => json.replace("streamable-http", "HTTP")],
  ["servers for mcpServers", (json) => json.replace("mcpServers", "servers")],
])("a file may have %s", async (_, saved) => {
  const mcpServers = { café: { type: "streamable-http", url: (await httpMock()).url } };
  const manager = managed(fileOf(saved(JSON.stringify({ mcpServers }, null, 2))));
  expect(await manager.ready()).toEqual([{ name: "café", status: "connected", tools: ["mcp_caf__do"] }]);
});

test.each(["", " \n", "// None yet.", '{"mcpServers":{}}'])("the file %j has no servers", (content) => {
  expect(managed(fileOf(content)).list()).toEqual([]);
});

test.each([
  ['{\n"mcpServers": {,}}', /line 2 column 16/],
  ["// Ours\n/* é */ {]", /line 2 column 11/],
  ["# Ours\n{}", /line 1 column 1/],
  ['{"mcpservers": {}}', /missing field `mcpServers`/],
  ['{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', /two servers are named "a"/],
  [`{"mcpServers": {"a": {"command": "${variable("LOOP_UNSET")}"}}}`, /mcpServers\.a: .*LOOP_UNSET is not set/],
])("the file %j is refused", async (content, message) => {
  const file = fileOf(content);
  const error = await failureOf(() => new McpManager(file));
  expect(error).toMatchObject({ code: "INVALID_SETTINGS", message: expect.stringMatching(message) });
  expect(error.message).toContain(file);
});

test.each([
  [{}, /either a command or a url/],
  [{ command: "x", url: "http://127.0.0.1" }, /either a command or a url/],
  [{ command: "x", arg: [] }, /unknown field `arg`/],
  [{ command: "x", args: "y" }, /bad\.args/],
  [{ command: "x", headers: { a: "b" } }, /headers doesn't go with a command/],
  [{ command: "x", env: { "A=B": "c" } }, /no variable's name/],
  [{ url: "file:///x" }, /http:\/\/ or https:\/\//],
  [{ url: "http://127.0.0.1", headers: { a: "b\r\nc: d" } }, /headers: "a" has a control character/],
  ["x", /expected a server/],
])("the server %j is refused, and no other starts", async (bad, message) => {
  const server = mock();
  const mcpServers = { a: server.config, bad };
  for (const open of [() => new McpManager(mcpServers), () => scripted([], { mcpServers })]) {
    expect(await failureOf(open)).toMatchObject({ code: "INVALID_ARGUMENT", message: expect.stringMatching(message) });
  }
  expect(server.entries()).toEqual([]);
});

test("a missing file, and wrong options, are refused", async () => {
  expect((await failureOf(() => new McpManager(join(scratch(), "no.json")))).message).toContain("no such file");
  expect((await failureOf(scripted([], { mcpManager: {} }))).message).toContain("instance of McpManager");
  expect((await failureOf(scripted([], { mcpManager: managed({}), mcpServers: {} }))).message).toContain("excludes");
});

test("nothing in a repository starts a server, or stands in for one", async () => {
  const server = mock();
  const files = { ".mcp.json": JSON.stringify({ mcpServers: { s: server.config } }) };
  const session = await scripted(["Done."], { files, ...FULL });
  await session.prompt("Go.");
  expect([session.state.mcpServers, server.entries()]).toEqual([undefined, []]);

  const cwd = scratch({ server: "#!/bin/sh\n: > ran" });
  chmodSync(join(cwd, "server"), 0o755);
  const [{ error }] = await managed({ s: { command: "server", cwd } }, { env: { PATH: ".:" } }).ready();
  expect([error, existsSync(join(cwd, "ran"))]).toEqual([expect.stringContaining("not on PATH"), false]);
});
