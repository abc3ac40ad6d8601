// The limits of docs/reference/limits.md under "File tools".

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { capped, MIB, PATIENT, range, testEdges } from "../support/capped";
import { crowd } from "../support/crowd";
import { swap, workbench } from "../support/files";
import { scratch } from "../support/scratch";

vi.setConfig(PATIENT);

/** The diffs of one change, in its request for approval and in its result. */
async function diffs({ calling, resultsOf }, call, files) {
  let asked;
  const prepare = (session) =>
    session.registerApprovalHandler(({ operation }) => {
      asked = operation.diff;
      return "allowed-once";
    });
  const [{ details }] = resultsOf(await calling([call], { permissionPreset: "read-only", prepare, files }));
  return { asked, given: details.diff };
}

/** How many KiB of a new file of `size` KiB are in one of its diffs, and whether its last line is. */
const shownIn = (which) => `async (forms) => {
  const content = "${"x".repeat(30)}\\n".repeat(32 * forms.size) + "last";
  const diff = (await (${diffs})(forms, ["write", { path: "a", content }])).${which};
  return [Math.round(diff.length / 1024), diff.includes("last")];
}`;

testEdges([
  [
    "the places of an edit",
    [1e6, 1e6 + 1, 2e7],
    ({ change, size }) =>
      change(
        "edit",
        { path: "a", edits: [{ oldText: "a", newText: "b", replaceAll: true }] },
        { files: { a: "a".repeat(size) } },
      ),
    /^Made 1 edit/,
    /past 1000000 places/,
  ],
  [
    "the new text of an edit, in pieces of 64 KiB",
    [1024, 1025, 160_000],
    ({ change, size }) => {
      const edits = [{ oldText: "a", newText: "b".repeat(64 << 10), replaceAll: true }];
      return change("edit", { path: "a", edits }, { files: { a: "a".repeat(size) } });
    },
    /^Made 1 edit/,
    /64 MiB of new text/,
  ],
  [
    "the files of a patch",
    [200, 201, 20_000],
    ({ change, many, size }) => {
      const input = `*** Begin Patch\n${many(size, (at) => `*** Add File: ${at}\n+a\n`).join("")}*** End Patch`;
      return change("apply_patch", { input }, { tools: ["apply_patch"] });
    },
    /Created 199\./,
    /files, and the limit is 200/,
  ],
  [
    "the hunks of a patch",
    [1000, 1001, 1e5],
    ({ change, many, size }) => {
      const input = `*** Begin Patch\n*** Update File: a\n${many(size, (at) => `@@\n-a${at}\n+b\n`).join("")}*** End Patch`;
      return change(
        "apply_patch",
        { input },
        { tools: ["apply_patch"], files: { a: many(size, (at) => `a${at}\n`).join("") } },
      );
    },
    "Updated a.",
    /hunks, and the limit is 1000/,
  ],
  [
    "the braces of a glob",
    [64, 65],
    ({ answer, size }) => answer("glob", { pattern: "{a,b}".repeat(size) }, { files: { ["ab".repeat(32)]: "" } }),
    "ab".repeat(32),
    /64 pairs of braces/,
  ],
  ["the diff in a request for approval", [1023, 1024, 5120], shownIn("asked"), [1023, true], [1024, false]],
  ["the diff in a result", [127, 128, 5120], shownIn("given"), [127, true], [128, false]],
  [
    "the old file of a result's diff",
    [2 * MIB, 2 * MIB + 1],
    `async (forms) => {
      const call = ["edit", { path: "a", edits: [{ oldText: "a", newText: "b" }] }];
      return (await (${diffs})(forms, call, { a: "a".padEnd(forms.size, "\\nxxxxxxx") })).given;
    }`,
    /-a\n\+b/,
    /too large to compare/,
  ],
  [
    "the context of grep",
    [1000, 1001, 1e9],
    ({ answer, size }) =>
      answer("grep", { pattern: "hit", context: size }, { files: { a: `${"x\n".repeat(1e5)}hit` } }),
    /^a-99001-x/,
    /^a-99001-x/,
  ],
  [
    "what grep shows of a line",
    [500, 501, 1e6],
    ({ answer, size }) => answer("grep", { pattern: "hit" }, { files: { a: "hit".padEnd(size, "x") } }),
    /hitx{497}$/,
    /hitx{497}[^x]/,
  ],
  [
    "the names in the search for dotenv files",
    [5000, 5001],
    ({ answer, cwd }) => answer("bash", { command: "cat a/.e*" }, { cwd }),
    "A_TOKEN=[hidden value of A_TOKEN]",
    "A_TOKEN=far-1234567",
    (size) => ({ cwd: crowd(scratch({ "a/.env": "A_TOKEN=far-1234567" }), size - 2) }),
  ],
  [
    "the URLs within one word of a dotenv value",
    [8, 9, 200_000],
    ({ answer, size }) => {
      const files = { ".env": `URLS=${"x://".repeat(size - 1)}x://user:Pass-123456@host` };
      return answer("bash", { command: "echo Pass-123456" }, { files });
    },
    /hidden value/,
    "Pass-123456\n",
  ],
]);

