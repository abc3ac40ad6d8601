// Providers' keys and dotenv secrets that tools come across.

import { readFileSync, symlinkSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createBashTool, createReadTool } from "loop-sdk";
import { describe, expect, test } from "vitest";
import { swap, utf16, workbench } from "../support/files";
import { tool } from "../support/saved";
import { call, eventsOf, failureOf, opened, results, scratch, scripted } from "../support/scratch";
import { modelServer } from "../support/server";

describe("providers' keys", () => {
  const [OWN, OTHER] = ["sk-own-0123456789abcdefWXYZ", "sk-ant-0123456789abcdefQRST"];
  const FILE = `LOOP_AI_API_KEY=${OWN}\nANTHROPIC_API_KEY=${OTHER}\nGROQ_API_KEY=local\n`;
  const MASKED = FILE.replace(OWN, "[hidden key ending in WXYZ]").replace(OTHER, "[hidden key ending in QRST]");

  async function agent(calls, permissionPreset = "workspace-write") {
    const [server, cwd] = [await modelServer([...calls, "Done"]), scratch({ keys: FILE })];
    const keys = { LOOP_AI_API_KEY: OWN, ANTHROPIC_API_KEY: OTHER, GROQ_API_KEY: "local" };
    const session = await opened({ cwd, env: { ...process.env, ...server.env, ...keys }, permissionPreset });
    return { session, server, file: () => readFileSync(join(cwd, "keys"), "utf8") };
  }

  test("reach neither the session's file nor a request's body through a tool", async () => {
    const { session, server } = await agent([call("read", { path: "keys" }), call("bash", { command: "cat keys" })]);
    await session.prompt("Go");
    expect(results(session).map(({ text }) => text)).toEqual([MASKED, MASKED]);
    const sent = JSON.stringify(server.requests.map(({ body }) => body));
    expect(sent + readFileSync(session.sessionFile, "utf8")).not.toContain("0123456789abcdef");
  });

  test("are not overwritten by their masks, and the rest of their file can be edited", async () => {
    const { session, file } = await agent([
      call("write", { path: "keys", content: `${MASKED}PORT=1\n` }),
      call("edit", { path: "keys", edits: swap("=local", "=local\nPORT=1") }),
    ]);
    await session.prompt("Go");
    expect(results(session)).toMatchObject([
      { isError: true, text: expect.stringContaining("only stands for a key") },
      { isError: false },
    ]);
    expect(file()).toBe(`${FILE}PORT=1\n`);
  });

  test("are masked in the diff of a deferred approval, which then still applies", async () => {
    const { session, file } = await agent([call("edit", { path: "keys", edits: swap("local", "x") })], "read-only");
    session.registerApprovalHandler(() => "deferred");
    expect((await failureOf(session.prompt("Go"))).code).toBe("APPROVAL_PENDING");
    const [{ sessionId, requestId, operation }] = session.state.pendingApprovals;
    expect(operation.diff).toContain("[hidden key ending in QRST]");
    expect(readFileSync(session.sessionFile, "utf8")).not.toContain("0123456789abcdef");
    session.respondToApproval({ sessionId, requestId, decision: "allowed-once" });
    await session.resume();
    expect(file()).toBe(FILE.replace("local", "x"));
  });
});

