// PDFs and images, through `read` and in prompts.

import assert from "node:assert/strict";
import { randomBytes, randomInt } from "node:crypto";
import { readFileSync } from "node:fs";
import { deflateSync } from "node:zlib";
import { transformSync } from "esbuild";
import { job } from "../yardstick/jobs.mjs";
import { afterRound, calling, open, times } from "./setup.mjs";

// The tests' builders are TypeScript, which Node 20 can't import.
const builders = readFileSync(new URL("../../__test__/support/documents.ts", import.meta.url));
const { code } = transformSync(builders, { loader: "ts" });
const { pdfOf, pngOf } = await import(`data:text/javascript,${encodeURIComponent(code)}`);

/**
 * A PDF with 40 lines on each page. No two are alike, since Loop remembers the text of those that it has read.
 * @param {number} pages
 */
function report(pages) {
  const cost = randomInt(1e9);
  const line = (page, at) => `0 -16 Td (Line ${at + 1} of page ${page + 1} says that the quarter cost ${cost}.) Tj`;
  return pdfOf(times(pages, (page) => `BT /F 12 Tf 20 760 Td ${times(40, (at) => line(page, at)).join("\n")} ET`));
}

/**
 * A square grey PNG of a gradient with noise, which takes about half a byte a pixel.
 * @param {number} megapixels
 */
function picture(megapixels) {
  const side = Math.round(Math.sqrt(megapixels) * 1000);
  const lines = randomBytes((side + 1) * side).map((noise, at) => {
    const column = at % (side + 1);
    // Each line starts with its filter, and 0 is none.
    return column && (column * 240) / side + (noise & 7);
  });
  return pngOf(side, side, { packed: deflateSync(lines, { level: 1 }) });
}

/** @type {(type: string, mimeType: string, bytes: Buffer) => object} */
const block = (type, mimeType, bytes) => ({ type, mimeType, data: bytes.toString("base64") });

/** @param {number} megapixels */
const image = (megapixels) => block("image", "image/png", picture(megapixels));

/**
 * Gives a session, and a function that prompts it with `blocks`. None of them may be replaced by a note.
 * @param {object[]} blocks
 */
async function attaching(blocks) {
  const session = await open();
  const content = [{ type: "text", text: job("text", 20) }, ...blocks];
  const media = (all) => all.filter(({ type }) => type !== "text");
  afterRound.push(() => assert.equal(media(session.state.messages[0].content).length, blocks.length));
  return { session, send: () => session.prompt(content) };
}

/** @type {(file: Buffer, proof: RegExp, more?: object) => Promise<unknown>} */
const reading = (file, proof, more) =>
  calling([{ name: "read", arguments: { path: "file", ...more } }], proof, { files: { file } });

/** @type {import("./setup.mjs").Rows} */
export const rows = {
  "`read` of a PDF of N pages, from its start": [[50, 500], (n) => reading(report(n), /Line 40 of page 1 /)],
  "`read` of the last of N pages": [
    [50, 500],
    (n) => reading(report(n), new RegExp(`Line 40 of page ${n} `), { pages: String(n) }),
  ],
  "A prompt with a PDF of N pages": [
    [50, 500],
    async (n) => (await attaching([block("file", "application/pdf", report(n))])).send,
  ],
  "`read` of a PNG of N megapixels, which fits": [[0.3, 3], (n) => reading(picture(n), /image\/png/)],
  "`read` of a PNG of N megapixels, which is resized": [[5, 50], (n) => reading(picture(n), /resized/i)],
  "A prompt with N images of a megapixel": [[3, 30], async (n) => (await attaching(times(n, () => image(1)))).send],
  "`state.messages` once, with N such images": [
    [3, 30],
    async (n) => {
      const { session, send } = await attaching(times(n, () => image(1)));
      await send();
      return () => session.state.messages;
    },
  ],
};
