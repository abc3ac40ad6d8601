// What sessions cost to hold and to churn, on Linux. It fails if a bound is passed.
//
//   node --expose-gc bench/soak.mjs idle [sessions]   holds that many open, idle and empty
//   node --expose-gc bench/soak.mjs churn [prompts]   opens, prompts, aborts, disposes and drops them

import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createAgentSession } from "loop-sdk";
import { fileName, fileProof, job } from "./yardstick/jobs.mjs";
import { startModel } from "./yardstick/start-model.mjs";

const AT_ONCE = 25;
const SAMPLES = 10;

const root = mkdtempSync(join(tmpdir(), "loop-soak-"));
process.on("exit", () => rmSync(root, { recursive: true, force: true }));
const cwd = join(root, "work");
mkdirSync(cwd);
writeFileSync(join(cwd, fileName(0)), fileProof(0));
const env = { ...process.env, LOOP_AI_PROVIDER: "local", LOOP_AI_BASE_URL: await startModel(), LOOP_MODEL: "m" };
const open = async () => (await createAgentSession({ cwd, agentDir: join(root, "data"), env })).session;

async function sample() {
  // A session's native half is freed a turn after its JavaScript half, and its history a turn after that.
  for (let round = 0; round < 4; round++) {
    globalThis.gc();
    await sleep(20);
  }
  const threads = readdirSync("/proc/self/task");
  const children = threads.flatMap((id) => {
    try {
      return readFileSync(`/proc/self/task/${id}/children`, "utf8").match(/\d+/g) ?? [];
    } catch {
      return [];
    }
  });
  const mib = Math.round(process.memoryUsage.rss() / 2 ** 20);
  return { mib, descriptors: readdirSync("/proc/self/fd").length, threads: threads.length, children: children.length };
}

async function idle(count = 5000) {
  (await open()).dispose();
  await sample();
  const [before, sessions] = [process.memoryUsage.rss(), []];
  try {
    while (sessions.length < count) sessions.push(await open());
  } catch (error) {
    for (const session of sessions) session.dispose();
    assert.match(error.message, /limit on open files/);
    return console.log(`Stopped at ${sessions.length} sessions: ${error.message}`);
  }
  await sample();
  const kib = (process.memoryUsage.rss() - before) / 1024 / sessions.length;
  console.log(`${sessions.length} idle sessions, ${kib.toFixed(1)} KiB each`);
  assert.ok(kib < 100);
}

async function converse(n) {
  const session = await open();
  const aborts = n % 5 === 1;
  if (aborts) session.subscribe(({ type }) => type === "message_update" && session.abort());
  const prompt = aborts ? job("text", 500) : job(n % 20 === 0 ? "bash" : "read", 1);
  const outcome = await session.prompt(prompt).then(
    ({ stopReason }) => stopReason,
    ({ code }) => code,
  );
  assert.equal(outcome, aborts ? "ABORTED" : "stop");
  if (n % 3 === 0) session.dispose();
  else if (n % 3 === 1) await session.close();
}

async function churn(count = 50_000) {
  const samples = [];
  for (let n = 0; n < count; ) {
    const end = n + count / SAMPLES;
    const worker = async () => {
      while (n < end) await converse(n++);
    };
    await Promise.all(Array.from({ length: AT_ONCE }, worker));
    samples.push({ prompts: n, ...(await sample()) });
  }
  console.table(samples);
  const peak = (name, part) => Math.max(...part.map((figures) => figures[name]));
  for (const name of ["mib", "descriptors", "threads", "children"]) {
    const [early, late] = [peak(name, samples.slice(0, SAMPLES / 2)), peak(name, samples.slice(SAMPLES / 2))];
    assert.ok(late <= early * 1.15 + 10, `${name} grew from ${early} to ${late}`);
  }
}

const [mode, size] = process.argv.slice(2);
await { idle, churn }[mode](size && Number(size));
