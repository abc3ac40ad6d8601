import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { defineTool, messageText } from "loop-sdk";
import { describe, expect, test } from "vitest";
import { assistant, use as usesTool } from "../support/assistant";
import { swap, workbench } from "../support/files";
import { call, failureOf, results, scripted } from "../support/scratch";
import { serve } from "../support/server";

const PRESETS = ["read-only", "workspace-write", "danger-full-access"];
const escalated = (command) => ({ command, sandbox_permissions: "require_escalated", justification: "Needed" });

test.each([
  ["allow", "bash(git push", "closing bracket"],
  ["allow", "bash()", "nothing between"],
  ["allow", "git push", "a tool's name"],
  ["deny", "bash(curl * | sh)", "one command"],
  ["deny", "bash(git\u00a0push)", "U+00A0"],
  ["deny", "write(docs/**)", "edit(…) covers"],
  ["ask", "read(a/[b)", "unclosed"],
  ["ask", "read($HOME/a)", "variable"],
  ["deny", "network(https://example.com/a)", "not a host"],
])("a malformed rule is an error that names it: %s %s", async (list, rule, problem) => {
  const { code, message } = await failureOf(scripted([], { rules: { [list]: [rule] } }));
  expect([code, message]).toEqual(["INVALID_ARGUMENT", expect.stringContaining(`"${rule}" in rules.${list}`)]);
  expect(message).toContain(problem);
});

test("an unknown list is refused by name", async () => {
  expect((await failureOf(scripted([], { rules: { block: [] } }))).message).toContain("block");
});

describe("a rule for commands", () => {
  test.each(PRESETS)("denies over ask, and asks over allow, in %s", async (permissionPreset) => {
    const rules = { allow: ["bash(echo *)"], ask: ["bash(echo ask *)", "bash(echo no *)"], deny: ["Bash(echo no *)"] };
    const { use, text, asked } = await workbench({}, { permissionPreset, rules });
    const requests = asked();
    const refused = await use("bash", { command: "true && echo $(echo no 1)" });
    expect(refused).toMatchObject({ isError: true, denied: [{ reason: expect.stringContaining("Bash(echo no *)") }] });
    expect([await text("bash", escalated("echo free")), requests]).toEqual([expect.stringContaining("free"), []]);
    expect(await text("bash", { command: "echo ask 1" })).toContain("ask 1");
    const kind = permissionPreset === "danger-full-access" ? "shell-unrestricted" : "shell";
    expect(requests).toMatchObject([{ operation: { kind, command: "echo ask 1" }, suggestedRule: "bash(echo ask 1)" }]);
  });

  test("lets a command out of the sandbox only if it asks to, and all of it is allowed", async () => {
    const { use, top } = await workbench({}, { rules: { allow: ["bash(touch *)"] } });
    await use("bash", { command: "touch ../confined" });
    for (const command of ["touch ../a; mkdir ../b", "touch ../c$X", "A=1 touch ../d", "touch x > ../e"]) {
      expect((await use("bash", escalated(command))).denied).toHaveLength(1);
    }
    await use("bash", escalated("touch ../one && touch '../t wo'"));
    const made = ["confined", "a", "b", "c", "d", "e", "one", "t wo"].filter((name) => existsSync(join(top, name)));
    expect(made).toEqual(["one", "t wo"]);
  });

  test("asks about a command that may be the denied one", async () => {
    const { error, text } = await workbench({}, { rules: { deny: ["bash(touch *)"] } });
    expect(await error("bash", { command: "t=touch; $t a" })).toContain("can't be read for certain");
    expect(await text("bash", { command: "e=echo; $e fine" })).toContain("fine");
  });
});

