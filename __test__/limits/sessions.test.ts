// The limits of docs/reference/limits.md under "Sessions and your tools".

import { truncateSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { capped, cappedCase, containing, MIB, PATIENT, range, refusal, testEdges, testWaits } from "../support/capped";
import { call, scratch } from "../support/scratch";
import { modelServer } from "../support/server";

vi.setConfig(PATIENT);

const nested = (levels) => `${'{"a":'.repeat(levels)}1${"}".repeat(levels)}`;

const agent = (at, description) => [`.claude/agents/a${at}.md`, `---\ndescription: ${description}\n---`];
const hasSqlite = Number.parseInt(process.versions.node, 10) >= 24;

/** How many agents of the workspace are offered to the model, and why the first of the others is not. */
async function loadedAgents({ calling, count, cwd }) {
  const session = await calling([["ls", { limit: 1 }]], { cwd, agentFiles: true });
  return [count(JSON.stringify(session.modelRuntime.requests[0].tools), "marked"), session.skippedFiles[0]?.reason];
}

async function leased({ testSession, size }) {
  const methods = ["acquire", "renew", "release", "append", "delete"].map((name) => [
    name,
    async () => name !== "acquire" || 1,
  ]);
  const storage = { ...Object.fromEntries(methods), load: async () => [], list: async () => [], leaseMs: size };
  await (await testSession({ storage })).close();
  return "Opened";
}

/** The result of a question to a user who gives the `texts` in turn. */
function ask({ answer, question, texts = ["Yes"] }) {
  const prepare = (session) =>
    session.registerUserInputHandler(({ sessionId, requestId }) => {
      for (const text of texts) {
        const answers = [{ questionId: "question-1", type: "text", text }];
        session.respondToUserInput({ sessionId, requestId, answers });
      }
    });
  return answer("request_user_input", { questions: [question] }, { prepare });
}
const asking = (more) => `(forms) => (${ask})({ ...forms, ...(${more})(forms.size) })`;

testEdges([
  [
    "failures of one repeated call",
    [7, 8, 100],
    ({ reply, size }) =>
      reply({ replies: [...Array(size).fill({ toolCalls: [{ name: "read", arguments: { path: "a" } }] }), "Done"] }),
    "Done",
    refusal("NO_PROGRESS", "8 times"),
  ],
  [
    "repairs of typed output",
    [2, 3],
    async ({ testSession, size }) => {
      const session = await testSession({ replies: [...Array(size).fill("No JSON"), '{"a":1}'] });
      return (await session.prompt("Go", { output: { type: "object" } })).output;
    },
    { a: 1 },
    refusal("INVALID_OUTPUT", ""),
  ],
  [
    "a result's details, as JSON",
    [8 * MIB, 8 * MIB + 1, 32 * MIB],
    ({ answer, tool, size }) =>
      answer("t", {}, { tools: [tool(() => ({ content: "Kept", details: "x".repeat(size - 2) }))] }),
    "Kept",
    /limit of 8 MiB/,
  ],
  [
    "repairing arguments, in items of three steps",
    [33_332, 33_333, 400_000],
    ({ answer, tool, size }) => {
      const parameters = { type: "object", properties: { list: { type: "array", items: { type: "integer" } } } };
      return answer(
        "t",
        { list: Array(size).fill("1") },
        { tools: [tool(({ list }) => typeof list.at(-1), { parameters })] },
      );
    },
    /^number/,
    /^Invalid arguments for t/,
  ],
  [
    "agents from files",
    [200, 201, 1000],
    loadedAgents,
    [200, null],
    [200, containing("at most 200 agents")],
    (size) => ({ cwd: scratch(Object.fromEntries(range(size).map((at) => agent(at, "marked")))) }),
  ],
  [
    "an agent's description",
    [4096, 4097, 28_000],
    loadedAgents,
    [1, null],
    [0, containing("at most 4 KiB")],
    (size) => ({ cwd: scratch(Object.fromEntries([agent(0, "marked".padEnd(size, "x"))])) }),
  ],
  [
    "a plan",
    [100_000, 100_001, 1e6],
    ({ answer, size }) => answer("submit_plan", { title: "T", markdown: "é".repeat(size) }, { mode: "plan" }),
    /with the user/,
    /longer than 100000 /,
  ],
  [
    "a plan's title",
    [300, 301, 3e4],
    ({ answer, size }) => answer("submit_plan", { title: "é".repeat(size), markdown: "M" }, { mode: "plan" }),
    /with the user/,
    /longer than 300 /,
  ],
  [
    "the items of the to-do list",
    [100, 101, 10_000],
    ({ answer, many, size }) =>
      answer("todo", { items: many(size, (at) => ({ text: `${at}`, status: "pending" })) }, { tools: ["todo"] }),
    /^Saved/,
    /more than 100 items/,
  ],
  [
    "the text of a to-do item",
    [1000, 1001, 1e5],
    ({ answer, size }) =>
      answer("todo", { items: [{ text: "é".repeat(size), status: "pending" }] }, { tools: ["todo"] }),
    /^Saved/,
    /longer than 1000 /,
  ],
  [
    "a question",
    [2000, 2001, 1e6],
    asking((size) => ({ question: { title: "é".repeat(size) } })),
    /"text":"Yes"/,
    /longer than 2000 /,
  ],
  [
    "a question's option",
    [300, 301, 1e6],
    asking((size) => ({ question: { title: "Which?", options: ["é".repeat(size), "b"] } })),
    /"text":"Yes"/,
    /longer than 300 /,
  ],
  [
    "the user's answer",
    [10_000, 10_001, 1e7],
    asking((size) => ({ question: { title: "Why?" }, texts: ["é".repeat(size), "Short"] })),
    /"text":"é{10000}"/,
    /"text":"Short"/,
  ],
  [
    "a rejection's reason",
    [4000, 4001, 1e7],
    ({ answer, size }) => {
      const prepare = (session) =>
        session.registerApprovalHandler(({ sessionId, requestId }) => {
          session.respondToApproval({ sessionId, requestId, decision: "rejected", reason: "x".repeat(size) });
        });
      return answer("write", { path: "a", content: "" }, { permissionPreset: "read-only", prepare });
    },
    /x{4000}/,
    /[^x]x{2000}\W*\[\d+ bytes left out\]\W*x{2000}(?!x)/,
  ],
  ["a store's lease", [86_400_000, 86_400_001, 99], leased, "Opened", refusal("INVALID_ARGUMENT", "100 to 86400000")],
  [
    "a message's id from useChat",
    [200, 201, 1e6],
    async ({ testSession, size }) => {
      const messages = [{ id: "x".repeat(size), role: "user", parts: [{ type: "text", text: "Go" }] }];
      return (
        await require("loop-sdk/ai-sdk").chatResponse(await testSession({ replies: ["Done"] }), { messages })
      ).text();
    },
    /Done/,
    /1 to 200 characters/,
  ],
]);

test("a store's shortest lease", async () => {
  expect(await cappedCase(leased, { size: 100 })).toBe("Opened");
});

describe.runIf(hasSqlite)("SQLite", () => {
  testWaits([
    [
      "a busy database",
      10,
      async ({ testSession }) => {
        const { DatabaseSync } = require("node:sqlite");
        const [own, other] = [0, 1].map(() => new DatabaseSync(`${process.env.HOME}/db`));
        other.exec("BEGIN EXCLUSIVE");
        await testSession({ storage: require("loop-sdk/stores").sqliteStore(own), sessionKey: "k" });
        return "Opened";
      },
      refusal(expect.any(String), "database is locked"),
    ],
  ]);
});

test("the steps of explaining a fault", async () => {
  const work = ({ answers, many, tool }) => {
    // Each of 1,000 branches visits each item.
    const parameters = { properties: { list: { allOf: Array(1000).fill({ items: {} }) } }, required: ["missing"] };
    const calls = [248, 250].map((items) => ["t", { list: many(items, Number) }]);
    return answers(calls, { tools: [tool(() => "", { parameters })] });
  };
  expect(await cappedCase(work)).toEqual([
    containing('"missing" is a required property'),
    "Invalid arguments for t: the value doesn't fit the schema",
  ]);
});

test.each([
  [100, "Ran"],
  [101, "100 levels"],
  [100_000, "recursion limit"],
])("arguments of %i levels are answered, and the session opens again", async (levels, answer) => {
  const { env } = await modelServer([call("t", nested(levels)), "Done"]);
  const work = async ({ createAgentSession, messageText }) => {
    const tools = [{ name: "t", description: "T", parameters: { type: "object" }, execute: () => "Ran" }];
    const open = async () => (await createAgentSession({ cwd: process.env.HOME, sessionKey: "k", tools })).session;
    const session = await open();
    await session.prompt("Go");
    await session.close();
    return messageText((await open()).state.messages[2]);
  };
  expect(await capped(work, {}, { env })).toContain(answer);
});

test("nesting of an option and of a message", async () => {
  const work = async ({ Agent, scriptedModel, testSession }, { levels, inMessage }) => {
    let deep = {};
    for (let n = 0; n < levels; n++) deep = { a: deep };
    if (!inMessage) return void (await (await testSession({ replies: [] })).prompt("Go", { output: deep }));
    const content = [{ type: "toolCall", id: "c", name: "t", arguments: deep }];
    const messages = [{ role: "assistant", content, stopReason: "toolUse", timestamp: 1 }];
    return (await new Agent({ ...scriptedModel(["Done"]), messages }).prompt("Go")).stopReason;
  };
  expect(await capped(work, { levels: 100, inMessage: true })).toBe("stop");
  for (const inMessage of [false, true]) {
    expect(await capped(work, { levels: 128, inMessage })).toEqual(refusal("INVALID_ARGUMENT", "127 levels"));
  }
});

describe("a schema", () => {
  /** The result of a call that doesn't fit the schema. */
  const work = async ({ testSession, messageText }, { levels = 0, bytes = 0, args = {}, ...fields }) => {
    let parameters = { required: ["b"], description: "x".repeat(bytes), ...fields };
    for (let n = 0; n < levels; n++) parameters = { not: parameters };
    const tools = [{ name: "t", description: "T", parameters, execute: () => "Ran" }];
    const session = await testSession({ replies: [{ toolCalls: [{ name: "t", arguments: args }] }, "Done"], tools });
    await session.prompt("Go");
    return messageText(session.state.messages[2]);
  };
  const fault = expect.stringContaining("Invalid arguments for t");
  const branch = { properties: { a: { $ref: "#" } } };
  const union = { type: "object", required: [], anyOf: [branch, { ...branch, minProperties: 1 }] };
  const twice = (n) => ({ allOf: Array(2).fill({ $ref: `#/$defs/${n + 1}` }) });
  const $defs = { ...Array.from({ length: 60 }, (_, n) => twice(n)), 60: { required: ["c"] } };

  test.each([
    ["of 120 levels", { levels: 120 }, fault],
    ["of 128 levels", { levels: 128 }, refusal("INVALID_ARGUMENT", "127 levels")],
    ["of 100,000 levels", { levels: 100_000 }, refusal("INVALID_ARGUMENT", "too deeply nested")],
    ["just under 1 MiB", { bytes: MIB - 100 }, fault],
    ["over 1 MiB", { bytes: MIB }, refusal("INVALID_ARGUMENT", "1 MiB")],
    ["that refers to itself", { allOf: [{ $ref: "#" }, { $ref: "#" }] }, fault],
    ["of a recursive union, with a fault near the top", { ...union, args: { a: 1 } }, expect.stringContaining("anyOf")],
    ["of a recursive union, with a fault 90 levels down", { ...union, args: JSON.parse(nested(90)) }, fault],
    ["that doubles at each of 60 references", { $ref: "#/$defs/0", $defs }, fault],
  ])("%s", async (_, given, outcome) => {
    expect(await capped(work, given)).toEqual(outcome);
  });
});

test("the schema of typed output", async () => {
  const work = async ({ testSession }, { bytes }) => {
    const session = await testSession({ replies: ["{}"] });
    return (await session.prompt("Go", { output: { type: "object", description: "x".repeat(bytes) } })).output;
  };
  expect(await capped(work, { bytes: MIB })).toEqual(refusal("INVALID_ARGUMENT", "1 MiB"));
});

describe("a tool of the host's", () => {
  /** The result of a tool whose name has `length` letters, and that gives `count` times `text`. */
  const work = async ({ testSession, messageText }, { length = 1, text = "Ran", count = 1 }) => {
    const name = "t".repeat(length);
    const tools = [{ name, description: "T", parameters: {}, execute: () => text.repeat(count) }];
    const session = await testSession({ replies: [{ toolCalls: [{ name }] }, "Done"], tools });
    await session.prompt("Go");
    return messageText(session.state.messages[2]);
  };

  test("its name", async () => {
    expect(await capped(work, { length: 64 })).toBe("Ran");
    expect(await capped(work, { length: 65 })).toEqual(refusal("INVALID_ARGUMENT", "1 to 64"));
  });

  test.each([
    ["x\n", 2000],
    ["x", 50 * 1024],
  ])("its result, of %j %i times and more", async (text, count) => {
    expect(await capped(work, { text, count })).toBe(text.repeat(count));
    for (const more of [count + 1, 50 * MIB]) {
      const cut = await capped(work, { text, count: more });
      expect(cut).toContain(`of ${more * text.length} bytes`);
      expect(cut.length).toBeLessThanOrEqual(50 * 1024);
    }
  });
});

test.each([
  ["t", 16],
  ["delegate", 8],
])("of 100 calls of %s in a reply, %i run at a time, and all are answered", async (name, most) => {
  const work = async ({ testSession, messageText }, { name, most }) => {
    let [running, peak] = [0, 0];
    const { once, EventEmitter } = require("node:events");
    const gate = new EventEmitter();
    const opened = once(gate, "open");
    async function execute() {
      peak = Math.max(peak, ++running);
      // The delay is time for one too many to start.
      if (running === most) setTimeout(() => gate.emit("open"), 100);
      await opened;
      running--;
      return "Ran";
    }
    const replies = [
      { toolCalls: Array(100).fill({ name, arguments: { task: "Look" } }) },
      ...Array(101).fill(execute),
    ];
    const tools = [{ name: "t", description: "T", parameters: {}, readOnly: true, execute }];
    const session = await testSession({ replies, tools, delegation: true });
    await session.prompt("Go");
    return [peak, session.state.messages.slice(2, -1).map(messageText)];
  };
  expect(await capped(work, { name, most })).toEqual([most, Array(100).fill("Ran")]);
});

test("the requests of a run", async () => {
  const work = async ({ testSession }, { requests }) => {
    const replies = [...Array(requests - 1).fill({ toolCalls: [{ name: "ls" }] }), "Done"];
    return (await (await testSession({ replies })).prompt("Go")).turns;
  };
  expect(await capped(work, { requests: 200 })).toBe(200);
  expect(await capped(work, { requests: 201 })).toEqual(refusal("MAX_TURNS", "200"));
});

test("a prompt", async () => {
  const work = async ({ testSession }, { bytes, image }) => {
    const [session, data] = [await testSession({ replies: ["Seen"] }), "A".repeat(bytes)];
    return (await session.prompt(image ? [{ type: "image", mimeType: "image/png", data }] : data)).text;
  };
  expect(await capped(work, { bytes: 64 * MIB })).toMatchObject({ code: "CONTEXT_BUDGET_EXCEEDED" });
  for (const image of [false, true]) {
    expect(await capped(work, { bytes: 64 * MIB + 1, image })).toEqual(refusal("INVALID_ARGUMENT", "64 MiB"));
  }
});

test("a queue, whose cost doesn't multiply the size of its inputs by their number", async () => {
  const work = async ({ testSession }) => {
    const session = await testSession({ replies: [() => new Promise(() => {})] });
    const running = session.prompt("Go").catch(() => {});
    const input = (n) => String(n).padEnd(20_000, ".");
    const full = new Promise((seen) => session.subscribe(({ queue }) => queue?.length === 1000 && seen(queue)));
    for (let n = 0; n < 1000; n++) session.enqueue(input(n));
    const isWhole = (await full).every(({ content }, n) => content === input(n));
    const more = await (async () => session.enqueue("More"))().catch(({ message }) => message);
    await Promise.all([session.close(), running]);
    return [isWhole, more];
  };
  expect(await capped(work)).toEqual([true, expect.stringContaining("limit of 1000")]);
});

test("a recording over 500 MiB is refused before it is read", async () => {
  const file = join(scratch({ large: "" }), "large");
  truncateSync(file, 500 * MIB + 1);
  const work = ({ replayModel }, { file }) => replayModel(file);
  expect(await capped(work, { file })).toEqual(refusal("INVALID_ARGUMENT", "500 MiB"));
});
