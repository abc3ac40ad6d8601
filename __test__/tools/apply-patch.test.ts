import { createHash } from "node:crypto";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { utf16, workbench } from "../support/files";
import { PRELUDE } from "../support/saved";
import { call, results, scratch, scripted, startScript } from "../support/scratch";

const patch = (...lines) => ({ input: ["*** Begin Patch", ...lines, "*** End Patch"].join("\n") });
const update = (path, old, fresh) => `*** Update File: ${path}\n@@\n-${old}\n+${fresh}`;
const FILES = { "work/a": "one\n", "work/b": "two\n", "work/c": "three\n" };

async function bench(files = FILES, options = {}) {
  const made = await workbench(files, { tools: ["read", "apply_patch"], ...options });
  const tree = () => {
    const names = readdirSync(made.cwd, { recursive: true }).sort();
    return Object.fromEntries(names.map((it) => [it, statSync(join(made.cwd, it)).isFile() ? made.read(it) : "/"]));
  };
  return { ...made, tree };
}
const UNCHANGED = { a: "one\n", b: "two\n", c: "three\n" };

test("the SDK offers it only by name", async () => {
  const session = await scripted([({ tools }) => tools.map(({ name }) => name).join(" ")]);
  const names = (await session.prompt("go")).text.split(" ");
  expect(names).toContain("edit");
  expect(names).not.toContain("apply_patch");
});

test("adds, updates, moves and deletes, and a rewind undoes it all", async () => {
  const { text, tree, sh, cwd, session } = await bench(FILES, { checkpoints: true });
  sh("chmod 755 b");
  const moved = "*** Update File: b\n*** Move to: bin/d\n@@\n-two\n+2";
  const input = patch("*** Add File: new/e\n+x\n+", update("a", "one", "1"), moved, "*** Delete File: c");
  expect(await text("apply_patch", input)).toBe("Created new/e. Updated a. Deleted b. Created bin/d. Deleted c.");
  expect(tree()).toEqual({ a: "1\n", bin: "/", "bin/d": "2\n", new: "/", "new/e": "x\n\n" });
  expect(statSync(join(cwd, "bin/d")).mode & 0o777).toBe(0o755);
  await session.rewind();
  expect(tree()).toMatchObject(UNCHANGED);
  expect(tree()).not.toHaveProperty(["bin/d"]);
});

test("every change gives its diff as details", async () => {
  const { text, session } = await bench(FILES, { tools: ["write", "edit", "delete", "apply_patch"] });
  const diff = async (tool, args) => {
    await text(tool, args);
    return session.state.messages.findLast(({ role }) => role === "toolResult").details.diff;
  };
  expect(await diff("write", { path: "d", content: "x\ny" })).toBe(
    "--- /dev/null\n+++ d\n@@ -0,0 +1,2 @@\n+x\n+y\n\\ No newline at end of file\n",
  );
  const edits = [{ oldText: "one", newText: "1" }];
  expect(await diff("edit", { path: "a", edits })).toBe("--- a\n+++ a\n@@ -1 +1 @@\n-one\n+1\n");
  expect(await diff("apply_patch", patch(update("b", "two", "2"), "*** Delete File: c"))).toBe(
    "--- b\n+++ b\n@@ -1 +1 @@\n-two\n+2\n--- c\n+++ /dev/null\n@@ -1 +0,0 @@\n-three\n",
  );
  expect(await diff("write", { path: "e", content: "line\n".repeat(50_000) })).toMatch(/more bytes of this diff/);
});

test("later sections see what earlier ones did", async () => {
  const { text, tree } = await bench();
  const move = (from, to) => `*** Update File: ${from}\n*** Move to: ${to}`;
  const swap = [move("a", "t"), move("b", "a"), move("t", "b")];
  await text("apply_patch", patch(...swap, "*** Delete File: c", "*** Add File: c\n+x", update("c", "x", "y")));
  expect(tree()).toEqual({ a: "two\n", b: "one\n", c: "y\n" });
});