describe("a dotenv file's secrets", () => {
  const SECRET = "Zq81xTT0pLm4Vv9wKd27";
  const DOTENV = `API_TOKEN=${SECRET}\nDB_PASSWORD=postgres\nDB_USER=postgres\nPORT=3000\n`;
  const MASK = "[hidden value of API_TOKEN]";
  const MASKED = `API_TOKEN=${MASK}\nDB_PASSWORD=[hidden value of DB_PASSWORD]\nDB_USER=postgres\nPORT=3000\n`;
  /** Any part of the secret that is long enough to be no chance. */
  const PART = new RegExp(Array.from({ length: 15 }, (_, at) => SECRET.slice(at, at + 6)).join("|"));

  test.each([
    ["as it is", DOTENV],
    ["with a byte-order mark and CRLF", `\ufeff${DOTENV.replaceAll("\n", "\r\n")}`],
    ["in UTF-16", utf16(DOTENV)],
  ])("are masked, and its harmless values are not, in a file saved %s", async (_, content) => {
    const { text } = await workbench({ "work/.env": content });
    expect((await text("read", { path: ".env" })).replaceAll("\r", "")).toBe(MASKED);
    expect((await text("bash", { command: "cat .env" })).replaceAll("\0", "")).toContain(`API_TOKEN=${MASK}`);
  });

  test("are masked in a command's result, updates and saved output, and its programs get the real values", async () => {
    const { session, text } = await workbench({ "work/.env": DOTENV });
    const events = eventsOf(session);
    const inPieces = `printf %s "\${API_TOKEN:0:9}"; sleep 0.1; echo "\${API_TOKEN:9} \${#API_TOKEN} $DB_USER"`;
    expect(await text("bash", { command: `. ./.env; ${inPieces}` })).toBe(`${MASK} 20 postgres\n`);
    const long = await text("bash", { command: "for n in $(seq 3000); do cat .env; done" });
    expect(readFileSync(long.match(/All of it is in (\S+)/)[1], "utf8")).toBe(MASKED.repeat(3000));
    expect(JSON.stringify(events)).not.toMatch(PART);
  });

  test("are masked before any cut", async () => {
    const line = (before) => `${"x".repeat(before)}${SECRET}${"y".repeat(2000)}\n`;
    const files = { "work/.env": DOTENV, "work/grep": `find${line(486)}`, "work/read": line(50 * 1024 - 1034) };
    const { text, error } = await workbench({ ...files, "work/edit": `${line(300).slice(0, 510)}the wanted words` });
    expect(await text("grep", { pattern: "^find" })).not.toMatch(PART);
    expect(await text("read", { path: "read" })).not.toMatch(PART);
    expect(await text("read", { path: "grep", column: 500 })).not.toMatch(PART);
    expect(await error("edit", { path: "edit", edits: swap("the wanted wordz", "") })).not.toMatch(PART);

    const tools = [tool("long", () => line(50 * 1024 - 1034))];
    const session = await scripted([call("long"), "Done"], { tools, files: { ".env": DOTENV } });
    await session.prompt("Go");
    expect(results(session)[0].text).not.toMatch(PART);
  });

  test("are known wherever the file lies, and from the moment that it appears", async () => {
    const { text, cwd, top, asked } = await workbench({
      "work/apps/web/.env.local": "A_SECRET=nested-1234\n",
      "work/node_modules/a/prod.env": "B_SECRET=named-12345\n",
      "outside/.env": "C_SECRET=outside-123\n",
    });
    expect(await text("bash", { command: "grep -rh SECRET apps" })).toBe("A_SECRET=[hidden value of A_SECRET]\n");
    expect(await text("bash", { command: "cat node_modules/a/prod.env" })).not.toContain("named-1");
    asked();
    expect(await text("read", { path: join(top, "outside/.env") })).not.toContain("outside-1");
    writeFileSync(join(cwd, ".env"), DOTENV);
    expect(await text("bash", { command: "cat .e*" })).toBe(MASKED);
    expect(await text("bash", { command: "echo NEW_KEY=k$((6 * 7))-000000 | tee -a .env" })).not.toContain("k42");
  });

  test.each([
    { command: "cd app/web && cat .env" },
    { command: "cat .env", cwd: "app/web" },
    { command: "grep -rh TOKEN app" },
  ])("of a file that a script has just made in a subfolder are masked for %j", async (args) => {
    const files = { "app/a": "", "setup.sh": `mkdir app/web; echo API_TOKEN=${SECRET} > app/web/.env` };
    const replies = [call("bash", { command: "sh setup.sh" }), call("bash", args), "Done"];
    const session = await scripted(replies, { files, permissionPreset: "workspace-write" });
    const events = eventsOf(session);
    await session.prompt("Go");
    expect(results(session)[1].text).toBe(`API_TOKEN=${MASK}\n`);
    expect(JSON.stringify(events)).not.toMatch(PART);
  });

  test("of a file that the host's tool has made are masked, also in a folder that had long been unchanged", async () => {
    const cwd = scratch({ "app/web/a": "" });
    for (const folder of ["", "app", "app/web"]) utimesSync(join(cwd, folder), 1, 1);
    const make = () => writeFileSync(join(cwd, "app/web/.env"), DOTENV) ?? SECRET;
    const tools = [tool("idle", () => "Idle"), tool("make", make)];
    const session = await scripted([call("idle"), call("make"), "Done"], { cwd, tools });
    await session.prompt("Go");
    expect(results(session)[1].text).toBe(MASK);
  });

  test("of a file that the search doesn't reach are masked if the output names it", async () => {
    const { text } = await workbench({ "work/node_modules/a/.env": DOTENV });
    expect(await text("bash", { command: "grep -rn TOKEN ." })).toBe(`./node_modules/a/.env:1:API_TOKEN=${MASK}\n`);
  });

  test("are masked in the saved output of the command that wrote them", async () => {
    const { text } = await workbench({ "work/app/a": "", "work/setup.sh": `echo API_TOKEN=${SECRET} | tee app/.env` });
    const long = await text("bash", { command: "seq 3000; sh setup.sh" });
    expect(long).not.toMatch(PART);
    const saved = readFileSync(long.match(/All of it is in (\S+)/)[1], "utf8");
    expect(saved.split("\n").slice(2999)).toEqual(["3000", `API_TOKEN=${MASK}`, ""]);
  });

  test("are masked in the own workspace of a tool from createBashTool", async () => {
    const tools = [createBashTool(scratch({ ".env": DOTENV }))];
    const session = await scripted([call("bash", { command: "cat .e*" }), "Done"], { tools });
    await session.prompt("Go");
    expect(results(session)[0].text).toBe(MASKED);
  });

  test("of a file that may not be read are not learnt, so no guess at them can be checked", async () => {
    const { text, top, cwd } = await workbench({ "other/.env": DOTENV, "work/a": "" });
    symlinkSync(join(top, "other/.env"), join(cwd, ".env"));
    expect(await text("bash", { command: `: ../other/.env; echo ${SECRET}` })).toBe(`${SECRET}\n`);
  });

  test("leave prompts, arguments, .env.example and a direct call as they are", async () => {
    const files = { ".env": `${DOTENV}KEY=change-me\n`, ".env.example": "KEY=change-me\nAPI_TOKEN=abc123xyz789\n" };
    const replies = [call("read", { path: ".env.example" }), call("grep", { pattern: SECRET }), "Done"];
    const session = await scripted(replies, { files });
    await session.prompt(`My token is ${SECRET}`);
    expect(results(session)[0].text).toBe(files[".env.example"]);
    const [prompt, , , search] = session.modelRuntime.requests.at(-1).messages;
    expect([prompt.content, search.content[0].arguments.pattern]).toEqual([`My token is ${SECRET}`, SECRET]);
    expect((await createReadTool(session.cwd).execute({ path: ".env" }))[0].text).toBe(files[".env"]);
  });

  test("are masked in the session's diff", async () => {
    const { session, text } = await workbench({ "work/.env": DOTENV }, { checkpoints: true });
    await text("edit", { path: ".env", edits: swap("PORT=3000", "PORT=1") });
    expect((await session.diff())[0].patch).toContain(` API_TOKEN=${MASK}\n`);
  });

  test("are masked for afterToolCall, and in what it returns", async () => {
    const afterToolCall = ({ result }) => `${result.content[0].text.includes(SECRET)} ${SECRET}`;
    const { text } = await workbench({ "work/.env": DOTENV }, { hooks: { afterToolCall } });
    expect(await text("read", { path: ".env" })).toBe(`false ${MASK}`);
  });
});
