import { existsSync } from "node:fs";
import { join } from "node:path";
import { createBashTool, SessionManager } from "loop-sdk";
import { scriptedModel } from "loop-sdk/testing";
import { expect, test } from "vitest";
import { workbench } from "../support/files";
import { call, eventsOf, failureOf, opened, results, scratch } from "../support/scratch";

const always = () => "allowed-session";
const escalated = (command) => ({ command, sandbox_permissions: "require_escalated", justification: "Needed" });
const write = (content) => call("write", { path: "a", content });

/** Opens one saved session again and again. */
function reopener() {
  const place = { cwd: scratch(), agentDir: scratch(), sessionKey: "k" };
  return (replies, options) => opened({ ...place, ...scriptedModel(replies), ...options });
}

async function granted(open, options = {}) {
  const session = await open([write("1"), "Done."], options);
  session.registerApprovalHandler(always);
  await session.prompt("Go");
  return session;
}

test("a grant covers what its request suggested, and no more", async () => {
  const files = { "far/a": "a", "far/b": "b", "other/a": "c" };
  const { text, asked, session, top } = await workbench(files, { permissionPreset: "read-only" });
  const requests = asked(always);
  for (const _ of [1, 2]) {
    await text("write", { path: "[id].txt", content: `${Math.random()}` });
    await text("grep", { pattern: "a", path: "../far" });
    await text("read", { path: "../far/b" });
    await text("read", { path: "../other/a" });
    for (const command of ["echo a > ../x", "echo *", "echo b"]) await text("bash", escalated(command));
  }
  const rules = ["edit([[]id[]].txt)", `read(${top}/far)`, `read(${top}/other/a)`];
  rules.push("bash(echo a > ../x)", "bash(=echo *)", "bash(echo b)");
  expect([requests.map(({ suggestedRule }) => suggestedRule), session.listGrants()]).toEqual([rules, rules]);

  const ruled = await workbench({}, { top, permissionPreset: "read-only", rules: { allow: rules } });
  expect((await ruled.use("write", { path: "[id].txt", content: "" })).denied).toEqual([]);
  for (const command of ["echo a > ../x", "echo *", "echo b"]) await ruled.text("bash", escalated(command));
  expect((await ruled.use("bash", escalated("echo c"))).denied).toHaveLength(1);
});

test("a grant for a confined command answers its ask rule, and doesn't let it out", async () => {
  const { text, asked } = await workbench({}, { rules: { ask: ["bash(echo *)"] } });
  const requests = asked(always);
  for (const args of [{ command: "echo a" }, { command: "echo a" }, escalated("echo a")]) await text("bash", args);
  expect(requests.map(({ operation }) => operation.kind)).toEqual(["shell", "shell-unrestricted"]);
});

test("a change to Loop's storage is asked about each time", async () => {
  const { text, asked, session } = await workbench();
  const requests = asked(always);
  for (const content of ["1", "2"]) await text("write", { path: "~/.loop/permissions.json", content });
  expect([requests.map(({ suggestedRule }) => suggestedRule), session.listGrants()]).toEqual([
    [undefined, undefined],
    [],
  ]);
});

test("a grant and its revocation survive a reopen", async () => {
  const open = reopener();
  await (await granted(open)).close();
  const second = await open([write("2"), "Done."]);
  expect([second.listGrants(), (await second.prompt("Go")).denied]).toEqual([["edit(a)"], []]);
  expect([await second.revokeGrant("edit(a)"), await second.revokeGrant("edit(a)")]).toEqual([true, false]);
  await second.close();
  const third = await open([write("3"), "Done."]);
  expect([third.listGrants(), (await third.prompt("Go")).denied.length]).toEqual([[], 1]);
});

test.each([{ deferredApprovals: false }, { rules: { ask: ["edit(a)"] } }, { rules: { deny: ["edit(a)"] } }])(
  "a saved grant doesn't count with %j",
  async (options) => {
    const open = reopener();
    await (await granted(open)).close();
    expect((await (await open([write("2"), "Done."], options)).prompt("Go")).denied).toHaveLength(1);
  },
);

