import { chmodSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { MessageBus } from "loop-sdk";
import { expect, test, vi } from "vitest";
import { assistant, gate, isConsolidation, lastText, running, use } from "../support/assistant";
import { isAlive, mock } from "../support/mcp";
import { call, scratch } from "../support/scratch";

const WRITE = use("write", { path: "a.txt", content: "one" });

test("the file tools work in the workspace", async () => {
  const { direct } = assistant({ permissionPreset: "workspace-write" });
  await direct(WRITE);
  await direct(use("edit", { path: "a.txt", edits: [{ oldText: "one", newText: "two" }] }));
  expect(await direct(use("read", { path: "a.txt" }))).toContain("two");
  expect(await direct(use("ls"))).toContain("a.txt");
});

test("a chat does not keep a preset that its owner has taken back", async () => {
  const first = assistant({ permissionPreset: "workspace-write" });
  await first.direct("x");
  await first.loop.stop();
  expect(await assistant(first.place).direct(WRITE)).toContain("No one is here to approve it");
});

test("restrictToWorkspace keeps reads inside, unless it is off", async () => {
  const read = use("read", { path: join(scratch({ f: "outside text" }), "f") });
  expect(await assistant().direct(read)).toContain("Permission denied");
  expect(await assistant({ restrictToWorkspace: false }).direct(read)).toContain("outside text");
});

test.each([true, false])("a chat's temporary files are its own (restrictToWorkspace: %s)", async (restrict) => {
  const { direct } = assistant({ restrictToWorkspace: restrict });
  const path = (await direct(use("bash", { command: "echo private > $TMPDIR/f; echo $TMPDIR/f" }))).trim();
  for (const look of [use("read", { path }), use("bash", { command: `cat ${path}` })]) {
    expect(await direct(look)).toContain("private");
    expect(await direct(look, "b")).not.toContain("private");
  }
});

test("execConfig sets the timeout and adds to PATH", async () => {
  const bin = scratch({ greet: "#!/bin/sh\necho greetings" });
  chmodSync(join(bin, "greet"), 0o755);
  const { direct } = assistant({ execConfig: { timeout: 0.2, pathAppend: bin } });
  expect(await direct(use("bash", { command: "greet", timeout: 20 }))).toContain("greetings");
  expect(await direct(use("bash", { command: "sleep 20" }))).toContain("timed out after 0.2 seconds");
  expect(await direct(use("bash", { command: "sleep 20", timeout: 2000 }))).toContain("timed out after 1 seconds");
});

test("tools replaces the default list", async () => {
  const own = { name: "add", description: "Adds.", parameters: { type: "object" }, execute: ({ a }) => a + 1 };
  const { direct, requests } = assistant({ tools: ["message", own] });
  expect(await direct(use("add", { a: 1 }))).toBe("2");
  expect(requests[0].tools.map(({ name }) => name)).toEqual(["message", "add"]);
});

test("approvals reach the host with the chat's key", async () => {
  const onApproval = ({ sessionKey }) => (sessionKey === "test:owner" ? "allowed-once" : "rejected");
  const { direct, place } = assistant({ onApproval });
  expect(await direct(WRITE, "guest")).toContain("The user rejected it");
  expect(existsSync(join(place.workspace, "a.txt"))).toBe(false);
  await direct(WRITE, "owner");
  expect(readFileSync(join(place.workspace, "a.txt"), "utf8")).toBe("one");
});

test("an approval can be answered later, and /stop withdraws it", async () => {
  const [{ loop, direct }, asked] = [assistant(), []];
  const detach = loop.registerApprovalHandler((request, signal) => void asked.push({ ...request, signal }));
  const stopped = direct(WRITE).catch(({ code }) => code);
  await vi.waitFor(() => expect(asked).toHaveLength(1));
  await direct("/stop");
  expect(await stopped).toBe("ABORTED");
  await vi.waitFor(() => expect(asked[0].signal.aborted).toBe(true));

  const reply = direct(WRITE);
  await vi.waitFor(() => expect(asked).toHaveLength(2));
  expect(asked[1]).toMatchObject({ channel: "test", chatId: "a", operation: { kind: "file-write" } });
  const answers = asked.map((request) => loop.respondToApproval({ ...request, decision: "allowed-once" }));
  expect([answers, await reply]).toEqual([[false, true], expect.stringContaining("Created")]);
  detach();
  expect(await direct(use("write", { path: "b", content: "" }))).toContain("No one is here");
});

test.each([() => true, () => Promise.reject(new Error("broken"))])("a faulty handler means no", async (onApproval) => {
  const { direct, errors } = assistant({ onApproval });
  expect([await direct(WRITE), errors.length]).toEqual([expect.stringContaining("Permission denied"), 1]);
});

test("message writes to its own chat, however chats interleave", async () => {
  const { direct, hear } = assistant();
  const chats = ["a", "b", "c", "d"];
  await Promise.all(chats.map((chat) => direct(use("message", { content: chat }), chat)));
  const heard = await Promise.all(chats.map(hear));
  expect(heard.map(({ chatId, content }) => chatId + content).sort()).toEqual(["aa", "bb", "cc", "dd"]);
});

test("message reaches other chats only by allowTo, and sends only files that the chat may read", async () => {
  const workspace = scratch({ f: "" });
  const { direct, hear, bus } = assistant({ workspace, channelsConfig: { mail: { allowTo: ["boss"] } } });
  for (const fault of [{ chatId: "b" }, { channel: "mail" }, { media: [join(scratch({ f: "" }), "f")] }]) {
    expect(await direct(use("message", { content: "x", ...fault }))).toContain("Permission denied");
  }
  expect(await direct(use("message", { content: "x", media: Array(21).fill("f") }))).toContain("Invalid arguments");
  expect(bus.outboundSize).toBe(0);
  await direct(use("message", { content: "x", channel: "mail", chatId: "boss", media: ["f"] }));
  expect(await hear()).toEqual({ channel: "mail", chatId: "boss", content: "x", media: [join(workspace, "f")] });
});

test("a sub-agent works in the background, with no more authority, and reports to its own chat", async () => {
  const held = gate();
  const { say, hear, direct, requests, place } = running({ model: (it) => (lastText(it) === WRITE ? held : null) });
  await say(use("spawn", { task: WRITE, label: "chore" }));
  expect((await hear()).content).toContain('Started "chore"');
  expect([await direct("meanwhile"), await direct("x", "b")]).toEqual(["echo meanwhile", "echo x"]);
  held.open();
  expect(await hear()).toMatchObject({ chatId: "a", content: expect.stringMatching(/"chore" is done.*denied/s) });
  expect(existsSync(join(place.workspace, "a.txt"))).toBe(false);
  const { tools, messages } = requests.find((request) => lastText(request) === WRITE);
  expect([tools.map(({ name }) => name).join(" "), messages.length]).toEqual([
    "read bash edit write grep glob ls web_fetch process",
    1,
  ]);
});

test("a sub-agent's approvals carry its chat's key", async () => {
  const onApproval = vi.fn(() => "allowed-once");
  const { direct, hear } = assistant({ onApproval });
  await direct(use("spawn", { task: WRITE }));
  expect((await hear()).content).toContain("Created");
  expect(onApproval.mock.calls[0][0].sessionKey).toBe("test:a");
});

test("a sub-agent that runs out of turns is reported as failed", async () => {
  const model = ({ systemPrompt }) => (systemPrompt.includes("You are a sub-agent") ? call("ls") : null);
  const { direct, hear } = assistant({ model, maxIterations: 3 });
  await direct(use("spawn", { task: "x" }));
  expect((await hear()).content).toMatch(/failed.*used all its 3 turns/s);
});

test("sub-agents are bounded in number, and /stop ends them", async () => {
  const { loop, bus, direct } = assistant();
  const spawn = use("spawn", { task: "hang" });
  for (let count = 0; count < 4; count++) expect(await direct(spawn)).toContain("Started");
  expect(await direct(spawn)).toContain("Too many sub-agents");
  expect(await direct("/stop")).toBe("Stopped 4 tasks.");
  await loop.stop();
  expect(bus.outboundSize).toBe(0);
});

test("all chats together have at most 64 sub-agents", async () => {
  const { direct } = assistant();
  const [spawn, chats] = [use("spawn", { task: "hang" }), Array.from({ length: 16 }, (_, at) => `${at}`)];
  const replies = await Promise.all(chats.flatMap((chat) => Array.from({ length: 4 }, () => direct(spawn, chat))));
  expect(replies).toEqual(Array(64).fill(expect.stringContaining("Started")));
  expect(await direct(spawn, "last")).toContain("Too many sub-agents");
  await Promise.all(chats.map((chat) => direct("/stop", chat)));
});

test("sub-agents can't follow each other without end", async () => {
  const model = (request) => (lastText(request).startsWith("[Your") ? call("spawn", { task: "x" }) : null);
  const { direct, hear } = assistant({ model });
  await direct(use("spawn", { task: "x" }));
  const heard = await Promise.all(Array.from({ length: 5 }, hear));
  expect(heard[4].content).toContain("5 sub-agents have run in a row");
});

test("all chats share one MCP connection, from run() until closeMcp()", async () => {
  const server = mock();
  const { loop, direct } = running({ mcpServers: { s: server.config }, onApproval: () => "allowed-once" });
  await vi.waitFor(() => expect(server.received("tools/list")).toHaveLength(1), { timeout: 10_000 });
  for (const chat of ["a", "b"]) expect(await direct(use("mcp_s_do", { chat }), chat)).toBe(`do {"chat":"${chat}"}`);
  await loop.closeMcp();
  expect(server.pids().map(isAlive)).toEqual([false]);
  expect([await direct("x"), await direct("x", "c")]).toEqual(["echo x", "echo x"]);
});

test("stop() gives up on background work in the end, and tells the chat", async () => {
  const model = (request) => (isConsolidation(request) ? new Promise(() => {}) : null);
  const { loop, direct, hear, memory, errors } = assistant({ model, memoryWindow: 2 });
  await direct("x");
  await direct(use("spawn", { task: "hang" }));
  await loop.stop();
  expect([(await hear()).content, memory(), errors]).toEqual([expect.stringContaining("shutdown"), undefined, []]);
});

test("outside run(), a message that a full bus has no room for fails, and holds up no chat", async () => {
  const { direct, bus } = assistant({ bus: new MessageBus({ capacity: 1 }) });
  expect(await direct(use("message", { content: "one" }))).toContain("Sent to");
  expect(await direct(use("message", { content: "two" }))).toContain("the bus is full");
  expect((await bus.consumeOutbound()).content).toBe("one");
});

test("a chat is not offered request_user_input, so the model asks in its reply", async () => {
  const { direct, requests } = assistant();
  expect(await direct(use("request_user_input", { questions: [{ title: "Which?" }] }))).toContain("Unknown tool");
  expect(requests[0].tools.map(({ name }) => name)).not.toContain("request_user_input");
});
