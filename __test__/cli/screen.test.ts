// What the interactive command draws, and how it leaves the terminal.

import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { CLI, call, scratch, startNode } from "../support/scratch";
import { modelServer } from "../support/server";
import { KEY, terminal } from "../support/terminal";

const linux = test.runIf(process.platform === "linux");
const USAGE = "cost unknown";
const WRITES = ["--permission-preset", "workspace-write"];
const SENTENCE = "The parser now reads each header once, and it keeps the last value of a repeated one.";
const ANSWER = `## Summary\n\n${SENTENCE}\n\n- **Faster** by \`half\`\n- See [the docs](https://example.com/a)\n
| Name | Size |\n|---|---|\n| 字字 | 12 |\n\n\`\`\`sh\necho $A_1 and $B_2\n\`\`\``;

linux.each([
  [100, 40],
  [40, 100],
])("Markdown and diffs are drawn at %i columns, and again at %i", async (before, after) => {
  const edit = call("edit", { path: "a.txt", edits: [{ oldText: "old", newText: "new" }] });
  const server = await modelServer([edit, { text: ANSWER.match(/.{1,7}/gs) }]);
  const cwd = scratch({ "a.txt": "same\nold\n" });
  const screen = await terminal([...WRITES, "Go"], { cwd, env: server.env, columns: before, rows: 16 });
  await screen.sees(/cost\sunknown/);
  await screen.type("my draft");
  async function expectDrawnAt(columns) {
    await screen.sees(new RegExp(`^─{${columns}}\nmy draft\n─{${columns}}\nworkspace-write · mock-model.*$`, "m"));
    const text = screen.text();
    expect(text).toContain("● edit a.txt\n  @@ -1,2 +1,2 @@\n   same\n  -old\n  +new\n\nSummary\n");
    expect(text).toContain(columns === 100 ? SENTENCE : "The parser now reads each header once,\nand it keeps");
    expect(text).toContain("- Faster by half\n- See the docs (https://example.com/a)");
    expect(text).toContain("│ Name │ Size │\n├──────┼──────┤\n│ 字字 │ 12   │");
    expect(text).toContain("\necho $A_1 and $B_2\n");
    for (const once of ["> Go", "Summary", "my draft"]) expect(text.split(once)).toHaveLength(2);
    expect([screen.cell("-old").getFgColor(), screen.cell("+new").getFgColor()]).toEqual([1, 2]);
    expect(screen.cell("Faster").isBold()).toBeTruthy();
  }
  await expectDrawnAt(before);
  screen.resize(after, 24);
  await expectDrawnAt(after);
});

linux("a request for approval and a streaming reply outlast a tiny terminal", async () => {
  const command = { command: "echo 字字字", sandbox_permissions: "require_escalated", justification: "Please" };
  const server = await modelServer([{ text: ANSWER, ...call("bash", command) }, ANSWER]);
  const screen = await terminal(["Go"], { env: server.env });
  await screen.sees("Allow it?");
  await screen.type("字");
  screen.resize(3, 4);
  await screen.lacks("Allow it?");
  screen.press(`${KEY.backspace}y\r`);
  await vi.waitUntil(() => server.requests.length === 2, 10_000);
  screen.resize(100, 30);
  await screen.sees(/● bash echo 字字字\n {2}字字字\n.*cost unknown/s);
});

linux("a command's output is shown as it comes, and its end stays, also if it fails", async () => {
  const command = "seq 101 130; until [ -e go ]; do sleep 0.02; done; echo broken >&2; exit 2";
  const server = await modelServer([call("bash", { command }), "It failed."]);
  const cwd = scratch();
  const screen = await terminal(["Go"], { cwd, env: server.env });
  await screen.sees(/○ bash seq.*\n {2}126\n(.*\n){3} {2}130\n/);
  writeFileSync(join(cwd, "go"), "");
  await screen.sees(/✗ bash seq.*\n {2}… \d+ earlier lines.*\n[\d\s]+130\n {2}broken\n.*code 2.*It failed/s);
  await screen.lacks(/^ {2}101$/m);
  screen.press(KEY.ctrlO);
  await screen.sees("  101\n  102\n");
});

linux("no text of a model, a tool or a file reaches the terminal as a sequence", async () => {
  const evil = "\x1b]0;pwned\x07\x1b[41m\x9b41m\u202e";
  const entities = "&#27;]0;pwned&#7; &#x1b;[41m [link](https://example.com/&#27;[41m)";
  const server = await modelServer([
    { text: `${evil} ${entities}`, ...call("write", { path: `a${evil}`, content: evil }) },
    call("bash", { command: `cat a*; sleep 0.3 # ${evil}` }),
    call("request_user_input", { questions: [{ title: evil, options: [evil, "b"] }] }),
    call(`tool${evil}`),
    `\`\`\`${evil}\n${evil}\n\`\`\`\n\n${">".repeat(20_000)} deep`,
  ]);
  const screen = await terminal(["Go"], { env: server.env });
  await screen.sees("Allow it?");
  await screen.enter("y", "/skip skips it");
  await screen.enter("1", USAGE);
  await screen.enter("/diff", "pwned");
  await screen.enter("/undo", "Took back");
  expect(screen.text()).toContain("\\u001b]0;pwned\\u0007\\u001b[41m\\u009b41m\\u202e");
  for (const part of ["\x1b]0;", "\x1b[41m", "\x9b", "\u202e", "\x1b]8;;h"]) expect(screen.raw()).not.toContain(part);
});

