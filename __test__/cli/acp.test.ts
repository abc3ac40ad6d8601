import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect, test, vi } from "vitest";
import { command, MAIN_JOB } from "../support/command";
import { editor } from "../support/editor";
import { httpMock, isAlive, mock, PIXEL } from "../support/mcp";
import { call, failureOf, scratch } from "../support/scratch";
import { modelServer } from "../support/server";

const WRITABLE = ["--permission-preset", "workspace-write"];
const write = (path, content = "x") => call("write", { path, content });
const until = (check) => vi.waitFor(() => expect(check()).toBeTruthy(), { timeout: 20_000 });
const never = () => new Promise(() => {});
const textsOf = ({ content }) => content.flatMap((item) => item.content?.text ?? []).join("");

async function start(replies, { files, env, ...options } = {}) {
  const server = await modelServer(replies);
  const shared = { ...server.env, LOOP_DATA_DIR: scratch(), ...env };
  const client = await editor({ env: shared, ...options });
  return { server, client, env: shared, session: await client.open({ cwd: scratch(files) }) };
}

test("an editor runs a whole task, and another process loads it and goes on", async () => {
  const todo = call("todo", { items: [{ text: "Fix the sum", status: "in_progress" }] });
  const replies = [...MAIN_JOB.replies.slice(0, 3), todo, { thinking: "It ran.", text: ["Fix", "ed."] }, "Again."];
  const { server, client, session, env } = await start(replies, { files: MAIN_JOB.files });
  expect(client.info).toMatchObject({ protocolVersion: 1, agentCapabilities: { loadSession: true } });
  expect(session.modes.currentModeId).toBe("read-only");
  expect(await session.prompt("Fix it")).toBe("end_turn");
  MAIN_JOB.check(session.cwd, server);

  const path = join(session.cwd, "answer.sh");
  const diff = { type: "diff", path, oldText: "echo $((6 * 9))\n", newText: "echo $((6 * 7))\n" };
  const shown = [
    { kind: "read", title: "read answer.sh", status: "completed", locations: [{ path }] },
    { kind: "edit", status: "completed", locations: [{ path, line: 1 }], content: [diff] },
    { kind: "execute", title: "sh answer.sh", status: "completed", content: [{ content: { text: "```\n42\n```" } }] },
    { kind: "think" },
  ];
  const entries = [{ content: "Fix the sum", status: "in_progress", priority: "medium" }];
  expect(client.calls()).toMatchObject(shown);
  expect(client.asked).toMatchObject([{ toolCall: { toolCallId: client.calls()[1].toolCallId, content: [{}, diff] } }]);
  expect([client.textOf(), client.textOf("agent_thought_chunk")]).toEqual(["Fixed.", "It ran."]);
  expect(client.ofKind("plan")).toMatchObject([{ entries }]);
  expect(client.ofKind("usage_update").at(-1).used).toBeGreaterThan(0);
  await session.setMode("workspace-write");
  expect(await client.hangUp()).toMatchObject({ code: 0, stderr: "" });

  const [later, { sessionId, cwd }] = [await editor({ env }), session];
  expect((await later.agent.request("session/list", { cwd })).sessions).toMatchObject([
    { sessionId, cwd, title: "Fix it" },
  ]);
  const loaded = await later.open({ sessionId, cwd });
  expect(loaded.modes.currentModeId).toBe("workspace-write");
  expect(later.calls()).toMatchObject(shown);
  expect([later.textOf("user_message_chunk"), later.textOf()]).toEqual(["Fix it", "Fixed."]);
  expect(later.ofKind("plan")).toMatchObject([{ entries }]);
  expect(await loaded.prompt("More")).toBe("end_turn");
  expect(server.requests.at(-1).text).toContain("Fix it");
});

test("a session that is loaded while it closes is open afterwards, and keeps a mode stricter than the flag", async () => {
  const { client, session } = await start(["One.", "Two."], { args: WRITABLE });
  const { sessionId, cwd } = session;
  await session.prompt("Go");
  expect(client.ofKind("session_info_update")).toMatchObject([{ title: "Go" }]);
  await session.setMode("read-only");
  const [, loaded] = await Promise.all([
    client.agent.request("session/close", { sessionId }),
    client.open({ sessionId, cwd }),
  ]);
  expect([loaded.modes.currentModeId, await loaded.prompt("More")]).toEqual(["read-only", "end_turn"]);
});

test("a mistyped preset is refused, for a new session and for a saved one", async () => {
  const { client, session, env } = await start(["One."]);
  await session.prompt("Go");
  await client.hangUp();
  const later = await editor({ env, args: ["--permission-preset", "readonly"] });
  for (const request of [{}, { sessionId: session.sessionId, cwd: session.cwd }]) {
    await expect(later.open(request)).rejects.toThrow('Invalid permission preset "readonly"');
  }
});

