// Messages that a killed process left unanswered.

import { existsSync, readdirSync, readFileSync, renameSync, symlinkSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { scriptedModel } from "loop-sdk/testing";
import { expect, test, vi } from "vitest";
import { bodyOf, gate, running } from "../support/assistant";
import { mapStore } from "../support/map-store";
import { scratch, startScript } from "../support/scratch";

const newPlace = () => ({ workspace: scratch(), agentDir: scratch() });

function savedJobs({ agentDir }) {
  const root = join(agentDir, "pending");
  const names = existsSync(root) ? readdirSync(root, { recursive: true }) : [];
  return names.filter((name) => name.endsWith(".json")).map((name) => join(root, name));
}

/** Another process, which gets `messages` and prints what it sends. Its model hangs once its `replies` run out. */
function host(place, messages, replies = [], options = {}) {
  const { child, output, done } = startScript(`
    import { appendFileSync } from "node:fs";
    import { AgentLoop, MessageBus } from "loop-sdk";
    import { scriptedModel } from "loop-sdk/testing";
    const [place, messages, replies, options] = ${JSON.stringify([place, messages, replies, options])};
    const hang = () => new Promise(() => console.log("hanging"));
    const reply = ({ systemPrompt }) => (!systemPrompt.includes("a sub-agent,") && replies.shift()) || hang();
    const execute = () => appendFileSync(place.workspace + "/paid", "x") ?? hang();
    const tools = ["spawn", "message", { name: "pay", description: "Pays.", parameters: { type: "object" }, execute }];
    const bus = new MessageBus();
    new AgentLoop({ bus, tools, ...place, ...options, ...scriptedModel(Array(9).fill(reply)) }).run();
    for (const [messageId, content] of messages.entries()) {
      await bus.publishInbound({ channel: "test", senderId: "ann", chatId: "a", content, metadata: { messageId } });
    }
    for (;;) console.log((await bus.consumeOutbound()).content);
  `);
  const prints = (text) => vi.waitFor(() => expect(output.stdout).toContain(text), 15_000);
  return { prints, kill: () => child.kill("SIGKILL") && done };
}

async function killedAtWork(place, ...rest) {
  const { prints, kill } = host(place, ...rest);
  await prints("hanging");
  await kill();
}

test("the next start answers the message that was begun and those behind it, once and in order", async () => {
  const place = newPlace();
  const first = host(place, ["answered", "begun", "waiting"], ["Done."]);
  await Promise.all([first.prints("Done."), first.prints("hanging")]);
  await vi.waitFor(() => expect(savedJobs(place)).toHaveLength(2));
  await first.kill();

  const { loop, bus, say, hear, requests, errors } = running(place);
  await say("new");
  const metadata = { messageId: 1 };
  expect(await hear()).toEqual({ channel: "test", chatId: "a", content: "echo begun", replyTo: "1", metadata });
  expect([(await hear()).content, (await hear()).content]).toEqual(["echo waiting", "echo new"]);
  expect(requests[0].messages.map(bodyOf)).toEqual(["answered", "Done.", "begun"]);
  await loop.stop();
  void loop.run();
  await loop.stop();
  expect([requests.length, bus.outboundSize, errors, savedJobs(place)]).toEqual([3, 0, [], []]);
});

test("a tool that was running at the kill does not run again", async () => {
  const place = newPlace();
  await killedAtWork(place, ["x"], [{ toolCalls: [{ name: "pay", arguments: {} }] }]);
  const pay = { name: "pay", description: "Pays.", parameters: { type: "object" }, execute: vi.fn() };
  const { hear, requests } = running({ ...place, tools: [pay] });
  expect((await hear()).replyTo).toBe("0");
  expect(requests[0].messages.at(-1)).toMatchObject({ role: "toolResult", isError: true });
  expect([readFileSync(join(place.workspace, "paid"), "utf8"), pay.execute.mock.calls]).toEqual(["x", []]);
});

test("a chat hears that the kill ended its sub-agent", async () => {
  const place = newPlace();
  const first = host(place, ["x"], [{ toolCalls: [{ name: "spawn", arguments: { task: "chore" } }] }, "Started."]);
  await first.prints("Started.");
  await first.kill();
  expect((await running(place).hear()).content).toMatch(/"chore" failed.*ended by a restart/s);
});

test("that report goes on first if a second kill ends it", async () => {
  const place = newPlace();
  const first = host(place, ["x"], [{ toolCalls: [{ name: "spawn", arguments: { task: "chore" } }] }, "Started."]);
  await first.prints("Started.");
  await first.kill();
  const second = host(place, ["later"]);
  await second.prints("hanging");
  await vi.waitFor(() => expect(savedJobs(place)).toHaveLength(2));
  await second.kill();
  const { hear } = running(place);
  expect([(await hear()).content, (await hear()).content]).toEqual([expect.stringContaining("chore"), "echo later"]);
});

test.each(["It is done.", ""])("after the message tool sent the answer, the reply %j is not sent", async (reply) => {
  const place = newPlace();
  await killedAtWork(place, ["x"], [{ toolCalls: [{ name: "message", arguments: { content: "It is done." } }] }]);
  const { say, hear, errors } = running({ ...place, ...scriptedModel([reply, "Next."]) });
  expect([(await say("new").then(hear)).content, errors]).toEqual(["Next.", []]);
});

test("a loop with another preset leaves the messages alone", async () => {
  const place = newPlace();
  await killedAtWork(place, ["begun"]);
  const { loop, requests } = running({ ...place, permissionPreset: "danger-full-access" });
  await loop.stop();
  expect(requests).toEqual([]);
  expect((await running(place).hear()).content).toBe("echo begun");
});

test("the messages of a process that is alive are left to it", async () => {
  const place = newPlace();
  const first = host(place, ["begun"]);
  await first.prints("hanging");
  const { loop, hear, requests, errors } = running(place);
  await loop.stop();
  expect([requests, errors]).toEqual([[], []]);
  await first.kill();
  void loop.run();
  expect((await hear()).content).toBe("echo begun");
});

test("a recovered message waits for the lease of its session, also across a stop", async () => {
  const [place, store, refused] = [newPlace(), mapStore(), gate()];
  await killedAtWork(place, ["begun"]);
  let isLeased = true;
  const acquire = async (...args) => (isLeased ? refused.open() : store.acquire(...args));
  const { loop, bus, hear } = running({ ...place, storage: { ...store, acquire } });
  await refused;
  await loop.stop();
  expect(bus.outboundSize).toBe(0);
  void loop.run();
  setTimeout(() => (isLeased = false), 300);
  expect((await hear()).content).toBe("echo begun");
});

test("no message overtakes one that a stop left waiting for the lease", async () => {
  const [place, store, refused] = [newPlace(), mapStore(), gate()];
  let refusals = 1;
  const acquire = async (...args) => (refusals-- > 0 ? refused.then(() => {}) : store.acquire(...args));
  const { loop, bus, say, hear } = running({ ...place, storage: { ...store, acquire } });
  for (const content of ["first", "second"]) await say(content);
  await vi.waitFor(() => expect([savedJobs(place).length, refusals]).toEqual([2, 0]), 15_000);
  const stopped = loop.stop();
  refused.open();
  await stopped;
  expect(bus.outboundSize).toBe(0);
  void loop.run();
  expect([(await hear()).content, (await hear()).content]).toEqual(["echo first", "echo second"]);
});

test("a new message waits for the lease too", async () => {
  const store = mapStore();
  let refusals = 1;
  const acquire = async (...args) => (refusals-- > 0 ? undefined : store.acquire(...args));
  const { say, hear, errors } = running({ storage: { ...store, acquire } });
  expect([(await say("new").then(hear)).content, errors]).toEqual(["echo new", []]);
});

test.each(["fatal", "/new"])(
  "the message %s, if every start dies of it, is given up with an apology",
  { timeout: 60_000 },
  async (fatal) => {
    const place = newPlace();
    await killedAtWork(place, ["first", fatal], ["Done."]);
    for (let start = 0; start < 3; start++) await killedAtWork(place, []);
    const { hear, requests, errors } = running(place);
    expect(await hear()).toMatchObject({ replyTo: "1", content: expect.stringMatching(/^Sorry/) });
    await vi.waitFor(() => expect(errors[0][0].message).toContain("given up"));
    expect(requests).toEqual([]);
  },
);

test("a sender who is no longer allowed is not answered", async () => {
  const place = newPlace();
  await killedAtWork(place, ["begun"]);
  const { loop, requests } = running({ ...place, channelsConfig: { test: { allowFrom: [] } } });
  await loop.stop();
  expect([requests, savedJobs(place)]).toEqual([[], []]);
});

test("a saved message that is damaged is reported, and holds up no other", async () => {
  const place = newPlace();
  await killedAtWork(place, ["begun"]);
  truncateSync(savedJobs(place)[0], 10);
  const { say, hear, errors } = running(place);
  expect((await say("new").then(hear)).content).toBe("echo new");
  expect(errors).toEqual([[expect.objectContaining({ message: expect.stringContaining(".json") }), undefined]]);
});

test("a saved message that can't be read is reported, and kept for a start that can read it", async () => {
  const place = newPlace();
  await killedAtWork(place, ["begun"]);
  const [[file], away] = [savedJobs(place), scratch()];
  renameSync(file, join(away, "missing"));
  symlinkSync(join(away, "message"), file);
  const { loop, say, hear, errors } = running(place);
  expect((await say("new").then(hear)).content).toBe("echo new");
  await loop.stop();
  expect(errors).toEqual([[expect.objectContaining({ message: expect.stringMatching(/^Could not read/) }), undefined]]);
  renameSync(join(away, "missing"), join(away, "message"));
  expect((await running(place).hear()).replyTo).toBe("0");
});

test("with storage: false no message is saved", async () => {
  const place = newPlace();
  await killedAtWork(place, ["begun"], [], { storage: false });
  expect(savedJobs(place)).toEqual([]);
});
