// Three workers answer many conversations while some are killed and one is paused. Then every journal is checked.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { messageText } from "loop-sdk";
import { startCluster } from "./cluster.mjs";
import { promptText } from "./model.mjs";

const PROMPTS = 3;
const HEARTBEAT_TIMEOUT_MS = 3_000;
/** Each prompt passes this many: a request, its tool, and another request. */
const POINTS = 3;

/**
 * Throws unless every prompt got one answer, in order, and no call ran twice. Gives what happened on the way.
 * @param {{ conversations: number, kills: number, seed: number }} options
 */
export async function chaos({ conversations, kills, seed }) {
  const cluster = await startCluster({ heartbeatTimeoutMs: HEARTBEAT_TIMEOUT_MS, delayMs: 50 });
  try {
    await Promise.all([1, 2, 3].map(() => cluster.start()));
    const faults = injectFaults(cluster, Math.floor(conversations * PROMPTS * POINTS * 0.9), kills, seed);
    const startedAt = performance.now();
    const keys = Array.from({ length: conversations }, (_, at) => `chat-${at}`);
    const results = await Promise.all(
      keys.map((key) => Promise.all(promptsOf(key).map((prompt) => cluster.loop.prompt(key, prompt)))),
    );
    const seconds = Math.round((performance.now() - startedAt) / 100) / 10;
    const counts = await faults();

    let interrupted = 0;
    const runs = cluster.runs();
    assert.equal(new Set(runs).size, runs.length, "A call ran twice.");
    for (const [at, key] of keys.entries()) {
      interrupted += checkJournal(key, await cluster.messages(key), results[at], runs);
    }
    return { answered: results.flat().length, toolRuns: runs.length, interrupted, ...counts, seconds };
  } finally {
    await cluster.close();
  }
}

const callOf = (key, at) => `${key}/${at}`;
const promptsOf = (key) => Array.from({ length: PROMPTS }, (_, at) => `count {"call":"${callOf(key, at)}"}`);

/** Gives the function that waits for the faults to be over, and counts them. */
function injectFaults(cluster, lastPoint, kills, seed) {
  const numbers = fc.noBias(fc.integer({ min: 1, max: lastPoint }));
  const [chosen] = fc.sample(fc.uniqueArray(numbers, { minLength: kills + 1, maxLength: kills + 1 }), {
    seed,
    numRuns: 1,
  });
  const due = chosen.map((point, at) => ({ point, pauses: at === 0 })).sort((a, b) => a.point - b.point);
  const counts = { killed: 0, paused: 0, fencedWrites: 0 };
  const [work, struck] = [[], new Set()];
  let [passed, sleeper] = [0, undefined];

  async function pause(worker) {
    sleeper = worker;
    worker.kill("SIGSTOP");
    counts.paused++;
    await sleep(4 * HEARTBEAT_TIMEOUT_MS);
    worker.kill("SIGCONT");
    // It is spared until it has tried to write.
    await sleep(2_000);
    struck.delete(worker);
  }

  async function kill(worker, point) {
    // The delay spreads the deaths over the steps that follow a point.
    await sleep(point % 80);
    await cluster.stop(worker);
    counts.killed++;
    await cluster.start();
  }

  cluster.points.on("point", ({ point, error }, worker) => {
    if (point === "settled" && worker === sleeper && /another writer/i.test(error)) counts.fencedWrites++;
    if (point !== "model" && point !== "tool") return;
    if (++passed < (due[0]?.point ?? Number.POSITIVE_INFINITY) || struck.has(worker)) return;
    const fault = due.shift();
    struck.add(worker);
    work.push(fault.pauses ? pause(worker) : kill(worker, fault.point));
  });
  return () => Promise.all(work).then(() => counts);
}

/** Gives the number of calls that a death cut short. */
function checkJournal(key, messages, results, runs) {
  // A request that a worker gave up on leaves a failed reply, which is no answer and never goes to a model.
  const kept = messages.filter(({ stopReason }) => stopReason !== "aborted");
  const roles = promptsOf(key).flatMap(() => ["user", "assistant", "toolResult", "assistant"]);
  assert.deepEqual(
    kept.map(({ role }) => role),
    roles,
    key,
  );
  let interrupted = 0;
  for (const [at, prompt] of promptsOf(key).entries()) {
    const [asked, , result, answer] = kept.slice(4 * at);
    assert.equal(promptText(asked), prompt);
    assert.equal(messageText(answer), `${prompt} -> ${messageText(result)}`);
    assert.equal(results[at].text, messageText(answer));
    if (result.isError) assert.match(messageText(result), /interrupted/);
    else assert.ok(runs.includes(callOf(key, at)), `${prompt} has a result, but never ran.`);
    interrupted += Number(result.isError);
  }
  return interrupted;
}
