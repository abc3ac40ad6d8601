import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createProviderRuntime, getSessionDir, ProviderError, SessionManager } from "loop-sdk";
import { expect, test, vi } from "vitest";
import { assistant, bodyOf, gate, isConsolidation, keepsFacts, lastText, saves, use } from "../support/assistant";
import { call, failureOf, scratch, startScript } from "../support/scratch";
import { modelServer, providerAt } from "../support/server";

const facts = (from, to) => Array.from({ length: to - from + 1 }, (_, at) => `fact-${from + at}`);
const consolidating = (reply) => (request) => (isConsolidation(request) ? reply(request) : null);
const factsIn = (request) => [...new Set(JSON.stringify(request).match(/fact-\w+/g))];

async function tell(direct, messages, chat = "a") {
  for (const message of messages) await direct(message, chat);
}

function plant(loop, key, content) {
  mkdirSync(loop.memoryDir(key), { recursive: true });
  writeFileSync(join(loop.memoryDir(key), "MEMORY.md"), content);
}

test("past the default window of 100, the older half goes into memory", async () => {
  const { loop, direct, memory, requests } = assistant();
  await tell(direct, facts(1, 50));
  await loop.stop();
  expect(memory()).toBeUndefined();
  await direct("fact-51");
  await loop.stop();
  expect(memory()).toBe(`${facts(1, 26).join(" ")}\n`);
  expect(memory("HISTORY.md")).toMatch(/^\[\d{4}-\d\d-\d\d \d\d:\d\d\] Things happened\.\n\n$/);
  await direct("next");
  const { systemPrompt, messages } = requests.at(-1);
  expect([factsIn(systemPrompt), factsIn(messages)]).toEqual([facts(1, 26), facts(27, 51)]);
});

test("replies don't wait for a consolidation, and what arrives during one is not lost", async () => {
  const held = gate();
  const { direct, memory, requests } = assistant({ memoryWindow: 4, model: consolidating(() => held) });
  await tell(direct, facts(1, 8));
  await vi.waitFor(() => expect(requests.filter(isConsolidation)).toHaveLength(1));
  held.open();
  await vi.waitFor(() => expect(memory()).toBe("fact-1 fact-2\n"));
  for (let last = 9; last < 30; last++) {
    await direct(`fact-${last}`);
    expect(factsIn(requests.findLast((request) => !isConsolidation(request)))).toEqual(facts(1, last));
  }
});

test("a kill during a consolidation loses nothing", async () => {
  const place = { workspace: scratch(), agentDir: scratch() };
  const { child, output, done } = startScript(`
    import { AgentLoop, MessageBus } from "loop-sdk";
    import { scriptedModel } from "loop-sdk/testing";
    const reply = ({ tools }) => tools.length > 1 ? "ok" : new Promise(() => console.log("consolidating"));
    const model = scriptedModel(Array(9).fill(reply));
    const loop = new AgentLoop({ bus: new MessageBus(), memoryWindow: 4, ...model, ...${JSON.stringify(place)} });
    for (const fact of [1, 2, 3, 4]) await loop.processDirect("fact-" + fact, { sessionKey: "test:a" });
    console.log("replied");
  `);
  await vi.waitFor(() => expect(output.stdout.split("\n")).toHaveLength(3), { timeout: 10_000 });
  child.kill("SIGKILL");
  await done;

  const { loop, direct, memory, requests } = assistant({ ...place, memoryWindow: 4 });
  expect(memory()).toBeUndefined();
  await direct("fact-5");
  expect(factsIn(requests[0].messages)).toEqual(facts(1, 5));
  await loop.stop();
  expect(memory()).toBe(`${facts(1, 4).join(" ")}\n`);
});

const UNUSABLE = [
  ["a refusal", { error: new ProviderError("filtered", { status: 400 }) }],
  ["no answer", ""],
  ["half an answer", call("save_memory", { history_entry: "x" })],
  ["cut-off arguments", call("save_memory", '{"history_entry":"x","memory_update":"The user')],
];