describe("permission", () => {
  test("'always' covers the same request again, and no other", async () => {
    const replies = [write("a.txt", "1"), write("a.txt", "2"), write("b.txt"), "Done."];
    const answers = ["allow_always", "reject_once"];
    const { client, session } = await start(replies, { choose: () => answers.shift() });
    await session.prompt("Go");
    expect(client.asked.map(({ options }) => options[1].name)).toEqual([
      "Always allow edit(a.txt)",
      "Always allow edit(b.txt)",
    ]);
    expect([readFileSync(join(session.cwd, "a.txt"), "utf8"), existsSync(join(session.cwd, "b.txt"))]).toEqual([
      "2",
      false,
    ]);
    expect(client.calls().map(({ status }) => status)).toEqual(["completed", "completed", "failed"]);
  });

  test.each([
    ["a cancelled request", () => undefined],
    ["an option that was not offered", () => "deferred"],
    ["an error", () => Promise.reject(new Error("No window"))],
  ])("%s is a no", async (_, choose) => {
    const { session } = await start([write("a.txt"), "Done."], { choose });
    expect([await session.prompt("Go"), existsSync(join(session.cwd, "a.txt"))]).toEqual(["end_turn", false]);
  });

  test("a request shows the whole command, as text", async () => {
    const script = `echo ${"a".repeat(300)}\n\`\`\`\n![x](y) \u202e`;
    const escalated = call("bash", { command: script, sandbox_permissions: "require_escalated", justification: "Why" });
    const { client, session } = await start([escalated, "Done."], { choose: () => "reject_once" });
    await session.prompt("Go");
    const text = textsOf(client.asked[0].toolCall);
    expect(text).toMatch(/^````\n.*Run with no sandbox.*\n````$/s);
    expect(text).toContain(script.replace("\u202e", "\\u202e"));
  });
});

