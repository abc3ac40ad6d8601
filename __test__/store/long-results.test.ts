// Long tool results stay in the session's file while it is open, and not in memory.

import { readdirSync, readFileSync, readlinkSync, rmSync, writeFileSync } from "node:fs";
import { SessionManager } from "loop-sdk";
import { expect, test } from "vitest";
import { capped } from "../support/capped";
import { talking, texts, tool } from "../support/saved";
import { call, failureOf, opened, scratch } from "../support/scratch";
import { ALL_APIS, CHAT, mockProvider, modelServer } from "../support/server";

const long = (n, lines = 500) => `result ${n}\n${'a "line" of\ttext \\ é😀\u0001\n'.repeat(lines)}`;
const tools = [tool("long", ({ n, lines }) => long(n, lines))];
const linux = process.platform === "linux";

test.each(ALL_APIS)("%s: requests are the same as from a session in memory", async (api) => {
  const cwd = scratch();
  const sizes = [500, 1, 1500, 1500, 200, 1500, 1, 1500];
  const replies = sizes.map((lines, n) => ({
    toolCalls: [{ id: `call_${n}`, name: "long", arguments: { n, lines } }],
  }));
  async function lastHistory(storage) {
    const { options, requests } = await mockProvider(api, [...replies, "Done", "Again"], {
      model: { contextWindow: 1e6 },
    });
    const session = await opened({ ...options, cwd, tools, storage });
    await session.prompt("Go");
    await session.prompt("More");
    const { messages, input, contents } = requests.at(-1).body;
    return JSON.stringify(messages ?? input ?? contents);
  }
  const saved = await lastHistory(undefined);
  expect(saved).toBe(await lastHistory(false));
  for (const [n, lines] of sizes.entries()) expect(saved).toContain(JSON.stringify(long(n, lines)));
});

test("they outlast the removal of the file", async () => {
  const session = await talking([call("long", { n: 1 }), "Done", "Again"], { tools });
  await session.prompt("Go");
  rmSync(session.sessionFile);
  expect((await failureOf(session.prompt("More"))).code).toBe("SESSION_NOT_FOUND");
  expect(texts(session)).toEqual(["Go", "", long(1), "Done", "More", "Again"]);
});

test("a session that is reopened has them whole, and saves new ones", async () => {
  const first = await talking([call("long", { n: 1 }), "Done"], { tools });
  await first.prompt("Go");
  await first.close();
  const sessionManager = await SessionManager.open(first.sessionFile);
  const second = await talking([call("long", { n: 2 }), "Again"], { tools, sessionManager });
  await second.prompt("More");
  expect(texts(second)).toEqual(["Go", "", long(1), "Done", "More", "", long(2), "Again"]);
  expect((await SessionManager.open(first.sessionFile)).messages).toEqual(second.state.messages);
});

test("a session that is reopened holds only its earlier results in memory", async () => {
  const first = await talking([call("long", { n: 1 }), "Done"], { tools });
  await first.prompt("Go");
  await first.close();
  const { options, requests } = await mockProvider(CHAT, [call("long", { n: 2 }), "Done", "Again"]);
  const second = await opened({ ...options, tools, sessionManager: await SessionManager.open(first.sessionFile) });
  await second.prompt("More");
  writeFileSync(second.sessionFile, readFileSync(second.sessionFile, "utf8").replaceAll("result ", "RESULT "));
  await failureOf(second.prompt("More"));
  const results = requests.at(-1).body.messages.filter(({ role }) => role === "tool");
  expect(results.map(({ content }) => content)).toEqual([long(1), expect.stringContaining("This result is lost")]);
});

test("a session that follows a dropped one has its results in memory", async () => {
  const work = async ({ createAgentSession, scriptedModel, messageText }, { text }) => {
    const [fs, cwd] = [require("node:fs"), process.env.HOME];
    const tools = [{ name: "long", description: "Long.", parameters: {}, readOnly: true, execute: () => text }];
    const model = () => scriptedModel([{ toolCalls: [{ name: "long", arguments: {} }] }, "Done"]);
    const sessionManager = await createAgentSession({ cwd, tools, ...model() }).then(async ({ session }) => {
      await session.prompt("Go");
      return session.sessionManager;
    });
    for (;;) {
      globalThis.gc();
      await new Promise((go) => setTimeout(go, 10));
      const { session, code } = await createAgentSession({ sessionManager, ...model() }).catch((error) => error);
      if (code === "SESSION_LOCKED") continue;
      fs.writeFileSync(session.sessionFile, "");
      return messageText(session.state.messages[2]);
    }
  };
  expect(await capped(work, { text: long(1) }, { env: { NODE_OPTIONS: "--expose-gc" } })).toBe(long(1));
});

