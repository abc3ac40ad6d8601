// The command with MCP servers, and with questions for the user.

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { gate } from "../support/assistant";
import { mock } from "../support/mcp";
import { CLI, call, ROOT, scratch, startNode } from "../support/scratch";
import { modelServer } from "../support/server";
import { terminal } from "../support/terminal";

const linux = test.runIf(process.platform === "linux");
const project = (mcpServers) => scratch({ "mcp.json": JSON.stringify({ mcpServers }) });

linux("questions are shown one at a time, and take a number, Enter, text or /skip", async () => {
  const options = ["Red", "Blue"];
  const questions = [
    { title: "First?", options },
    { title: "Second?", options },
    { title: "Third?", options },
    { title: "Last?" },
  ];
  const server = await modelServer([call("request_user_input", { questions }), "Thanks."]);
  const screen = await terminal(["Ask me"], { env: server.env });
  await screen.sees("2. Blue");
  await screen.enter("2", "Second?");
  await screen.enter("", "Third?");
  await screen.enter("Green", "Last?");
  await screen.enter("/skip", "Thanks.");
  expect(JSON.parse(server.requests[1].body.messages.at(-1).content).answers).toMatchObject([
    { optionId: "option-2" },
    { optionId: "option-1" },
    { text: "Green" },
    { type: "skipped" },
  ]);
});

linux("text that was begun before a question appeared is steering, and not its answer", async () => {
  const typed = gate();
  const replies = [call("request_user_input", { questions: [{ title: "Which color?" }] }), "Thanks."];
  const server = await modelServer(() => typed.then(() => replies.shift()));
  const screen = await terminal(["Ask me"], { env: server.env });
  await screen.type("Use tabs");
  typed.open();
  await screen.sees("Type your answer");
  await screen.enter("", "That goes in once you answer");
  await screen.enter("Green", "Thanks.");
  const [result, steering] = server.requests[1].body.messages.slice(-2);
  expect([JSON.parse(result.content).answers[0].text, steering.content]).toEqual(["Green", "Use tabs"]);
});

linux("/permissions tightens a sandboxed server", async () => {
  const writing = (name) => [call("mcp_s_do", { write: name }), `Tried ${name}.`];
  const server = await modelServer([...writing("a"), ...writing("b")]);
  const s = { command: process.execPath, args: ["server.mjs"], sandbox: true, waitMs: 30_000 };
  const cwd = scratch({
    "mcp.json": JSON.stringify({ mcpServers: { s } }),
    "server.mjs": readFileSync(join(ROOT, "__test__/support/mcp-server.mjs")),
  });
  const args = ["--mcp-config", "mcp.json", "--permission-preset", "workspace-write"];
  const screen = await terminal(args, { cwd, env: server.env });
  await screen.enter("Write a", "Call do with");
  await screen.enter("y", "tokens in");
  await screen.enter("/permissions read-only", "Permissions: read-only");
  await screen.enter("Write b", "Call do with");
  await screen.enter("y", "Tried b.");
  expect(["a", "b"].map((name) => existsSync(join(cwd, name)))).toEqual([true, false]);
});

linux("/mcp lists the servers' prompts, and runs one", async () => {
  const server = await modelServer(["Reviewed."]);
  const cwd = project({ s: mock({ prompts: { review: "Review" } }).config });
  const screen = await terminal(["--mcp-config", "mcp.json"], { cwd, env: server.env });
  await screen.sees("Type a task");
  await screen.enter("/mcp", "/mcp s review [topic=…]");
  await screen.enter("/mcp s review the tests", "as name=value");
  await screen.enter("/mcp s review topic=the tests", "Reviewed.");
  expect(server.requests[0].body.messages.at(-1).content).toBe("Review the tests");
  screen.press("/quit\r");
  expect(await screen.exit).toBe(0);
});

linux("/mcp shows the status of a server whose prompts can't be listed", async () => {
  const [server, cwd] = [await modelServer([]), project({ bad: { command: "no-such-program" } })];
  const screen = await terminal(["--mcp-config", "mcp.json"], { cwd, env: server.env });
  await screen.sees("Type a task");
  await screen.enter("/mcp bad", "bad: failed, 0 tools");
});

test("with -p, the servers' tools are offered, a failed server is named, and no question can be asked", async () => {
  const [server, good] = [await modelServer(["Done."]), mock()];
  const cwd = project({ s: good.config, bad: { command: "no-such-program" } });
  const env = { ...server.env, HOME: scratch() };
  const { code, stderr } = await startNode([CLI, "-p", "--mcp-config", "mcp.json", "Hi"], { cwd, env, input: "" }).done;
  expect([code, stderr]).toEqual([0, expect.stringContaining("The MCP server bad failed")]);
  expect(server.requests[0].text).toContain("mcp_s_do");
  expect(server.requests[0].text).not.toContain("request_user_input");
  expect(good.received("end of input")).toHaveLength(1);
});