test("diffs show new, deleted and changed files, and one that can't be whole says so", async () => {
  const lines = Array.from({ length: 40 }, (_, index) => `line ${index + 1}\n`).join("");
  const input = "*** Begin Patch\n*** Add File: é new.txt\n+new\n*** Delete File: old.txt\n*** End Patch";
  const edits = [10, 30].map((line) => ({ oldText: `line ${line}\n`, newText: "++ changed\n" }));
  const replies = [
    call("apply_patch", { input }),
    call("edit", { path: "long.txt", edits }),
    write("empty.txt", ""),
    write("big.txt", "a line of text\n".repeat(10_000)),
    "Done.",
  ];
  const args = [...WRITABLE, "--tools", "apply_patch,edit,write"];
  const { client, session } = await start(replies, { args, files: { "old.txt": "-- old", "long.txt": lines } });
  await session.prompt("Go");
  const [patched, edited, empty, big] = client.calls();
  const at = (name) => join(session.cwd, name);
  expect(patched.content).toEqual([
    { type: "diff", path: at("é new.txt"), oldText: null, newText: "new\n" },
    { type: "diff", path: at("old.txt"), oldText: "-- old", newText: "" },
  ]);
  const applied = edited.content.reduce((text, { oldText, newText }) => text.replace(oldText, newText), lines);
  expect([edited.content.length, applied]).toEqual([2, readFileSync(at("long.txt"), "utf8")]);
  expect(empty.content).toEqual([{ type: "diff", path: at("empty.txt"), oldText: null, newText: "" }]);
  expect(textsOf(big)).toMatch(/^```diff\n.*more bytes of this diff are not shown/s);
});

test("a command's output shows while it runs", async () => {
  const slow = call("bash", { command: "echo one; sleep 0.5; echo two; sleep 60" });
  const { client, session } = await start([slow]);
  const prompted = session.prompt("Go");
  await until(() => client.calls()[0]?.content && textsOf(client.calls()[0]) === "```\none\ntwo\n```");
  await session.cancel();
  expect([await prompted, client.calls()[0].status]).toEqual(["cancelled", "failed"]);
});

describe("cancel", () => {
  test("stops the wait for the model, and a prompt sent right after it runs", async () => {
    const { server, client, session } = await start([never, "Next."]);
    const first = session.prompt("Go");
    await until(() => server.requests.length);
    void session.cancel();
    expect(await Promise.all([first, session.prompt("Again")])).toEqual(["cancelled", "end_turn"]);
    expect(client.textOf()).toBe("Next.");
  });

  test("counts when it comes right behind the prompt", async () => {
    const { session } = await start(never);
    expect((await Promise.all([session.prompt("Go"), session.cancel()]))[0]).toBe("cancelled");
  });

  test("needs no answer to an open request for permission", async () => {
    const { client, session } = await start([write("a.txt")], { choose: never });
    const prompted = session.prompt("Go");
    await until(() => client.asked.length);
    await session.cancel();
    expect([await prompted, existsSync(join(session.cwd, "a.txt"))]).toEqual(["cancelled", false]);
  });

  test("leaves other sessions running", async () => {
    let release;
    const { server, client, session } = await start([never, () => new Promise((resolve) => (release = resolve))]);
    const [other, first] = [await client.open(), session.prompt("One")];
    await until(() => server.requests.length);
    const second = other.prompt("Two");
    await until(() => release);
    await session.cancel();
    expect(await first).toBe("cancelled");
    release("Fine.");
    expect([await second, client.ofKind("agent_message_chunk")[0].of]).toEqual(["end_turn", other.sessionId]);
  });
});

describe("modes", () => {
  const submit = (markdown) => call("submit_plan", { title: "Add a file", markdown });

  test("a plan is revised, accepted and carried out", async () => {
    const answers = ["reject_once", "allow_always"];
    const replies = [submit("Write b."), submit("Write a."), write("a.txt"), "Done."];
    const { server, client, session } = await start(replies, { choose: () => answers.shift() });
    const request = { sessionId: session.sessionId, configId: "mode", value: "plan" };
    expect((await client.agent.request("session/set_config_option", request)).configOptions[0].currentValue).toBe(
      "plan",
    );
    expect(await session.prompt("Plan it")).toBe("end_turn");
    expect(server.requests[0].body.tools.map((tool) => tool.function.name)).not.toContain("write");
    expect(await session.prompt("Call it a")).toBe("end_turn");
    expect(client.asked.map(({ toolCall }) => [toolCall.kind, textsOf(toolCall)])).toEqual([
      ["switch_mode", "# Add a file\n\nWrite b."],
      ["switch_mode", "# Add a file\n\nWrite a."],
    ]);
    expect(client.ofKind("current_mode_update").map((update) => update.currentModeId)).toEqual([
      "plan",
      "workspace-write",
    ]);
    expect(existsSync(join(session.cwd, "a.txt"))).toBe(true);
  });

  test("a plain yes to a plan doesn't raise the preset", async () => {
    const answers = ["allow_once", "reject_once"];
    const options = { args: ["--plan"], choose: () => answers.shift() };
    const { session } = await start([submit("Write a."), write("a.txt"), "Refused."], options);
    await session.prompt("Plan it");
    expect([answers, existsSync(join(session.cwd, "a.txt"))]).toEqual([[], false]);
  });

  test("a freer mode that is chosen during a task holds from its next step", async () => {
    const choose = () => session.setMode("workspace-write").then(() => "allow_once");
    const { client, session } = await start([write("a.txt"), write("b.txt"), "Done."], { choose });
    expect([await session.prompt("Go"), client.asked.length, client.textOf()]).toEqual(["end_turn", 1, "Done."]);
    expect(client.calls().map(({ status }) => status)).toEqual(["completed", "completed"]);
  });

  test("a stricter mode holds at once", async () => {
    const late = () => session.setMode("read-only").then(() => write("a.txt"));
    const { client, session } = await start([late, write("a.txt"), "Refused."], {
      args: WRITABLE,
      choose: () => "reject_once",
    });
    expect([await session.prompt("Go"), existsSync(join(session.cwd, "a.txt"))]).toEqual(["end_turn", false]);
    expect(client.textOf()).toBe("Refused.");
  });
});

test("a prompt's images, embedded files and links reach the model", async () => {
  const { server, session } = await start(["Seen."]);
  const uri = (name) => pathToFileURL(join(session.cwd, name)).href;
  await session.prompt([
    { type: "text", text: "Compare" },
    { type: "resource_link", name: "a b.ts", uri: uri("a b.ts") },
    { type: "text", text: " with" },
    { type: "resource", resource: { uri: `${uri("c.md")}#L1:2`, text: "```\nunsaved" } },
    { type: "image", data: PIXEL, mimeType: "image/png" },
    { type: "resource", resource: { uri: uri("d.png"), blob: PIXEL, mimeType: "image/png" } },
  ]);
  const { content } = server.requests[0].body.messages.findLast(({ role }) => role === "user");
  expect(content[0].text).toContain(
    `Compare ${session.cwd}/a b.ts with\n\n${session.cwd}/c.md#L1:2:\n\`\`\`\`\n\`\`\`\nunsaved\n\`\`\`\``,
  );
  expect(content.filter(({ type }) => type === "image_url")).toHaveLength(2);
});

