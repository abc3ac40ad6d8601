// A call does what it says or nothing, and its result says what happened.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { workbench } from "../support/files";
import { mapStore } from "../support/map-store";
import { PIXEL } from "../support/mcp";
import { PRELUDE, tool } from "../support/saved";
import { call, failureOf, results, scratch, scripted, startScript } from "../support/scratch";

describe("an argument that the tool doesn't know", () => {
  test.each([
    ["bash", { command: "rm a", dry_run: true }, "dry_run"],
    ["write", { path: "a", content: "2", append: true }, "append"],
    ["edit", { path: "a", edits: [{ oldText: "1", newText: "2", line: 9 }] }, "line"],
    ["delete", { path: "a", trash: true }, "trash"],
    ["grep", { pattern: "1", invert: true }, "invert"],
  ])("stops a call of %s, and is named", async (name, args, unknown) => {
    const { error, read } = await workbench({ "work/a": "1" });
    expect(await error(name, args)).toMatch(new RegExp(`'${unknown}'|: ${unknown} is not supported`));
    expect(read("a")).toBe("1");
  });

  test("is refused where the host's schema would drop it, and passed on where it would not", async () => {
    const schemas = {
      strips: z.object({ a: z.object({ b: z.number() }) }),
      loose: z.object({ a: z.looseObject({ b: z.number() }) }),
      plain: { type: "object", properties: { a: { type: "object", properties: { b: {} } } } },
    };
    const tools = Object.entries(schemas).map(([name, parameters]) => ({ ...tool(name, (it) => it), parameters }));
    const args = { a: { b: 1, c: 2 } };
    const session = await scripted([...tools.map(({ name }) => call(name, args)), "Done"], { tools });
    await session.prompt("Go");
    const passed = { isError: false, text: JSON.stringify(args) };
    expect(results(session)).toEqual([{ isError: true, text: expect.stringContaining("'c'") }, passed, passed]);
  });
});

test("a path may start with a variable that a command has, and with no other", async () => {
  const { text, error, cwd } = await workbench({ "work/$ID/a": "literal" }, { permissionPreset: "read-only" });
  await text("write", { path: "$TMPDIR/notes/a", content: "1" });
  expect(await text("bash", { command: "cat $TMPDIR/notes/a; echo 2 > $TMPDIR/b" })).toBe("1");
  expect(await text("read", { path: ["$", "{TMPDIR}/b"].join("") })).toBe("2\n");
  expect(await text("read", { path: "$PWD/$ID/a" })).toBe(await text("read", { path: "$ID/a" }));
  expect(await error("write", { path: "$OUT/a", content: "" })).toContain("$OUT is not expanded");
  expect(existsSync(join(cwd, "$TMPDIR"))).toBe(false);
});

const text = (value) => ({ type: "text", text: value });
const image = { type: "image", mimeType: "image/png", data: PIXEL };
async function* generate(result) {
  yield "first";
  yield "last";
  if (result instanceof Error) throw result;
  return result;
}

test.each([
  ["a generator's last value", () => generate(), [text("last")], false],
  ["what a generator returns", () => generate("end"), [text("end")], false],
  ["what a generator throws", () => generate(new Error("broke")), [text("broke")], true],
  ["text that is an error", () => ({ content: "failed", isError: true }), [text("failed")], true],
  ["a record that is an error", () => ({ isError: true, code: 7 }), [text('{"isError":true,"code":7}')], true],
  ["an Error", () => new Error("returned"), [text("returned")], true],
  ["a record with content", () => ({ id: 7, content: [text("a")] }), [text(expect.stringContaining('"id":7'))], false],
  ["text with details", () => ({ content: "a", details: 1 }), [text("a")], false],
  ["a record with an image", () => ({ id: 7, content: [image] }), [text('{"id":7}'), image], false],
  ["records like blocks", () => [{ ...text("a"), id: 7 }], [text(expect.stringContaining('"id":7'))], false],
  ["a Map, a Set and a bigint", () => new Map([["a", new Set([1n])]]), [text('{"a":["1"]}')], false],
  ["a response that is not read", () => new Response("a"), [text(expect.stringContaining("read that first"))], true],
])("a host tool may give %s", async (_, execute, content, isError) => {
  const session = await scripted([call("t"), "Done"], { tools: [tool("t", execute)] });
  await session.prompt("Go");
  expect(session.state.messages[2]).toMatchObject({ content, isError });
});

