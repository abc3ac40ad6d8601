import { chmodSync, existsSync, lstatSync, readdirSync, readFileSync, statSync, truncateSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { swap, utf16, workbench } from "../support/files";
import { scratch, startScript } from "../support/scratch";

describe("write", () => {
  test("makes folders, and replaces a file whole", async () => {
    const { text, read, cwd } = await workbench();
    expect(await text("write", { path: "a/b/c", content: "héllo" })).toBe("Created a/b/c (6 bytes).");
    expect(await text("write", { path: "a/b/c", content: "" })).toBe("Replaced a/b/c (0 bytes).");
    expect(read("a/b/c")).toBe("");
    expect(readdirSync(join(cwd, "a/b"))).toEqual(["c"]);
  });

  test.each([
    ["write", { content: "new" }],
    ["edit", { edits: swap("old", "new") }],
  ])("%s keeps the mode and a symlink, and leaves another hard link alone", async (tool, args) => {
    const { text, read, sh, cwd } = await workbench({ "work/script": "old" });
    sh("chmod 751 script; ln -s script link; ln script ../twin");
    await text(tool, { path: "link", ...args });
    expect(lstatSync(join(cwd, "link")).isSymbolicLink()).toBe(true);
    expect(statSync(join(cwd, "script")).mode & 0o7777).toBe(0o751);
    expect([read("script"), read("../twin")]).toEqual(["new", "old"]);
  });

  test("a reader never sees half a file", async () => {
    const contents = ["a", "b"].map((letter) => letter.repeat(300_000));
    const { text, cwd } = await workbench({ "work/a": contents[0] });
    const seen = new Set();
    const watch = setInterval(() => seen.add(contents.indexOf(readFileSync(join(cwd, "a"), "utf8"))), 0);
    for (let n = 1; n <= 8; n++) await text("write", { path: "a", content: contents[n % 2] });
    clearInterval(watch);
    expect([...seen].sort()).toEqual([0, 1]);
  });

  test("replaces only regular files", async () => {
    const { error, sh, cwd } = await workbench({ "work/folder/a": "" });
    sh("mkfifo pipe");
    const write = (path) => error("write", { path, content: "x" });
    expect(await write("pipe")).toContain("not a regular file");
    expect(await write("folder")).toContain("Is a directory");
    expect(await write("folder/a/b")).toContain("Not a directory");
    for (const path of ["", "new/"]) expect(await write(path)).toContain("must name a file");
    expect(readdirSync(cwd)).toEqual(["folder", "pipe"]);
  });

  test("leaves a read-only file alone", async () => {
    const cwd = scratch({ a: "old" });
    chmodSync(cwd, 0o777);
    chmodSync(join(cwd, "a"), 0o444);
    const { stdout } = await startScript(`
      import { createWriteTool } from "loop-sdk";
      if (process.getuid() === 0) process.setuid(65534);
      const write = createWriteTool(${JSON.stringify(cwd)}, { permissionPreset: "workspace-write" });
      for (const path of ["a", "b"]) await write.execute({ path, content: "new" }).catch(({ code }) => console.log(code));
    `).done;
    expect([stdout, readFileSync(join(cwd, "a"), "utf8"), readdirSync(cwd)]).toEqual(["IO_ERROR\n", "old", ["a", "b"]]);
  });
});

describe("edit", () => {
  const gbk = Buffer.from("d6d0cec4", "hex");
  test.each([
    ["CRLF", (text) => Buffer.from(text.replaceAll("\n", "\r\n"))],
    ["a byte-order mark", (text) => Buffer.from(`\ufeff${text}`)],
    ["Latin-1", (text) => Buffer.from(text, "latin1")],
    ["GBK", (text) => Buffer.concat([gbk, Buffer.from(text.replace("é", "")), gbk])],
    ["UTF-16 and CRLF", (text) => utf16(text.replaceAll("\n", "\r\n"))],
    ["big-endian UTF-16", (text) => utf16(text).swap16()],
  ])("keeps a file with %s as it was saved", async (_, save) => {
    const { text, bytes } = await workbench({ "work/a": save("one\ntwo\ncafé\nend") });
    await text("edit", { path: "a", edits: [...swap("end", "$& end\n"), ...swap("one\ntwo", "1\n2\n3")] });
    expect(bytes("a")).toEqual(save("1\n2\n3\ncafé\n$& end\n"));
  });

  test("the bytes outside the matches never change", async () => {
    const gap = fc.uint8Array({ maxLength: 40 }).map((bytes) => Buffer.from(bytes.filter((byte) => byte !== 60)));
    const pieces = fc.array(fc.tuple(gap, fc.string({ maxLength: 8 })), { minLength: 1, maxLength: 5 });
    const cases = fc.sample(fc.tuple(pieces, gap), { seed: 1, numRuns: 40 });
    const build = ([pieces, last], fill) =>
      Buffer.concat([Buffer.from("."), ...pieces.flatMap(([gap, text], n) => [gap, Buffer.from(fill(text, n))]), last]);
    const files = cases.map((one, index) => [`work/${index}`, build(one, (_, n) => `<${n}>`)]);
    const { text, bytes } = await workbench(Object.fromEntries(files));
    for (const [index, one] of cases.entries()) {
      await text("edit", { path: `${index}`, edits: one[0].flatMap(([, text], n) => swap(`<${n}>`, text)) });
      expect(bytes(`${index}`)).toEqual(build(one, (text) => text));
    }
  });

  test("matches the original, and applies all edits or none", async () => {
    const original = "a = 1\nb = 2\nb = 3\n";
    const { text, error, read } = await workbench({ "work/a": original });
    const fail = (...edits) => error("edit", { path: "a", edits: edits.flat() });
    expect(await fail(swap("a =", "c ="), swap("c =", "d ="))).toContain("edits[1].oldText was not found");
    expect(await fail(swap("b =", ""))).toContain("more than once, at lines 2, 3");
    expect(await fail(swap("a = 1", ""), swap("1\nb", ""))).toContain("overlap");
    expect(await fail(swap("", "x"))).toContain("is empty");
    expect(await fail()).toContain("1 to 1000");
    expect(read("a")).toBe(original);
    await text("edit", { path: "a", edits: [...swap("1", "2"), ...swap("2", "1")] });
    expect(read("a")).toBe("a = 2\nb = 1\nb = 3\n");
  });

  test("creates a file that doesn't exist if its one oldText is empty", async () => {
    const { text, error, read, cwd } = await workbench({ "work/a": "" });
    expect(await text("edit", { file_path: "new/b", old_string: "", new_string: "x\n" })).toMatch(/^Created new\/b\./);
    expect(await error("edit", { path: "new/b", edits: swap("", "y") })).toContain("is empty");
    expect(read("new/b")).toBe("x\n");
    await text("edit", { file_path: "empty", old_string: "", new_string: "" });
    expect(read("empty")).toBe("");
    expect(await error("edit", { path: "c", edits: [...swap("", "x"), ...swap("x", "y")] })).toContain("doesn't exist");
    expect(readdirSync(cwd).sort()).toEqual(["a", "empty", "new"]);
  });

  test("shows the nearest text on a miss", async () => {
    const filler = "const other = compute(input);\n".repeat(50);
    const meant = "\tif (user.isAdmin) {\n\t\treturn grant(user);";
    const { error } = await workbench({ "work/a": `${filler}${meant}\n\t}\n${filler}` });
    const edits = swap("  if (user.isAdmin) {\n    return grant(users);", "");
    expect(await error("edit", { path: "a", edits })).toContain(`from line 51:\n${meant}`);
    expect(await error("edit", { path: "a", edits: swap("zzzzqqqq", "") })).toContain("nor anything like it");
  });

  test("refuses to mix encodings, a missing file and a huge one", async () => {
    const { error, cwd } = await workbench({ "work/a": Buffer.from("café x", "latin1"), "work/huge": "x" });
    truncateSync(join(cwd, "huge"), 65 << 20);
    expect(await error("edit", { path: "a", edits: swap("x", "é") })).toContain("not UTF-8");
    expect(await error("edit", { path: "new/b", edits: swap("x", "y") })).toContain("Use write");
    expect(await error("edit", { path: "huge", edits: swap("x", "y") })).toContain("64 MiB");
    expect(readdirSync(cwd)).toEqual(["a", "huge"]);
  });

  test("sessions that edit one file at once lose nothing", async () => {
    const keys = Array.from({ length: 12 }, (_, n) => `<${n}>`);
    const { top, read, sh } = await workbench({ "work/a": keys.join("\n") });
    sh("ln -s a link");
    const benches = await Promise.all(keys.map(() => workbench({}, { top })));
    const edit = ({ text }, n) => text("edit", { path: n % 2 ? "a" : "link", edits: swap(keys[n], "done") });
    await Promise.all(benches.map(edit));
    expect(read("a")).toBe(keys.map(() => "done").join("\n"));
  });
});

test("delete removes a file, a link but not its target, and only an empty folder", async () => {
  const { text, error, sh, cwd } = await workbench({ "work/folder/a": "", "outside/b": "" });
  sh("ln -s ../outside link");
  expect(await error("delete", { path: "folder" })).toContain("not empty");
  expect(await error("delete", { path: "link/b" })).toContain("outside the workspace");
  for (const path of ["folder/a", "folder/", "link"]) expect(await text("delete", { path })).toContain("Deleted");
  expect(await error("delete", { path: "link" })).toContain("No such file");
  expect(await error("delete", { path: "." })).toContain("Permission denied");
  expect([readdirSync(cwd), existsSync(join(cwd, "../outside/b"))]).toEqual([[], true]);
});