test.each(UNUSABLE)("a consolidation that ends in %s changes nothing, and /new keeps the text", async (_, reply) => {
  const { loop, direct, memory, requests, errors } = assistant({ memoryWindow: 4, model: consolidating(() => reply) });
  plant(loop, "test:a", "old");
  await tell(direct, facts(1, 3));
  await vi.waitFor(() => expect(errors).toHaveLength(1));
  await direct("fact-4");
  expect([memory(), memory("HISTORY.md")]).toEqual(["old", undefined]);
  expect(factsIn(requests.findLast((request) => !isConsolidation(request)).messages)).toEqual(facts(1, 4));
  expect(await direct("/new")).toMatch(/^New conversation started.*could not summarise/);
  expect([memory(), factsIn(memory("HISTORY.md"))]).toEqual(["old\n", facts(1, 4)]);
});

test("/new changes nothing while the provider refuses the key", async () => {
  const model = consolidating(() => ({ error: new ProviderError("bad key", { status: 401 }) }));
  const { direct, memory, requests } = assistant({ model });
  await direct("fact-1");
  expect((await failureOf(direct("/new"))).message).toContain("kept as it is");
  await direct("fact-2");
  expect([memory("HISTORY.md"), factsIn(requests.at(-1).messages)]).toEqual([undefined, facts(1, 2)]);
});

test("a message that the provider refused is not sent again for a consolidation", async () => {
  const model = ({ messages }) => {
    if (JSON.stringify(messages).includes("POISON")) throw new ProviderError("No.", { status: 400 });
  };
  const { direct, memory } = assistant({ model });
  await expect(direct("POISON")).rejects.toMatchObject({ status: 400 });
  await direct("fact-kept");
  expect([await direct("/new"), memory()?.trim()]).toEqual(["New conversation started.", "fact-kept"]);
});

test("/new gets a chat out of a conversation that the provider filters", async () => {
  const refusal = { status: 400, body: { error: { message: "Filtered.", code: "content_filter" } } };
  const server = await modelServer(({ text }) => (text.includes("fact-banned") ? refusal : "Fine."));
  const { direct, memory, errors } = assistant({ modelRuntime: providerAt(server.baseUrl).modelRuntime });
  await direct("fact-1");
  expect((await failureOf(direct("fact-banned"))).status).toBe(400);
  expect(await direct("/new")).toMatch(/^New conversation started/);
  expect([await direct("again"), factsIn(memory("HISTORY.md"))]).toEqual(["Fine.", ["fact-1", "fact-banned"]]);
  expect(errors[0][0].message).toMatch(/without a summary.*Filtered/);
});

test.each([
  [400, "Your credit balance is too low."],
  [400, "API key not valid."],
  [403, "Forbidden."],
  [404, "Not found."],
])("/new keeps the conversation after a %i that is not about it: %s", async (status, message) => {
  const refusal = { status, body: { error: { message } } };
  const server = await modelServer(({ text }) => (text.includes("save_memory") ? refusal : "Fine."));
  const { direct, memory } = assistant({ modelRuntime: providerAt(server.baseUrl).modelRuntime });
  await direct("fact-1");
  expect((await failureOf(direct("/new"))).message).toContain(message);
  expect(memory("HISTORY.md")).toBeUndefined();
});

test("messages that can't be summarised hold up later consolidations only for a while", async () => {
  const model = consolidating((request) => (lastText(request).includes("fact-banned") ? UNUSABLE[0][1] : null));
  const { loop, direct, memory } = assistant({ memoryWindow: 4, model });
  for (const message of ["fact-banned", ...facts(1, 8)]) await direct(message).then(() => loop.stop());
  expect([factsIn(memory("HISTORY.md")), factsIn(memory())]).toEqual([["fact-banned", ...facts(1, 3)], facts(4, 7)]);
});

test.each([
  ["prose", "New note.", "old\n\nNew note.\n"],
  ["an empty memory", saves(" "), "old\n"],
])("%s from the model replaces no memory", async (_, reply, expected) => {
  const { loop, direct, memory } = assistant({ model: consolidating(() => reply) });
  plant(loop, "test:a", "old");
  await tell(direct, ["x", "/new"]);
  expect(memory()).toBe(expected);
});

test("what a refusal or a much shorter memory leaves out stays in the history", async () => {
  const replies = ["I can't help with that.", saves("short")];
  const { loop, direct, memory } = assistant({ model: consolidating(() => replies.shift()) });
  plant(loop, "test:a", "fact-planted, by hand and at length");
  await tell(direct, ["fact-1", "/new", "x", "/new"]);
  expect([memory(), factsIn(memory("HISTORY.md"))]).toEqual(["short\n", ["fact-1", "fact-planted"]]);
});

