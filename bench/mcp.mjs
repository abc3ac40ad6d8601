// Times MCP calls over stdio: `node bench/mcp.mjs`, after a release build.
//
// Loop's figure is a whole call inside a session: check, events, the call and its result in the history. Beside it is
// the official client's bare `callTool`, against the same server.

import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { McpManager } from "loop-sdk";
import { testSession } from "loop-sdk/testing";
import { medianMs } from "./median.mjs";

const SERVER = fileURLToPath(new URL("../__test__/support/mcp-server.mjs", import.meta.url));
const server = (options = {}) => ({ command: process.execPath, args: [SERVER, JSON.stringify(options)] });

/** The median time of five runs of the work that `prepare` gives, in milliseconds for each of `count`. */
async function median(count, prepare) {
  return Number(((await medianMs(5, prepare)) / count).toPrecision(2));
}

async function connected(config) {
  const client = new Client({ name: "bench", version: "1" });
  await client.connect(new StdioClientTransport({ ...config, maxBufferSize: 16 << 20 }));
  await client.listTools();
  return client;
}

const [mcpManager, client, rows] = [new McpManager({ s: server() }), await connected(server()), {}];
await mcpManager.ready();
for (const [size, count] of [
  [100, 500],
  [50_000, 4],
  [1_000_000, 4],
  [10_000_000, 2],
]) {
  const loop = await median(count, async () => {
    const replies = [{ toolCalls: Array(count).fill({ name: "mcp_s_do", arguments: { size } }) }, "Done."];
    const session = await testSession({ replies, mcpManager, permissionPreset: "danger-full-access" });
    return async () => {
      await session.prompt("Go.");
      if (session.state.messages.some(({ isError }) => isError)) throw new Error("A call failed.");
      session.dispose();
    };
  });
  const official = await median(count, () => async () => {
    for (let call = 0; call < count; call++) await client.callTool({ name: "do", arguments: { size } });
  });
  rows[`a result of ${size} bytes`] = { loop, official };
}
await Promise.all([mcpManager.close(), client.close()]);

for (const count of [1, 500]) {
  const inputSchema = { type: "object", properties: { path: { type: "string" }, all: { type: "boolean" } } };
  const config = server({ tools: Array.from({ length: count }, (_, at) => ({ name: `t${at}`, inputSchema })) });
  const opened = [];
  const loop = await median(1, () => () => opened[opened.push(new McpManager({ s: config })) - 1].ready());
  const official = await median(1, () => async () => opened.push(await connected(config)));
  rows[`start and list ${count} tools`] = { loop, official };
  await Promise.all(opened.map((each) => each.close()));
}
console.table(rows);
