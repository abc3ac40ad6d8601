import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { Agent, createBashTool, createEditTool, createReadTool, createWriteTool, PermissionError } from "loop-sdk";
import { scriptedModel } from "loop-sdk/testing";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { swap, workbench } from "../support/files";
import { call, failureOf, results, scratch, scripted } from "../support/scratch";

const writable = { permissionPreset: "workspace-write" };
const write = { path: "a", content: "old" };
const textOf = async (tool, args) => (await tool.execute(args))[0].text;

describe("called directly", () => {
  test("they work in their own workspace", async () => {
    const cwd = scratch();
    expect(createReadTool(cwd)).toMatchObject({ name: "read", readOnly: true, parameters: { required: ["path"] } });
    await createWriteTool(cwd, writable).execute(write);
    await createEditTool(cwd, writable).execute({ path: "a", edits: swap("old", "new") }, new AbortController().signal);
    expect(await createReadTool(cwd).execute({ path: "a" })).toEqual([{ type: "text", text: "new" }]);
    expect(await textOf(createBashTool(cwd), { command: "cat a" })).toBe("new");
  });

  test("they are read-only by default, and keep out of protected paths", async () => {
    const cwd = scratch({ "vault/a": "old" });
    const options = { ...writable, protectedPaths: ["vault"] };
    for (const [tool, args] of [
      [createWriteTool(cwd), write],
      [createWriteTool(cwd, options), { path: "vault/a", content: "" }],
      [createReadTool(cwd, options), { path: "vault/a" }],
      [createReadTool(join(cwd, "vault")), { path: "../b" }],
      [createBashTool(cwd), { command: "touch b", sandbox_permissions: "require_escalated", justification: "x" }],
    ]) {
      expect(await failureOf(tool.execute(args))).toBeInstanceOf(PermissionError);
    }
    const failure = await failureOf(createBashTool(cwd).execute({ command: "echo ran; touch b" }));
    expect(failure).toMatchObject({ code: "TOOL_FAILED", message: expect.stringMatching(/^ran.*read-only/s) });
    expect(readdirSync(cwd)).toEqual(["vault"]);
  });

  test("an unconfined command doesn't get the provider's key", async () => {
    onTestFinished(() => void vi.unstubAllEnvs());
    for (const name of ["LOOP_AI_API_KEY", "OPENAI_API_KEY", "OTHER"]) vi.stubEnv(name, name);
    const bash = createBashTool(scratch(), { permissionPreset: "danger-full-access" });
    expect(await textOf(bash, { command: "printf %s $LOOP_AI_API_KEY $OPENAI_API_KEY $OTHER" })).toBe("OTHER");
  });

  test("they heed their signal, and name what is wrong with their input", async () => {
    const cwd = scratch();
    const aborted = { code: "ABORTED" };
    await expect(createWriteTool(cwd, writable).execute(write, AbortSignal.abort())).rejects.toMatchObject(aborted);
    const sleeping = createBashTool(cwd).execute({ command: "sleep 60" }, AbortSignal.timeout(50));
    await expect(sleeping).rejects.toMatchObject(aborted);
    await expect(createReadTool(cwd).execute({})).rejects.toThrow("path");
    expect(() => createReadTool(cwd, { preset: "x" })).toThrow("unknown field `preset`");
    expect(() => createReadTool(join(cwd, "missing"))).toThrow("missing");
    expect(readdirSync(cwd)).toEqual([]);
  });
});

describe("those of one workspace share their temporary files", () => {
  const make = (cwd) => [createWriteTool(cwd, writable), createBashTool(cwd, writable), createReadTool(cwd)];
  const steps = [
    ["write", { path: "$TMPDIR/in", content: "noted" }],
    ["bash", { command: 'cp "$TMPDIR/in" "$TMPDIR/out"' }],
    ["read", { path: "$TMPDIR/out" }],
  ];

  test("when called directly, but not with another workspace's", async () => {
    const [write, bash, read] = make(scratch());
    await write.execute(steps[0][1]);
    await bash.execute(steps[1][1]);
    expect(await textOf(read, steps[2][1])).toBe("noted");
    const path = (await textOf(bash, { command: "seq 5000" })).match(/All of it is in (\S+)/)[1];
    expect(await textOf(read, { path, offset: 5000 })).toBe("5000\n");
    expect(await failureOf(createReadTool(scratch()).execute({ path }))).toBeInstanceOf(PermissionError);
  });

  test.each([
    ["each other", () => make(scratch())],
    ["the session's own", (cwd) => ["write", createBashTool(cwd), "read"]],
  ])("in a session, with %s, but not with another session's", async (_, toolsFor) => {
    const cwd = scratch();
    const options = { ...writable, cwd, tools: toolsFor(cwd) };
    const calls = steps.map(([name, args]) => call(name, args));
    const [session, other] = [await scripted([...calls, "Done"], options), await scripted([calls[2], "Done"], options)];
    await session.prompt("Go");
    await other.prompt("Go");
    expect([results(session)[2].text, results(other)[0].isError]).toEqual(["noted", true]);
  });
});

describe("in a session", () => {
  test("they never lift its preset, and ask its handler", async () => {
    const cwd = scratch();
    const tools = [{ ...createWriteTool(cwd, { permissionPreset: "danger-full-access" }), name: "save" }];
    const { use, asked } = await workbench({}, { tools, permissionPreset: undefined });
    expect((await use("save", write)).denied).toMatchObject([{ toolName: "save" }]);
    expect(readdirSync(cwd)).toEqual([]);
    const requests = asked();
    await use("save", write);
    expect(requests).toMatchObject([{ operation: { target: join(cwd, "a") } }]);
    expect(readdirSync(cwd)).toEqual(["a"]);
  });

  test("they follow its preset unless their own is lower, and hide what it hides", async () => {
    const top = scratch({ "home/.loop/a": "", "home/vault/a": "" });
    const tools = [
      createWriteTool(top),
      createEditTool(top, { permissionPreset: "read-only" }),
      createReadTool(top, { protectedPaths: ["home/vault"] }),
    ];
    const { text, error, session } = await workbench({}, { top, tools });
    await text("write", write);
    expect(await error("edit", { path: "a", edits: swap("old", "") })).toContain("read-only");
    for (const path of ["home/.loop/a", "home/vault/a"]) expect(await error("read", { path })).toContain("protected");
    await session.setPermissionPreset("read-only");
    expect(await error("write", write)).toContain("read-only");
  });
});

test("in an Agent, which has no preset, their own holds", async () => {
  for (const options of [{}, writable]) {
    const cwd = scratch();
    const tools = [createWriteTool(cwd, options)];
    await new Agent({ ...scriptedModel([call("write", write), "done"]), tools }).prompt("go");
    expect(existsSync(join(cwd, "a"))).toBe(options === writable);
  }
});