test("a closed session has them whole, and doesn't keep its file open", async () => {
  const session = await talking([call("long", { n: 1 }), "Done"], { tools });
  await session.prompt("Go");
  await session.close();
  writeFileSync(session.sessionFile, "");
  expect(texts(session)).toEqual(["Go", "", long(1), "Done"]);
  if (!linux) return;
  const targetOf = (name) => {
    try {
      return readlinkSync(`/proc/self/fd/${name}`);
    } catch {}
  };
  expect(readdirSync("/proc/self/fd").map(targetOf)).not.toContain(session.sessionFile);
});

test("what another program writes over one never goes to a model, and the run fails", async () => {
  const { options, requests } = await mockProvider(CHAT, [call("long", { n: 1 }), "Done", "Again"]);
  const session = await opened({ ...options, tools });
  await session.prompt("Go");
  const changed = readFileSync(session.sessionFile, "utf8").replace("result 1", '","x":"y');
  writeFileSync(session.sessionFile, changed);
  const { code, message } = await failureOf(session.prompt("More"));
  expect([code, message]).toEqual(["SESSION_LOCKED", expect.stringContaining("Another program overwrote")]);
  expect(requests.at(-1).body.messages.find(({ role }) => role === "tool").content).toContain("This result is lost");
});

test.runIf(linux)("if the system fails to read one, the reply is dropped, and resume() asks again", async () => {
  const { env, requests } = await modelServer([call("long"), "Done", "Made without it", "Made with it"]);
  const work = async ({ createAgentSession, messageText }, { text }) => {
    const fs = require("node:fs");
    const tools = [{ name: "long", description: "Long.", parameters: {}, readOnly: true, execute: () => text }];
    const { session } = await createAgentSession({ cwd: process.env.HOME, tools });
    await session.prompt("Go");
    const { ino } = fs.statSync(session.sessionFile);
    const isFile = (fd) => fs.statSync(`/proc/self/fd/${fd}`, { throwIfNoEntry: false })?.ino === ino;
    const held = Number(fs.readdirSync("/proc/self/fd").find(isFile));
    // A new descriptor gets the lowest free number, so in the end it gets the session's.
    function reopen(flags) {
      fs.closeSync(held);
      while (fs.openSync(session.sessionFile, flags) < held);
    }
    reopen("a");
    const { code, message } = await session.prompt("More").catch((error) => error);
    reopen("a+");
    await session.resume();
    return { code, message, last: session.state.messages.slice(3).map(messageText) };
  };
  expect(await capped(work, { text: long(1) }, { env })).toEqual({
    code: "IO_ERROR",
    message: expect.stringContaining("Could not read a tool result back"),
    last: ["Done", "More", "Made with it"],
  });
  expect(requests.at(-1).text).toContain(JSON.stringify(long(1)));
});

test.runIf(linux)("a history takes a small part of its size in memory", { timeout: 30_000 }, async () => {
  const reads = { toolCalls: Array.from({ length: 16 }, (_, n) => ({ name: "read", arguments: { path: `${n}` } })) };
  const { env } = await modelServer(Array.from({ length: 80 }, () => [reads, "Done"]).flat());
  const work = async ({ createAgentSession }) => {
    const [fs, cwd, sessions, sizes] = [require("node:fs"), `${process.env.HOME}/work`, [], []];
    fs.mkdirSync(cwd);
    for (let n = 0; n < 16; n++) fs.writeFileSync(`${cwd}/${n}`, `${"x".repeat(99)}\n`.repeat(200));
    while (sessions.length < 80) {
      sessions.push((await createAgentSession({ cwd })).session);
      await sessions.at(-1).prompt("Go");
      sizes.push(process.memoryUsage().rss - process.memoryUsage().heapTotal);
    }
    return sizes[79] - sizes[19];
  };
  const historyBytes = 60 * 16 * 20_000;
  expect(await capped(work, {}, { env })).toBeLessThan(historyBytes / 2);
});