test("a call that is aborted while it waits for approval is said not to have run", async () => {
  const session = await scripted([call("write", { path: "a", content: "" })]);
  session.registerApprovalHandler(() => void session.abort());
  await failureOf(session.prompt("Go"));
  expect(results(session)[0].text).toContain("did not run");
});

test("slow searches in many sessions leave threads for another session's tools and saves", async () => {
  const { sh, cwd } = await workbench({ "work/0": "some words and more words, 1 2 3\n".repeat(50_000) });
  sh("for n in $(seq 400); do ln 0 $n; done");
  const toolCalls = Array(16).fill({ name: "grep", arguments: { pattern: "(\\w+\\s+){4}\\d{9}" } });
  const searchers = await Promise.all(Array.from({ length: 9 }, () => scripted([{ toolCalls }], { cwd })));
  const started = searchers.map((it) => new Promise((seen) => it.subscribe(({ args }) => args && seen())));
  const ended = searchers.map((it) => failureOf(it.prompt("Search")));
  await Promise.all(started);
  const other = await scripted([call("read", { path: "a" }), "Done"], { files: { a: "1" } });
  await other.prompt("Read");
  expect(searchers.flatMap(results)).toEqual([]);
  await Promise.all([...searchers.map((it) => it.abort()), ...ended]);
});

test("a call whose process is killed while it waits for approval is asked about again", async () => {
  const place = { cwd: scratch(), agentDir: scratch(), sessionKey: "k" };
  const { done } = startScript(`${PRELUDE}
    const session = await open([${JSON.stringify(call("write", { path: "a", content: "" }))}], ${JSON.stringify(place)});
    session.registerApprovalHandler(() => process.kill(process.pid, "SIGKILL"));
    await session.prompt("Go");`);
  expect((await done).signal).toBe("SIGKILL");
  const session = await scripted(["Done"], place);
  session.registerApprovalHandler(() => "allowed-once");
  await session.resume();
  expect(results(session)).toEqual([{ text: "Created a (0 bytes).", isError: false }]);
});

test("parallel calls go on while a result is saved to a store", async () => {
  const toolCalls = Array(8).fill({ name: "read", arguments: { path: "a" } });
  const session = await scripted([{ toolCalls }, "Done"], { files: { a: "1" }, storage: mapStore() });
  expect((await session.prompt("Go")).text).toBe("Done");
});

test("many sessions with parallel calls all get their large results saved", async () => {
  const tools = [{ ...tool("big", () => "Made"), readOnly: true }];
  const afterToolCall = () => [
    { ...image, data: Buffer.concat([Buffer.from(PIXEL, "base64"), Buffer.alloc(300_000)]).toString("base64") },
  ];
  const toolCalls = Array.from({ length: 16 }, (_, n) => (n % 2 ? { name: "ls" } : { name: "big" }));
  const options = { tools: [...tools, "ls"], hooks: { afterToolCall } };
  const sessions = await Promise.all(Array.from({ length: 6 }, () => scripted([{ toolCalls }, "Done"], options)));
  expect(await Promise.all(sessions.map(async (it) => (await it.prompt("Go")).text))).toEqual(Array(6).fill("Done"));
});

test.each([
  ["a block's text", ({ result }) => void Object.assign(result.content[0], { text: "x" }), false],
  ["the content", ({ result }) => void Object.assign(result, { content: "x" }), false],
  ["the result", (seen) => void Object.assign(seen, { result: { content: "x" }, isError: true }), true],
])("what afterToolCall changes in place counts: %s", async (_, afterToolCall, isError) => {
  const options = { tools: [tool("t", () => "private")], hooks: { afterToolCall } };
  const session = await scripted([call("t"), "Done"], options);
  await session.prompt("Go");
  expect(results(session)).toEqual([{ text: "x", isError }]);
});