linux.each([
  ["/quit", 0, (screen) => screen.press("/quit\r")],
  ["Ctrl+D", 0, (screen) => screen.press("\x04")],
  ["SIGTERM", 143, (screen) => process.kill(screen.pid(), "SIGTERM")],
  ["SIGHUP", 129, (screen) => process.kill(screen.pid(), "SIGHUP")],
  ["an uncaught error", 1, (screen) => process.kill(screen.pid(), "SIGUSR2")],
])("%s in mid-task restores the terminal", async (_, code, leave) => {
  const server = await modelServer([() => undefined]);
  const cwd = scratch({ "fail.cjs": 'process.on("SIGUSR2", () => { throw new Error("Failed"); });' });
  const screen = await terminal(["Hang"], { cwd, env: server.env, node: ["-r", "./fail.cjs"] });
  await screen.sees("Waiting for the model");
  leave(screen);
  expect(await screen.exit).toBe(code);
  screen.expectRestored();
  expect(screen.text()).toContain("> Hang");
});

linux("a closed terminal ends the command and the user's own, and the draft is in the history", async () => {
  const [server, HOME, cwd] = [await modelServer([]), scratch(), scratch()];
  const screen = await terminal([], { cwd, env: { ...server.env, HOME } });
  await screen.enter("!trap '' TERM; echo $$ > pid; echo wait''ing; exec sleep 100", "waiting");
  await screen.type("half a thought");
  const pids = [screen.pid(), Number(readFileSync(join(cwd, "pid"), "utf8"))];
  screen.hangUp();
  const isAlive = (pid) => existsSync(`/proc/${pid}/cwd`);
  await vi.waitUntil(() => !pids.some(isAlive), 10_000);
  const folder = join(HOME, ".loop/history");
  expect(readFileSync(join(folder, readdirSync(folder).sort().at(-1)), "utf8")).toBe("half a thought");
  expect(statSync(folder).mode & 0o777).toBe(0o700);
});

test("-p loads only the command and the SDK", async () => {
  const server = await modelServer(["Done."]);
  const cwd = scratch({
    "list.cjs": 'process.on("exit", () => console.error(Object.keys(require.cache).join("\\n")));',
  });
  const env = { ...server.env, HOME: scratch() };
  const { stderr } = await startNode(["-r", "./list.cjs", CLI, "-p", "Hi"], { cwd, env, input: "" }).done;
  expect(stderr.match(/[^/]+\.js$/gm)).toEqual(["cli.js", "index.js"]);
  expect(readFileSync(CLI, "utf8")).not.toContain("pi-tui");
});

linux(
  "a request shows what makes a command run differently from how it reads, and says if it doesn't fit",
  async () => {
    const ask = (command) =>
      call("bash", { command, sandbox_permissions: "require_escalated", justification: "Please" });
    const server = await modelServer([
      ask("echo \\\r\none\necho \\ \ntwo\necho\u00a0#; three \u200b\u{e0041}#; four"),
      ask(`five${"\n".repeat(80)}echo`),
    ]);
    const screen = await terminal(["Go"], { env: server.env });
    await screen.sees(/^Allow it\?$/m);
    await screen.sees(
      "echo \\\\u000d\n  one\n  echo \\\\u0020\n  two\n  echo\\u00a0#; three \\u200b\\udb40\\udc41#; four\n",
    );
    await screen.enter("n", "Allow it? Scroll up to read all");
  },
);

linux("Markdown that takes too long to parse is shown as it is", async () => {
  const server = await modelServer([`${"*a ".repeat(33_000)}**end**`]);
  await (await terminal(["Go"], { env: server.env })).sees("**end**");
});

linux("an error advises a command, not a call of the SDK", async () => {
  const server = await modelServer([call("ls"), "Done."]);
  const screen = await terminal(["--max-turns", "1", "Go"], { env: server.env });
  await screen.sees("Type /resume to go on.");
  await screen.enter("/resume", "Done.");
});

linux("the user is told when a refused part of the conversation is left out, also with -p", async () => {
  const replies = ({ text, body }) => {
    if (text.includes("POISON")) return { status: 400, body: { error: { message: "No." } } };
    return body.messages.at(-1).role === "tool" ? "Done." : call("read", { path: "a.txt" });
  };
  const [server, cwd] = [await modelServer(replies), scratch({ "a.txt": "POISON" })];
  const notice = "The request is sent again without the latest tool results.";
  await (await terminal(["Go"], { cwd, env: server.env })).sees(notice);
  const env = { ...server.env, HOME: scratch() };
  expect((await startNode([CLI, "-p", "Go"], { cwd, env, input: "" }).done).stderr).toContain(notice);
});
