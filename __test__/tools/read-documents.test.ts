import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { characterMap, form, pdfOf, says } from "../support/documents";
import { swap, workbench } from "../support/files";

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