test("a rewind keeps a grant, and a fork has none", async () => {
  const open = reopener();
  const session = await granted(open, { checkpoints: true });
  const fork = await SessionManager.fork(session.sessionFile);
  expect((await opened({ sessionManager: fork, agentDir: scratch(), ...scriptedModel([]) })).listGrants()).toEqual([]);
  await session.rewind();
  await session.close();
  expect((await open([])).listGrants()).toEqual(["edit(a)"]);
});

test("a deferred request can be granted, or rejected with a reason, after a reopen", async () => {
  for (const answer of [{ decision: "allowed-session" }, { decision: "rejected", reason: "Use b instead." }]) {
    const open = reopener();
    const first = await open([write("1")]);
    first.registerApprovalHandler(() => "deferred");
    await failureOf(first.prompt("Go"));
    const [{ sessionId, requestId }] = first.state.pendingApprovals;
    first.respondToApproval({ sessionId, requestId, ...answer });
    await first.close();
    const second = await open(["Done."]);
    await second.resume();
    expect(second.listGrants()).toEqual(answer.reason ? [] : ["edit(a)"]);
    if (answer.reason) expect(results(second)[0].text).toContain(answer.reason);
  }
});

test("a handler's reason reaches the model and the listeners, and goes only with a rejection", async () => {
  const { error, asked, session, cwd } = await workbench({}, { permissionPreset: "read-only" });
  const events = eventsOf(session);
  asked(() => ({ decision: "rejected", reason: "Use b instead." }));
  expect(await error("write", { path: "a", content: "" })).toMatch(/rejected it, and said: Use b instead\.$/);
  expect(events.find(({ type }) => type === "approval_resolved").result.reason).toBe("Use b instead.");
  expect(existsSync(join(cwd, "a"))).toBe(false);
  const misplaced = { sessionId: "a", requestId: "b", decision: "allowed-once", reason: "c" };
  expect(() => session.respondToApproval(misplaced)).toThrow(/only with the decision "rejected"/);
});

test("an allow rule or a grant lets a command out of the sandbox in one folder only", async () => {
  const rules = { allow: ["bash(touch *)", "bash(mkdir exact)"] };
  const { text, asked, top } = await workbench({ "far/a": "" }, { permissionPreset: "workspace-write", rules });
  const requests = asked(always);
  for (const command of ["touch made", "mkdir exact", "ls"]) await text("bash", escalated(command));
  for (const command of ["touch made", "mkdir exact", "ls", "ls"]) {
    await text("bash", { ...escalated(command), cwd: "../far" });
  }
  expect(requests.map(({ suggestedRule }) => suggestedRule)).toEqual([
    "bash(ls)",
    ...["touch made", "mkdir exact", "ls"].map((command) => `bash(cd '${top}/far' && ${command})`),
  ]);
});

test("for a tool with a folder of its own, the suggested rule allows the call and a rule for the workspace doesn't", async () => {
  const [cwd, far] = [scratch(), scratch()];
  async function suggested(allow, more = {}) {
    const replies = [call("bash", { ...escalated("ls"), ...more }), "Done."];
    const options = { cwd, tools: [createBashTool(far)], permissionPreset: "workspace-write", rules: { allow } };
    const session = await opened({ ...options, ...scriptedModel(replies) });
    const rules = [];
    session.registerApprovalHandler(({ suggestedRule }) => rules.push(suggestedRule) && "allowed-once");
    await session.prompt("go");
    return rules;
  }
  const rule = `bash(cd '${far}' && ls)`;
  expect(await suggested(["bash(ls)"])).toEqual([rule]);
  expect(await suggested([rule])).toEqual([]);
  expect(await suggested([rule], { cwd })).toEqual(["bash(ls)"]);
  expect(await suggested(["bash(ls)"], { cwd })).toEqual([]);
});