test.each([
  ["a here-document", (text) => `apply_patch <<'EOF'\n${text}\nEOF\n`],
  ["a code fence", (text) => `\`\`\`diff\n${text}\n\`\`\``],
  ["CRLF", (text) => text.replaceAll("\n", "\r\n")],
])("takes a patch with %s", async (_, wrap) => {
  const { text, read } = await bench();
  await text("apply_patch", { input: wrap(patch(update("a", "one", "1")).input) });
  expect(read("a")).toBe("1\n");
});

test.each([
  ["a byte-order mark and CRLF", (text) => Buffer.from(`\ufeff${text.replaceAll("\n", "\r\n")}`)],
  ["UTF-16", utf16],
  ["Latin-1", (text) => Buffer.from(text, "latin1")],
])("keeps a file with %s as it was saved", async (_, save) => {
  const { text, bytes } = await bench({ "work/a": save("one\ncafé\nend") });
  await text("apply_patch", patch(update("a", "one", "1\n+2"), "@@\n-end\n+last"));
  expect(bytes("a")).toEqual(save("1\n2\ncafé\nlast"));
});

describe("changes no file", () => {
  const first = [update("a", "one", "1"), "*** Delete File: c", "*** Add File: new/deep/x\n+x"];
  test.each([
    ["a hunk misses", update("b", "twos", "2"), /In b: Hunk 1 was not found/],
    ["a file is missing", update("z", "x", "y"), /z doesn't exist/],
    ["an added file exists", "*** Add File: b\n+x", /b already exists/],
    ["a move would replace a file", "*** Update File: a\n*** Move to: b", /b already exists/],
    ["a path is outside", "*** Add File: ../x\n+x", /Permission denied/],
    ["a line has no sign", "*** Add File: d\nx", /Line 10 is "x"/],
    // The folder `new` is made for the other file, so the last rename fails.
    ["a write fails midway", "*** Add File: new\n+x", /Could not change.*No file was changed/],
  ])("if %s", async (_, last, cause) => {
    const { error, tree } = await bench();
    expect(await error("apply_patch", patch(...first, last))).toMatch(cause);
    expect(tree()).toEqual(UNCHANGED);
  });

  test("if the patch is cut off", async () => {
    const { error, tree } = await bench();
    expect(await error("apply_patch", { input: `*** Begin Patch\n${update("a", "one", "1")}` })).toContain("cut off");
    expect(tree()).toEqual(UNCHANGED);
  });
});

test("replaces a file whole only as the model last saw it", async () => {
  const { text, error, read, sh } = await bench();
  await text("read", { path: "a" });
  await text("apply_patch", patch("*** Add File: a\n+mine"));
  sh("echo theirs > a");
  expect(await error("apply_patch", patch("*** Add File: a\n+again"))).toContain("changed since you read it");
  expect(read("a")).toBe("theirs\n");
});

test("shows no secret, and writes no mask over one", async () => {
  const secret = "sk-live-0123456789abcdefghij";
  const { text, error, read } = await bench({ "work/.env": `API_KEY=${secret}\nPORT=1\n` });
  const shown = (await text("read", { path: ".env" })).split("\n")[0];
  expect(await error("apply_patch", patch(update(".env", "API_KEY=x\n-PORT=1", "")))).not.toContain(secret);
  expect(await error("apply_patch", patch(`*** Add File: .env\n+${shown}`))).toContain("only stands for");
  expect(read(".env")).toContain(secret);
});

describe("approvals", () => {
  const both = patch(update("a", "one", "1"), update("b", "two", "2"));
  const readOnly = () => bench(FILES, { permissionPreset: "read-only" });

  test("show each file's diff, and one rejection stops all", async () => {
    const { error, asked, tree } = await readOnly();
    const requests = asked(({ operation }) => (operation.target.endsWith("a") ? "allowed-once" : "rejected"));
    await error("apply_patch", both);
    expect(requests.map(({ operation }) => operation.diff.match(/^\+\d/m)[0])).toEqual(["+1", "+2"]);
    expect(tree()).toEqual(UNCHANGED);
  });

  test("are not asked for a patch that can't apply", async () => {
    const { error, asked } = await readOnly();
    const requests = asked();
    await error("apply_patch", patch(update("a", "one", "1"), update("b", "nothing", "2")));
    expect(requests).toEqual([]);
  });

  test("come before anything is told of a file that is moved in from outside", async () => {
    const { error } = await bench({ "work/a": "", outside: "private words\n" });
    const input = patch("*** Update File: ../outside\n*** Move to: b", update("b", "private word", "x"));
    expect(await error("apply_patch", input)).toMatch(/^Permission denied/);
  });

  test("are void if a file changes meanwhile", async () => {
    const { error, asked, tree, sh } = await readOnly();
    asked(({ operation }) => {
      if (operation.target.endsWith("b")) sh("echo more >> a");
      return "allowed-once";
    });
    expect(await error("apply_patch", both)).toContain("void");
    expect(tree()).toEqual({ ...UNCHANGED, a: "one\nmore\n" });
  });
});

describe("after a kill in the middle of a patch", () => {
  const names = Array.from({ length: 190 }, (_, n) => `d/${n}`);
  const updates = names.map((name) => update(name, "old", "new"));
  const move = (from, to) => `*** Update File: ${from}\n*** Move to: ${to}`;

  /** Kills a process once its patch has changed the first of `names`, and before the last. */
  async function killed(...sections) {
    const reply = JSON.stringify(call("apply_patch", patch(...sections)));
    for (let tries = 0; tries < 30; tries++) {
      const cwd = scratch({ ...Object.fromEntries(names.map((name) => [name, "old\n"])), a: "one\n", b: "two\n" });
      const read = (path) => readFileSync(join(cwd, path), "utf8");
      const options = { cwd, agentDir: scratch(), sessionKey: "k", tools: ["apply_patch"], checkpoints: false };
      const { child, done } = startScript(`${PRELUDE}
        const session = await open([${reply}, "Done"], { ...${JSON.stringify(options)}, permissionPreset: "workspace-write" });
        await session.prompt("Go");`);
      const end = Date.now() + 20_000;
      while (read(names[0]) === "old\n" && Date.now() < end);
      child.kill("SIGKILL");
      await done;
      if (read(names.at(-1)) === "old\n") return { cwd, read, options, session: await scripted(["Done"], options) };
    }
    throw new Error("No kill came in time.");
  }

  test.each([
    ["resumes", (session) => session.resume()],
    ["gets a new prompt", (session) => session.prompt("Go on")],
  ])("a model that %s is told which files changed, and a moved file is not lost", async (_, goOn) => {
    const { cwd, read, session } = await killed(...updates, move("a", "c"), "*** Delete File: b");
    await goOn(session);
    const [changed, unchanged] = ["new\n", "old\n"].map((text) => names.filter((name) => read(name) === text));
    expect(results(session)[0].text.split("\n").slice(1)).toEqual([
      `Changed: ${changed.join(", ")}`,
      `Not changed: ${[...unchanged, "a", "c", "b"].join(", ")}`,
    ]);
    expect([read("a"), read("b")]).toEqual(["one\n", "two\n"]);
    expect(readdirSync(cwd, { recursive: true }).sort()).toEqual(["a", "b", "d", ...names].sort());
  });

  test("a changed list of files can't make Loop remove one from a folder that it may only read", async () => {
    const { cwd, session, options } = await killed(...updates);
    await session.close();
    const shared = scratch({ ".loop-1.tmp": "theirs" });
    const list = readdirSync(cwd).find((name) => name.startsWith(".loop-"));
    const after = createHash("sha256").update("theirs").digest("hex");
    writeFileSync(join(cwd, list), JSON.stringify([{ target: join(shared, "x"), after, takes_over: false }]));
    const reopened = await scripted(["Done"], { ...options, sandbox: { readableRoots: [shared] } });
    await reopened.resume();
    expect(results(reopened)[0].text).toContain(`Not changed: ${join(shared, "x")}`);
    expect(readdirSync(shared)).toEqual([".loop-1.tmp"]);
  });

  test("the model is told where a file is that had made way for another", async () => {
    const { read, session } = await killed(update("a", "one", "1"), ...updates, move("a", "c"), move("b", "a"));
    await session.resume();
    const spare = results(session)[0].text.match(/What was to be moved to c is in (\S+)/)[1];
    expect([read("a"), read(spare)]).toEqual(["two\n", "1\n"]);
  });
});
