import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { capped, MIB } from "../support/capped";
import { pdfOf, says, stream } from "../support/documents";
import { swap, workbench } from "../support/files";
import { scratch } from "../support/scratch";

const form = (content) => stream(content, "/Type/XObject/Subtype/Form");
const characterMap = (entries) =>
  stream(`/CIDInit /ProcSet findresource begin\n12 dict begin\nbegincmap\n/CMapName /A def\n/CMapType 2 def
1 begincodespacerange\n<0000> <FFFF>\nendcodespacerange
${entries}endcmap\nCMapName currentdict /CMap defineresource pop\nend\nend`);

test("gives the pages of a PDF that are asked for", async () => {
  const { text, error } = await workbench({ "work/a": pdfOf([says("One"), says("Two"), ""]) });
  const read = (pages, more) => text("read", { path: "a", pages, ...more });
  expect(await read("2")).toBe("[Page 2 of 3]\nTwo\n");
  expect(await read("2-9")).toMatch(/^\[Page 2 of 3]\nTwo\n\[Page 3 of 3]\n\[This page has no text/);
  expect(await read("", { limit: 2 })).toBe("[Page 1 of 3]\nOne\n\n[Lines 1-2 of 6. Use offset=3 to go on.]");
  expect(await error("read", { path: "a", pages: "4" })).toContain("it has 3 pages");
  for (const pages of ["3-1", "x"]) expect(await error("read", { path: "a", pages })).toContain("one range");
});

test("reads a PDF anew once it has changed", async () => {
  const { text, cwd } = await workbench({ "work/a": pdfOf([says("One")]) });
  expect(await text("read", { path: "a" })).toContain("One");
  writeFileSync(join(cwd, "a"), pdfOf([says("Two")]));
  expect(await text("read", { path: "a" })).toContain("Two");
});

test("finds words and lines by position, in forms and in composite fonts", async () => {
  const map = characterMap("2 beginbfchar\n<0001> <65E5>\n<0002> <672C>\nendbfchar\n");
  const composite = "/Type/Font/Subtype/Type0/Encoding/Identity-H/DescendantFonts[<</W[1[1000 1000]]>>]";
  const page = `BT /F 10 Tf 20 700 Td [(Ker)20(ned)-300(words)] TJ 0 -12 Td (Next) Tj 200 0 Td (cell\\001) Tj
    /C 10 Tf 0 -12 Td <0001> Tj 10 0 Td <0002> Tj /U 10 Tf 0 -12 Td <0041> Tj ET /X Do`;
  const { text } = await workbench({
    "work/a.pdf": pdfOf([page], {
      extra: [form(`${says("In a form")} /X Do`), map],
      resources: "/XObject<</X 3 0 R>>",
      fonts: `/C<<${composite}/ToUnicode 4 0 R>>/U<<${composite}>>`,
    }),
  });
  expect(await text("read", { path: "a.pdf" })).toContain("]\nKerned words\nNext cell�\n日本\n�\nIn a form\n[Each �");
});

const chain = (count) => Array.from({ length: count }, (_, at) => `<</Length ${at + 4} 0 R>>\nstream\nx\nendstream`);
const overlapping = () => {
  const index = Array.from({ length: 5000 }, (_, at) => `${at + 100} 0 `).join("");
  return stream(`${index}[${"0 ".repeat(50_000)}]`, `/Type/ObjStm/N 5000/First ${index.length}`);
};
const nested = (operands = "") => ({
  extra: Array.from({ length: 20 }, (_, at) => form(`/X${at + 1} ${operands} Do`)),
  resources: `/XObject<<${Array.from({ length: 20 }, (_, at) => `/X${at} ${at + 3} 0 R`).join("")}>>`,
});
const splitRange = () => {
  const code = (at) => `<${(2 * at + 1).toString(16).padStart(4, "0")}>`;
  const splits = Array.from({ length: 2000 }, (_, at) => `1 beginbfchar\n${code(at)} <0042>\nendbfchar\n`).join("");
  const range = `1 beginbfrange\n<0000> <FFFF> [${"<0041> ".repeat(65_536)}]\nendbfrange\n`;
  const fonts = "/C<</Type/Font/Subtype/Type0/Encoding/Identity-H/DescendantFonts[<<>>]/ToUnicode 3 0 R>>";
  return pdfOf(["BT /C 12 Tf <0001> Tj ET"], { extra: [characterMap(range + splits)], fonts });
};

test.each([
  ["a page of millions of small arrays", () => pdfOf([`[${"[1]".repeat(3_900_000)}] TJ`]), /too complex/],
  ["nested forms with many operands", () => pdfOf(["/X0 Do"], nested("[]".repeat(400_000))), /nested more than/],
  ["a font whose table of characters multiplies", splitRange, /doesn't say which characters/],
  ["a page that unpacks to 200 MiB", () => pdfOf([Buffer.alloc(200 * MIB)]), /limit of 16 MiB/],
  [
    "objects that unpack to 200 MiB",
    () => pdfOf([""], { extra: [stream(Buffer.alloc(200 * MIB), "/Type/ObjStm")] }),
    /limit of 16 MiB/,
  ],
  ["objects that overlap", () => pdfOf([""], { extra: [overlapping()] }), /too complex/],
  ["a huge array", () => pdfOf([""], { extra: [`[${"0 ".repeat(5_000_000)}]`] }), /too complex/],
  ["a chain of lengths past the limit", () => pdfOf([""], { extra: chain(50_000) }), /linked streams/],
  ["deeply nested arrays", () => pdfOf([says("Fine")], { extra: ["[".repeat(200_000)] }), /Fine/],
  ["deeply nested forms", () => pdfOf(["/X0 Do"], nested()), /nested more than/],
  [
    "a page tree that loops",
    () => Buffer.from(pdfOf([""]).toString("latin1").replace("Kids[3", "Kids[2"), "latin1"),
    /no page/,
  ],
])("survives %s", { timeout: 40_000 }, async (_, make, expected) => {
  const read = async ({ testSession, messageText }, { cwd }) => {
    const replies = [{ toolCalls: [{ name: "read", arguments: { path: "a.pdf" } }] }, "ok"];
    const session = await testSession({ cwd, replies, tools: ["read"] });
    await session.prompt("go");
    return messageText(session.state.messages.at(-2));
  };
  expect(await capped(read, { cwd: scratch({ "a.pdf": make() }) })).toMatch(expected);
});

test("a chain of lengths within the limit fits the stack, and an abort ends its slow parse", async () => {
  const read = async ({ testSession, messageText }, { cwd }) => {
    const replies = [{ toolCalls: [{ name: "read", arguments: { path: "a.pdf" } }] }];
    const session = await testSession({ cwd, replies, tools: ["read"] });
    session.subscribe(({ type }) => type === "tool_execution_start" && setTimeout(() => session.abort(), 2000));
    await session.prompt("go").catch(() => {});
    return messageText(session.state.messages.at(-1));
  };
  expect(await capped(read, { cwd: scratch({ "a.pdf": pdfOf([""], { extra: chain(9990) }) }) })).toContain("aborted");
}, 30_000);

test("gives a notebook without its embedded data, and edit matches what it shows", async () => {
  const plot = "QUJD".repeat(30_000);
  const outputs = [{ output_type: "display_data", data: { "image/png": plot, "text/plain": ["<Figure>"] } }];
  const cells = [
    { cell_type: "code", outputs, source: ['print("é")\n', "plot(1)"] },
    { cell_type: "markdown", attachments: { "a.png": { "image/png": [plot, plot] } }, source: "The end" },
  ];
  const saved = `\ufeff${JSON.stringify({ cells, nbformat: 4 }, null, 1).replaceAll("\n", "\r\n")}`;
  const { text, read } = await workbench({ "work/n.ipynb": saved, "work/broken.ipynb": '{"cells": [' });
  const shown = await text("read", { path: "n.ipynb" });
  expect(shown).toMatch(/<120002 bytes not shown>.*<Figure>.*The end/s);
  expect(shown).not.toContain("QUJD");
  const [source] = shown.match(/"print.*plot\(1\)"/s);
  await text("edit", { path: "n.ipynb", edits: swap(source, source.replace("(1)", "(2)")) });
  expect(read("n.ipynb")).toBe(saved.replace("plot(1)", "plot(2)"));
  expect(await text("read", { path: "broken.ipynb" })).toBe('{"cells": [');
});