test("the editor's MCP servers are used, a broken one is reported, and they end with the session", async () => {
  const [local, remote] = [mock(), await httpMock()];
  const server = await modelServer([call("mcp_local_do"), call("mcp_remote_do"), "Done."]);
  const client = await editor({ env: server.env, capabilities: { session: { notices: {} } } });
  const { sessionId, prompt } = await client.open({
    mcpServers: [
      { name: "local", command: local.config.command, args: local.config.args, env: [{ name: "A", value: "1" }] },
      { type: "http", name: "remote", url: remote.url, headers: [{ name: "X-Team", value: "blue" }] },
      { name: "broken", command: process.execPath, args: ["-e", "process.exit(3)"], env: [] },
    ],
  });
  await prompt("Go");
  expect([local.received("tools/call").length, remote.received("tools/call")[0].headers["x-team"]]).toEqual([
    1,
    "blue",
  ]);
  expect(client.asked).toHaveLength(2);
  expect(client.ofKind("notice")[0].title).toContain("The MCP server broken failed.");
  await client.agent.request("session/close", { sessionId });
  expect(local.pids().map(isAlive)).toEqual([false]);
});

test("limits are stop reasons, and failures are errors with their message", async () => {
  const refusal = { status: 401, body: { error: { message: "No such luck" } } };
  const replies = [call("ls"), { text: "Half", cutOff: true }, refusal, "Fine."];
  const { client, session } = await start(replies, { args: ["--max-turns", "1"] });
  expect([await session.prompt("One"), await session.prompt("Two")]).toEqual(["max_turn_requests", "max_tokens"]);
  const { cwd } = session;
  for (const [work, code, message] of [
    [() => session.prompt("Three"), -32603, "No such luck"],
    [() => session.prompt([{ type: "audio", data: "AAAA", mimeType: "audio/wav" }]), -32602, "can't have audio"],
    [() => session.setMode("yolo"), -32602, "The modes are plan, read-only"],
    [() => client.open({ cwd: "relative" }), -32602, "absolute path"],
    [() => client.open({ cwd, sessionId: "../missing" }), -32002, "not found"],
  ]) {
    expect(await failureOf(work)).toMatchObject({ code, message: expect.stringContaining(message) });
  }
  client.child.stdin.write("not json\n");
  expect(await session.prompt("Four")).toBe("end_turn");
});

test("without a key, starting a session says which to set", async () => {
  const client = await editor();
  expect(await failureOf(client.open())).toMatchObject({
    message: expect.stringContaining("OPENAI_API_KEY"),
    data: { code: "MISSING_CREDENTIALS" },
  });
});

test.each([
  ["hangs up", (client) => client.child.stdin.end(), 0],
  ["sends SIGTERM", (client) => client.child.kill("SIGTERM"), 143],
  ["sends SIGKILL", (client) => client.child.kill("SIGKILL"), null],
])("if the editor %s during a task, the session loads again", async (_, leave, code) => {
  const { client, session, env } = await start([write("a.txt"), "Back."], { choose: never });
  session.prompt("Go").catch(() => {});
  await until(() => client.asked.length);
  leave(client);
  expect(await client.done).toMatchObject({ code, stderr: "" });
  const later = await editor({ env });
  const loaded = await later.open({ sessionId: session.sessionId, cwd: session.cwd });
  expect(later.calls()).toMatchObject([{ kind: "edit", status: "failed" }]);
  expect([await loaded.prompt("And?"), existsSync(join(session.cwd, "a.txt"))]).toEqual(["end_turn", false]);
});

test("no other mode loads the protocol's library", async () => {
  const server = await modelServer(["OK"]);
  const probe = 'process.on("exit", () => console.error(Object.keys(require.cache).join("\\n")));';
  const NODE_OPTIONS = `--require ${join(scratch({ "probe.cjs": probe }), "probe.cjs")}`;
  const { stderr } = await command(["-p", "Go"], { env: { ...server.env, NODE_OPTIONS } }).done;
  const bundles = stderr.split("\n").filter((path) => path.endsWith(".js"));
  expect(bundles.map((path) => path.split("/").at(-1)).sort()).toEqual(["cli.js", "index.js"]);
  for (const path of bundles) expect(readFileSync(path, "utf8")).not.toContain("session/request_permission");
});

test("deltas that arrive together go to the editor as one update, before the prompt's response", async () => {
  const text = Array.from({ length: 2000 }, (_, at) => `word${at} `);
  const { client, session } = await start([{ thinking: "Hmm.", text }]);
  await session.prompt("Go");
  expect([client.textOf("agent_thought_chunk"), client.textOf()]).toEqual(["Hmm.", text.join("")]);
  expect(client.ofKind("agent_message_chunk").length).toBeLessThan(text.length / 2);
});
