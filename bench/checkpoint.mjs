// Compares a checkpoint of an unchanged tree with `git status` on it.
//
//   npm run build && node bench/checkpoint.mjs [files] [files per folder]
//
// A call that can write takes two checkpoints, one before it and one after. Each is timed from JavaScript, between a
// hook or an event and the tool itself, so that the figure includes the trip there. Git is timed from start to exit.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createAgentSession } from "loop-sdk";
import { scriptedModel } from "loop-sdk/testing";
import { median } from "./median.mjs";

const [FILES, PER_FOLDER] = [Number(process.argv[2] ?? 50_000), Number(process.argv[3] ?? 25)];
const ROUNDS = 21;
const root = mkdtempSync(join(tmpdir(), "loop-bench-"));
process.on("exit", () => rmSync(root, { recursive: true, force: true }));
const [cwd, agentDir] = [join(root, "work"), join(root, "data")];

for (let file = 0; file < FILES; file++) {
  const folder = Math.floor(file / PER_FOLDER);
  const path = join(cwd, `package-${folder % 40}`, `module-${folder}`);
  if (file % PER_FOLDER === 0) mkdirSync(path, { recursive: true });
  writeFileSync(join(path, `file-${file}.ts`), `export const value = ${file};\n`.repeat(40));
}
writeFileSync(join(cwd, ".gitignore"), "node_modules/\ndist/\n*.log\n.env\n");
// Neither side trusts the times of a file that was written a moment ago.
await sleep(1500);
const env = { PATH: process.env.PATH, HOME: root, GIT_CONFIG_NOSYSTEM: "1" };
const git = (...args) => execFileSync("git", args, { cwd, env, encoding: "utf8" });
git("init", "-q", "-b", "main");
git("add", ".");
git("-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0", "commit", "-qm", "Add files");

const at = {};
const mark = (name) => () => {
  at[name] = performance.now();
};
const tools = [{ name: "nothing", description: "Does nothing.", parameters: {}, execute: mark("tool") }];
const replies = Array.from({ length: ROUNDS + 1 }, () => [{ toolCalls: [{ name: "nothing" }] }, "Done."]).flat();

async function open() {
  const options = { cwd, agentDir, env, tools, hooks: { beforeToolCall: mark("start") }, sessionKey: "bench" };
  const { session } = await createAgentSession({ ...scriptedModel(replies), ...options, checkpoints: true });
  session.subscribe(({ type }) => void (type === "tool_execution_end" && mark("end")()));
  return session;
}

async function checkpoints(session) {
  await session.prompt("Go.");
  assert.deepEqual(await session.diff(), []);
  return { before: at.tool - at.start, after: at.end - at.tool };
}

const session = await open();
const first = await checkpoints(session);
const rounds = [];
for (let round = 0; round < ROUNDS; round++) {
  const start = performance.now();
  assert.equal(git("status", "--porcelain"), "");
  rounds.push({ git: performance.now() - start, ...(await checkpoints(session)) });
}
await session.close();
const reopened = await checkpoints(await open());

const medianOf = (name) => median(rounds.map((round) => round[name]));
const rows = {
  "git status": medianOf("git"),
  "checkpoint before a call": medianOf("before"),
  "checkpoint after a call": medianOf("after"),
  "first checkpoint, which copies (once)": first.before,
  "first checkpoint after reopening (once)": reopened.before,
};
console.log(`${FILES} files, ${PER_FOLDER} to a folder; medians of ${ROUNDS}; ${git("--version").trim()}`);
for (const [name, ms] of Object.entries(rows)) console.log(`${name.padEnd(42)}${ms.toFixed(1).padStart(8)} ms`);