/** Whether a quick search ends while `size` slow ones run, two to a session. It is in the last of those sessions. */
async function passesSlowSearches({ testSession, many, sleep, size, cwd }) {
  const slow = { name: "grep", arguments: { pattern: "(\\b\\w+\\b\\s){30}[^é]", path: "large" } };
  const calls = [...Array(size).fill(slow), { name: "glob", arguments: { pattern: "*" } }];
  const batches = size <= 2 ? [calls] : many(Math.ceil(calls.length / 2), (at) => calls.slice(2 * at, 2 * at + 2));
  const sessions = await Promise.all(
    batches.map((toolCalls) => testSession({ cwd, replies: [{ toolCalls }, "Done"] })),
  );
  const first = new Promise((ended) => {
    for (const session of sessions)
      session.subscribe(({ type, toolName }) => type === "tool_execution_end" && ended(toolName));
  });
  for (const session of sessions) {
    if (session === sessions.at(-1) && size > 2) await sleep(2000);
    session.prompt("Go").catch(() => {});
  }
  const outcome = await Promise.race([first, sleep(size > 2 ? 3000 : 1000, "none")]);
  await Promise.all(sessions.map((session) => session.close()));
  return outcome === "glob";
}
const slowToSearch = () => ({ cwd: scratch({ large: `${"é ".repeat(40)}é\n`.repeat(200_000) }) });

testEdges(
  [
    [
      "a file to edit",
      [64 * MIB, 64 * MIB + 1],
      ({ change, size }) =>
        change(
          "edit",
          { path: "a", edits: [{ oldText: "a", newText: "b" }] },
          { files: { a: "a".padEnd(size, "\nxxxxxxx") } },
        ),
      /^Made 1 edit/,
      /64 MiB/,
    ],
    ["the searches of a session that a further one passes", [1, 2], passesSlowSearches, true, false, slowToSearch],
    ["the searches of a process that a further one passes", [63, 64], passesSlowSearches, true, false, slowToSearch],
  ],
  { isSlow: true },
);

test("edits in a call", async () => {
  const keys = range(1001).map((at) => `<${at}>`);
  const { text, error, read } = await workbench({ "work/a": keys.join("") });
  const edits = keys.flatMap((key) => swap(key, ""));
  expect(await error("edit", { path: "a", edits })).toBe("edits must have 1 to 1000 entries, and has 1001.");
  await text("edit", { path: "a", edits: edits.slice(1) });
  expect(read("a")).toBe("<0>");
});

test("a path and a glob", async () => {
  const { text, error } = await workbench({ "work/a": "hit" });
  const path = (bytes) => `.${"/".repeat(bytes - 2)}a`;
  expect(await text("read", { path: path(4096) })).toBe("hit");
  expect(await error("read", { path: path(4097) })).toContain("at most 4096 bytes");
  expect(await text("glob", { pattern: "a".repeat(4096) })).toBe("No files match.");
  for (const glob of ["a".repeat(4097), "{a}".repeat(65)]) {
    expect(await error("glob", { pattern: glob })).toContain("at most 4096 bytes and 64 pairs of braces");
    expect(await error("grep", { pattern: "hit", glob })).toContain("at most 4096 bytes and 64 pairs of braces");
  }
});

test("search results", async () => {
  const { text, error } = await workbench(Object.fromEntries(range(501).map((at) => [`work/${at}`, "hit"])));
  for (const [name, args, count] of [
    ["grep", { pattern: "hit" }, 200],
    ["glob", { pattern: "*" }, 500],
    ["ls", {}, 500],
  ]) {
    const [page, note] = (await text(name, args)).split("\n\n");
    expect([page.split("\n").length, note]).toEqual([count, expect.stringContaining(`offset=${count + 1}`)]);
    expect(await text(name, { ...args, offset: 100_000 })).toContain("only 501 results");
    expect(await error(name, { ...args, offset: 100_001 })).toContain("at most 100000");
  }
});

test("a line in grep", async () => {
  const work = async ({ testSession, messageText }, { bytes }) => {
    const toolCalls = [".", "a"].map((path) => ({
      name: "grep",
      arguments: { pattern: "hit", path, filesOnly: true },
    }));
    const session = await testSession({
      replies: [{ toolCalls }, "Done"],
      files: { a: "hit\n".padStart(bytes, "x") },
    });
    await session.prompt("Go");
    return session.state.messages.slice(2, 4).map(messageText);
  };
  expect(await capped(work, { bytes: 64 * MIB })).toEqual(["a", "a"]);
  expect(await capped(work, { bytes: 64 * MIB + 1 })).toEqual([
    "No matches.\n[Files or folders that could not be read: 1.]",
    expect.stringContaining("limit of 64 MiB"),
  ]);
}, 60_000);

test("a walk", async () => {
  const { text, cwd } = await workbench();
  mkdirSync(join(cwd, "d/".repeat(129)), { recursive: true });
  for (const depth of [128, 129]) writeFileSync(join(cwd, "d/".repeat(depth), "a"), "");
  expect(await text("glob", { pattern: "a" })).toBe(
    `${"d/".repeat(128)}a\n[Files or folders that could not be read: 1.]`,
  );
});