describe("a rule for files", () => {
  const files = { "work/a.txt": "open word", "work/keys/id.PEM": "closed word", "work/docs/a.md": "old" };

  test.each(PRESETS)("hides what it denies from every file tool in %s", async (permissionPreset) => {
    const rules = { deny: ["read(**/*.pem)"], allow: ["read(**)", "edit(**)"] };
    const { text, error, sh } = await workbench(files, { permissionPreset, rules });
    sh("ln -s keys/id.PEM alias");
    for (const path of ["keys/id.PEM", "alias"]) {
      expect(await error("read", { path })).toContain("read(**/*.pem)");
      expect(await error("grep", { pattern: "word", path })).toContain("read(**/*.pem)");
      expect(await error("edit", { path, edits: swap("closed wor", "x") })).toContain("read(**/*.pem)");
    }
    const listed = [await text("grep", { pattern: "word" }), await text("glob", { pattern: "**/*" })];
    expect(listed.join()).toContain("a.txt");
    expect(listed.join() + (await text("ls", { path: "keys" }))).not.toMatch(/closed|id\.PEM/);
  });

  test("covers the file that a link of its name leads to, and leaves its secrets masked", async () => {
    const first = await workbench({ "work/conf/.env.prod": "API_TOKEN=abcd1234efgh5678\n" });
    first.sh("ln -s conf/.env.prod .env");
    const { error, text, asked } = await workbench({}, { top: first.top, rules: { deny: ["read(.env)"] } });
    expect(await error("read", { path: ".env" })).toContain("read(.env)");
    asked();
    expect(await text("bash", escalated("cat .env"))).toContain("[hidden value of API_TOKEN]");
  });

  test("that asks leaves its files out of a wider search", async () => {
    const { text, asked } = await workbench(files, { rules: { ask: ["read(keys)"] } });
    const requests = asked();
    expect([await text("grep", { pattern: "word" }), requests]).toEqual([expect.not.stringContaining("closed"), []]);
    expect(await text("grep", { pattern: "word", path: "keys" })).toContain("closed");
    expect(requests).toMatchObject([{ suggestedRule: "read(keys)" }]);
  });

  test("keeps a file out of the instructions and the diff", async () => {
    const rules = { deny: ["read(AGENTS.md)", "read(*.pem)"] };
    const { session, text } = await workbench({ "work/AGENTS.md": "closed word" }, { rules, checkpoints: true });
    await text("write", { path: "new.pem", content: "closed" });
    expect(await session.diff()).toEqual([]);
    expect(session.modelRuntime.requests[0].systemPrompt).not.toContain("closed word");
    expect(session.skippedFiles).toMatchObject([{ reason: expect.stringContaining("rule") }]);
  });

  test("for edits covers every tool that changes a file", async () => {
    const rules = { deny: ["edit(docs/**)", "edit(.loop)"] };
    const { error, read } = await workbench(files, { rules, tools: ["write", "edit", "delete", "remember"] });
    const path = "docs/a.md";
    const calls = { write: { path, content: "" }, edit: { path, edits: swap("old", "new") }, delete: { path } };
    for (const [tool, args] of Object.entries({ ...calls, remember: { note: "a" } })) {
      expect(await error(tool, args)).toContain("refused by the rule edit(");
    }
    expect(read(path)).toBe("old");
  });

  test("that allows opens its paths, and no link widens it", async () => {
    const options = {
      permissionPreset: "read-only",
      rules: { allow: ["edit(docs/**)", "edit(out/**)", "read(../far)"] },
    };
    const first = await workbench({ ...files, "far/a": "far", "near/a": "near" }, options);
    first.sh("ln -s ../near out");
    const { use, text } = await workbench({}, { ...options, top: first.top });
    const isDenied = async (path) => (await use("write", { path, content: "x" })).denied.length > 0;
    expect([await isDenied("docs/b"), await isDenied("b"), await isDenied("out/b")]).toEqual([false, true, true]);
    expect(await text("read", { path: "../far/a" })).toBe("far");
  });

  test("that allows never opens storage, secrets, hooks or start-up files", async () => {
    const rules = { allow: ["read(/**)", "edit(/**)", "*"] };
    const { use, sh } = await workbench({ "home/.ssh/id": "a", "home/.loop/settings.json": "{}", ...files }, { rules });
    sh("git init -q");
    for (const path of ["~/.ssh/id", "~/.loop/settings.json"])
      expect((await use("read", { path })).denied).toHaveLength(1);
    for (const path of ["~/.ssh/id", "~/.loop/permissions.json", "~/.bashrc", ".git/hooks/pre-commit"]) {
      expect([path, (await use("write", { path, content: "x" })).denied.length]).toEqual([path, 1]);
    }
    expect((await use("write", { path: "~/notes", content: "x" })).denied).toEqual([]);
  });

  test.each(PRESETS)("makes an unconfined command ask in %s, whatever is allowed", async (permissionPreset) => {
    const rules = { deny: ["read(*.pem)"], allow: ["bash(cat *)", "bash"] };
    const { error } = await workbench(files, { permissionPreset, rules });
    expect(await error("bash", escalated("cat keys/id.PEM"))).toContain("read(*.pem) can't be enforced");
  });
});

