import { once } from "node:events";
import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { chaos } from "../../scripts/cluster/chaos.mjs";
import { startCluster } from "../../scripts/cluster/cluster.mjs";
import { failureOf } from "../support/scratch";

async function cluster(workers) {
  const started = await startCluster();
  onTestFinished(() => started.close());
  await Promise.all(Array.from({ length: workers }, () => started.start()));
  return started;
}

test("with workers killed and one paused, every prompt has one answer, in order, and no call runs twice", async () => {
  const counts = await chaos({ conversations: 12, kills: 2, seed: 1 });
  expect(counts).toMatchObject({ answered: 36, killed: 2, paused: 1 });
  expect(counts.fencedWrites).toBeGreaterThan(0);
}, 150_000);

test("an approval outlives every worker, and then the write is made once", async () => {
  const { loop, cwd, workers, start, stop, messages, workflow } = await cluster(2);
  const [file, id] = [join(cwd, "a.txt"), "first"];
  const asked = await failureOf(loop.prompt("chat", 'write {"path":"a.txt","content":"new"}', { id }));
  expect(asked.code).toBe("APPROVAL_PENDING");
  const next = await loop.send("chat", "And then?");
  expect((await workflow("chat").describe()).raw.pendingActivities).toEqual([]);

  await Promise.all([...workers].map((worker) => stop(worker)));
  await start();
  const [{ requestId, operation }] = await loop.pendingApprovals("chat");
  expect([operation, existsSync(file)]).toMatchObject([{ kind: "file-write", target: file }, false]);
  const misplaced = await failureOf(
    loop.respondToApproval("chat", { requestId, decision: "allowed-once", reason: "a" }),
  );
  expect(misplaced.code).toBe("INVALID_ARGUMENT");
  const answers = [1, 2].map(() => loop.respondToApproval("chat", { requestId, decision: "allowed-session" }));
  expect((await Promise.all(answers)).sort()).toEqual([false, true]);

  expect((await loop.result("chat", id)).denied).toEqual([]);
  const { ino, mtimeMs } = statSync(file);
  expect((await loop.result("chat", next)).text).toBe("And then?");
  await loop.prompt("chat", "The same id again", { id });
  expect([readFileSync(file, "utf8"), statSync(file)]).toMatchObject(["new", { ino, mtimeMs }]);
  const roles = (await messages("chat")).map(({ role }) => role);
  expect(roles.join()).toBe("user,assistant,toolResult,assistant,user,assistant");
}, 150_000);

test("a question outlives every worker, and its answer reaches the model", async () => {
  const { loop, workers, start, stop } = await cluster(1);
  const prompt = 'request_user_input {"questions":[{"title":"Which?"}]}';
  const asked = await failureOf(loop.prompt("chat", prompt, { id: "first" }));
  expect([asked.code, asked.message]).toEqual(["APPROVAL_PENDING", expect.stringContaining("pendingUserInputs")]);
  await Promise.all([...workers].map((worker) => stop(worker)));
  await start();
  const [{ requestId, questions }] = await loop.pendingUserInputs("chat");
  const respond = (text) =>
    loop.respondToUserInput("chat", { requestId, answers: [{ questionId: questions[0].id, type: "text", text }] });
  expect([await respond(" "), await respond("Blue"), await respond("Red")]).toEqual([false, true, false]);
  expect((await loop.result("chat", "first")).text).toContain('"text":"Blue"');
}, 150_000);

test("with no worker up, a prompt that is aborted and sent again runs", async () => {
  const { loop, start } = await cluster(0);
  await loop.send("chat", "First", { id: "a" });
  await loop.abort("chat", "a");
  await loop.send("chat", "Second", { id: "a" });
  await start();
  expect((await loop.result("chat", "a")).text).toBe("Second");
}, 150_000);

test("a worker that is told to stop finishes the tool in hand, and another goes on", async () => {
  const { loop, points, start, stop, runs } = await cluster(1);
  const [answer, inTool] = [loop.prompt("chat", 'count {"call":"a","ms":1500}'), once(points, "tool")];
  const [, worker] = await inTool;
  const settled = once(points, "settled");
  await Promise.all([stop(worker, "SIGTERM"), start()]);
  expect((await settled)[0].error).toMatch(/aborted/);
  expect([(await answer).text, runs()]).toEqual([expect.stringMatching(/-> counted$/), ["a"]]);
}, 150_000);

test("a plain budget holds for a whole prompt, through an approval and a takeover", async () => {
  const { loop, points, workers, start, stop } = await cluster(1);
  await failureOf(loop.prompt("capped", 'ask {"tokens":14900}', { id: "first" }));
  const [{ requestId }] = await loop.pendingApprovals("capped");
  await loop.respondToApproval("capped", { requestId, decision: "allowed-once" });
  expect.soft(await loop.result("capped", "first").catch(({ code }) => code)).toBe("BUDGET_EXCEEDED");

  const inTool = once(points, "tool");
  const id = await loop.send("capped", 'count {"tokens":14900,"ms":60000}');
  await inTool;
  // What was spent goes with the next heartbeat.
  await sleep(2_000);
  await stop([...workers][0]);
  await start();
  expect(await loop.result("capped", id).catch(({ code }) => code)).toBe("BUDGET_EXCEEDED");
  expect((await loop.prompt("capped", "A new prompt")).text).toBe("A new prompt");
}, 150_000);
