// `npm run trial:kill [-- --kills 1000 --seed 1]`: kills a tool-heavy run at seeded random moments, and checks after
// each that the file opens, no message whose `message_end` was seen is lost, and no tool has run twice.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { createAgentSession, createProviderRuntime, messageText, SessionManager } from "loop-sdk";

const KILLS_PER_SESSION = 10;
/** A kill comes up to this long after the victim starts to open its session, or after its first message. */
const WINDOW_MS = 30;

const { values } = parseArgs({
  options: {
    kills: { type: "string", default: "1000" },
    seed: { type: "string", default: "1" },
    victim: { type: "string" },
    finish: { type: "boolean" },
  },
});

const digest = (value) => createHash("sha256").update(JSON.stringify(value)).digest("hex");
const random = (...names) => Number.parseInt(digest([values.seed, ...names]).slice(0, 8), 16) / 2 ** 32;
const place = (root) => ({ cwd: join(root, "work"), agentDir: join(root, "data"), sessionKey: "trial" });
/** The whole lines of a file in the workspace. */
const linesOf = (root, name) =>
  readFileSync(join(root, "work", name), "utf8")
    .split("\n")
    .slice(0, -1);

/** A call's id follows from its place in the history, so a run that had lost its place would repeat ids. */
function* reply(turn) {
  for (const [index, name] of ["count", "peek", "peek", "bash", "count"].entries()) {
    const id = `call_${turn}_${index}`;
    const padding = "é".repeat(random(id) ** 8 * 200_000);
    const args = name === "bash" ? { command: `echo ${id} >> effects` } : { id, padding };
    yield { type: "toolCall", id, name, arguments: args };
  }
}

async function victim(root) {
  const note = (name, line) => appendFileSync(join(root, "work", name), `${line}\n`);
  const execute = ({ id, padding }) => {
    note("effects", id);
    return `done ${padding.slice(0, 10_000)}`;
  };
  const tool = (name, readOnly) => ({ name, description: name, parameters: { type: "object" }, readOnly, execute });
  const modelRuntime = createProviderRuntime({
    id: "trial",
    kind: "host",
    models: [{ id: "trial", contextWindow: 100_000_000 }],
    stream: ({ messages }) => (values.finish ? ["finished"] : reply(messages.length)),
  });
  writeSync(1, "opening\n");
  const { session } = await createAgentSession({
    ...place(root),
    modelRuntime,
    tools: ["bash", tool("count", false), tool("peek", true)],
    permissionPreset: "workspace-write",
    maxTurns: 1e6,
  });
  session.subscribe(({ type, message }) => {
    if (type !== "message_end") return;
    note("seen", digest(message));
    writeSync(1, "message\n");
  });
  await (session.state.canResume ? session.resume() : session.prompt("work"));
}

function start(root, ...flags) {
  const args = [fileURLToPath(import.meta.url), "--victim", root, "--seed", values.seed, ...flags];
  const child = spawn(process.execPath, args, { env: { PATH: process.env.PATH }, stdio: ["ignore", "pipe", 2] });
  return { child, ended: once(child, "exit") };
}

async function kill(root, number) {
  const { child, ended } = start(root);
  const cue = random("cue", number) < 0.2 ? "opening" : "message";
  const cued = new Promise((resolve) => child.stdout.on("data", (text) => text.includes(cue) && resolve()));
  await Promise.race([cued, ended]);
  await sleep(random("delay", number) * WINDOW_MS);
  child.kill("SIGKILL");
  assert.equal((await ended)[1], "SIGKILL", "the run failed by itself");
}

async function inspect(root) {
  const [seen, effects] = [linesOf(root, "seen"), linesOf(root, "effects")];
  const manager = await SessionManager.open(place(root)).catch((error) => {
    if (error.code !== "SESSION_NOT_FOUND") throw error;
  });
  const messages = manager?.messages ?? [];
  const saved = new Set(messages.map(digest));
  const calls = messages.flatMap(({ role, content }) => (role === "assistant" ? content : []));
  const ids = calls.filter(({ type }) => type === "toolCall").map(({ id }) => id);
  assert.deepEqual(
    seen.filter((message) => !saved.has(message)),
    [],
    "a message was lost",
  );
  assert.equal(new Set(effects).size, effects.length, "a tool ran twice");
  assert.deepEqual(
    effects.filter((id) => !ids.includes(id)),
    [],
    "a tool ran before its call was saved",
  );
  return { messages, ids, seen, effects, torn: !!manager && readFileSync(manager.getSessionFile()).at(-1) !== 10 };
}

async function trial(kills) {
  const totals = { kills: 0, messagesSeen: 0, toolRuns: 0, interrupted: 0, tornTails: 0 };
  while (totals.kills < kills) {
    // If a check fails, the folder stays to be looked at.
    const root = mkdtempSync(join(tmpdir(), "loop-kill-"));
    mkdirSync(join(root, "work"));
    for (const name of ["seen", "effects"]) writeFileSync(join(root, "work", name), "");
    do {
      await kill(root, totals.kills++);
      totals.tornTails += Number((await inspect(root)).torn);
    } while (totals.kills < kills && totals.kills % KILLS_PER_SESSION > 0);

    const { child, ended } = start(root, "--finish");
    child.stdout.resume();
    assert.equal((await ended)[0], 0, "the run could not be finished");
    const { messages, ids, seen, effects } = await inspect(root);
    const results = messages.filter(({ role }) => role === "toolResult");
    assert.deepEqual(
      results.map(({ toolCallId }) => toolCallId),
      ids,
      "each call has one result",
    );
    assert.equal(messages.filter(({ role }) => role === "user").length, 1);
    assert.equal(messageText(messages.at(-1)), "finished");
    totals.messagesSeen += seen.length;
    totals.toolRuns += effects.length;
    totals.interrupted += results.filter((result) => messageText(result).includes("was interrupted")).length;
    rmSync(root, { recursive: true, force: true, maxRetries: 3 });
  }
  console.log(JSON.stringify(totals));
}

await (values.victim ? victim(values.victim) : trial(Number(values.kills)));