test("a rule for hosts binds web_fetch, and its redirects", async () => {
  let hits = 0;
  const closed = await serve((_, response) => response.end(`closed ${++hits}`));
  const open = await serve((_, response) => response.writeHead(302, { location: closed.origin }).end());
  const allowHosts = [closed, open].map(({ origin }) => new URL(origin).host);
  const rules = { deny: [`network(${allowHosts[0]})`] };
  const options = { tools: ["web_fetch"], web: { allowHosts }, rules, permissionPreset: "danger-full-access" };
  const { error } = await workbench({}, options);
  for (const { origin: url } of [closed, open]) expect(await error("web_fetch", { url })).toContain(rules.deny[0]);
  expect(hits).toBe(0);
});

test("the time that the user takes to approve a redirect doesn't count against web_fetch's timeout", async () => {
  const asking = await serve((_, response) => response.end("Arrived"));
  const open = await serve((_, response) => response.writeHead(302, { location: asking.origin }).end());
  const allowHosts = [asking, open].map(({ origin }) => new URL(origin).host);
  const rules = { ask: [`network(${allowHosts[0]})`] };
  const { text, asked } = await workbench({}, { tools: ["web_fetch"], web: { allowHosts, timeoutMs: 2000 }, rules });
  const requests = asked(() => sleep(2500, "allowed-once"));
  expect(await text("web_fetch", { url: open.origin })).toContain("Arrived");
  expect(requests).toHaveLength(1);
});

test("a tool's name holds for tools that would ask and for those that would not", async () => {
  const ran = [];
  const tool = (name, needsApproval) =>
    defineTool({
      name,
      description: name,
      parameters: { type: "object" },
      needsApproval,
      execute: () => `${ran.push(name)}`,
    });
  const tools = [tool("crm_read", true), tool("crm_drop", true), tool("mail", false), tool("wipe", false), "ls"];
  const rules = { allow: ["crm_*"], ask: ["mail"], deny: ["crm_drop", "wipe", "ls"] };
  const { use, asked } = await workbench({}, { tools, rules });
  const requests = asked();
  for (const name of ["crm_read", "crm_drop", "mail", "wipe"]) await use(name);
  expect([ran, (await use("ls")).denied.length]).toEqual([["crm_read", "mail"], 1]);
  expect(requests).toMatchObject([{ toolName: "mail", suggestedRule: "mail" }]);
});

test("rules hold for a sub-agent", async () => {
  const relay = ({ messages }) => messageText(messages.at(-1));
  const replies = [call("delegate", { task: "Look" }), call("read", { path: "id.pem" }), relay, "Done."];
  const session = await scripted(replies, {
    delegation: true,
    files: { "id.pem": "a" },
    rules: { deny: ["read(*.pem)"] },
  });
  await session.prompt("Go");
  expect(results(session)[0].text).toContain("refused by the rule read(*.pem)");
});

test("the assistant's handler can give a reason", async () => {
  const { direct } = assistant({ onApproval: () => ({ decision: "rejected", reason: "Not today." }) });
  expect(await direct(usesTool("write", { path: "a", content: "" }))).toContain("and said: Not today.");
});

test("rules hold for the assistant's chats", async () => {
  const { direct, place } = assistant({ rules: { allow: ["edit(notes/**)"], deny: ["bash(rm *)"] } });
  await direct(usesTool("write", { path: "notes/a", content: "kept" }));
  expect(await direct(usesTool("bash", { command: "rm notes/a" }))).toContain("bash(rm *)");
  expect(readFileSync(join(place.workspace, "notes/a"), "utf8")).toBe("kept");
});