test("an answer that was cut off by the limit on tokens is not saved", async () => {
  const stream = (request) => (isConsolidation(request) ? ["The user li", { type: "length" }] : ["ok"]);
  const modelRuntime = createProviderRuntime({ id: "scripted", kind: "host", models: [{ id: "scripted" }], stream });
  const { direct, memory } = assistant({ modelRuntime });
  await tell(direct, ["x", "/new"]);
  expect(memory() + memory("HISTORY.md")).not.toContain("The user li");
  expect(memory("HISTORY.md")).toContain("[user] x");
});

test("an edit of MEMORY.md is seen at once, and no consolidation writes over it", async () => {
  const model = consolidating(() => plant(loop, "test:a", "\ufeffedited\r\ntwice\r\n"));
  const { loop, direct, requests } = assistant({ model });
  await direct("x");
  expect((await failureOf(direct("/new"))).message).toContain("edited meanwhile");
  await direct("y");
  expect(requests.at(-1).systemPrompt).toContain("<memory>\nedited\ntwice\n</memory>");
});

test("a long MEMORY.md is shown in part, and one over 1 MiB is named in an error", async () => {
  const { loop, direct, requests } = assistant();
  plant(loop, "test:a", `fact-first\n${"pad\n".repeat(8192)}fact-last`);
  await direct("x");
  expect(factsIn(requests[0])).toEqual(["fact-first"]);
  expect(requests[0].systemPrompt).toContain("Read MEMORY.md for the rest");
  plant(loop, "test:a", "x".repeat(2 ** 20 + 1));
  expect((await failureOf(direct("x"))).message).toMatch(/MEMORY\.md.*1 MiB/);
});

test("/new archives first, starts afresh, and keeps the transcript", async () => {
  const { direct, memory, requests, place } = assistant({ limits: { contextWindow: 8000 }, maxTokens: 100 });
  await tell(direct, [`fact-1 ${"pad ".repeat(1200)}`, "fact-2"]);
  expect(await direct(" /New ")).toBe("New conversation started.");
  expect([memory(), requests.filter(isConsolidation).length]).toEqual(["fact-1 fact-2\n", 2]);
  await tell(direct, ["/new", "fact-3"]);
  expect(requests.at(-1).messages.map(bodyOf)).toEqual(["fact-3"]);
  await direct("/new");
  expect(memory()).toBe("fact-1 fact-2 fact-3\n");
  const saved = await SessionManager.list(place.workspace, getSessionDir(place.workspace, place.agentDir));
  expect(saved.map(({ messageCount }) => messageCount).sort()).toEqual([2, 4]);
});

test.each([true, false])("only its own chat can see a memory (restrictToWorkspace: %s)", async (restrict) => {
  const workspace = scratch({ ".loop/memory.md": "fact-project" });
  const options = { workspace, agentDir: join(workspace, "agent"), permissionPreset: "workspace-write" };
  const { loop, direct, requests } = assistant({ ...options, restrictToWorkspace: restrict });
  await tell(direct, ["fact-secret", "/new"]);
  const dir = loop.memoryDir("test:a");
  const looks = [
    use("read", { path: join(dir, "MEMORY.md") }),
    use("grep", { pattern: "fact.sec", path: dir }),
    use("bash", { command: `cat ${dir}/*` }),
  ];
  for (const look of looks) expect(await direct(look)).toContain("fact-secret");

  const sweeps = [use("grep", { pattern: "fact.sec" }), use("bash", { command: "grep -r fact.sec ." })];
  const before = requests.length;
  await tell(direct, [...looks, ...sweeps, use("remember", { note: "x" })], "b");
  expect(factsIn(requests.slice(before))).toEqual([]);
  expect(lastText(requests.at(-1))).toContain("Unknown tool");
});

test("memoryScope: workspace shares one memory, and chats that write it at once lose nothing", async () => {
  const model = consolidating((request) => new Promise((resolve) => setTimeout(resolve, 20, keepsFacts(request))));
  const { loop, direct, requests } = assistant({ memoryScope: "workspace", model });
  await Promise.all(["a", "b", "c"].map((chat) => tell(direct, [`fact-${chat}`, "/new"], chat)));
  await direct("x", "d");
  expect(factsIn(requests.at(-1)).sort()).toEqual(["fact-a", "fact-b", "fact-c"]);
  expect(loop.memoryDir("one")).toBe(loop.memoryDir("two"));
});
