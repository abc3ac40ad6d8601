// The limits of docs/reference/limits.md under "Images and PDFs".

import { deflateSync } from "node:zlib";
import { expect, test, vi } from "vitest";
import { capped, cappedCase, MIB, PATIENT, range, testEdges, testWaits } from "../support/capped";
import { characterMap, form, pdfOf, pngOf, says, stream } from "../support/documents";
import { scratch } from "../support/scratch";
import { ANTHROPIC, modelServer } from "../support/server";

vi.setConfig(PATIENT);

/** A GIF of 3 by 2 pixels. Decoders ignore what follows it. */
const GIF = "47494638396103000200800000000000ffffff2c0000000003000200000202845f003b";

test.each([
  [{ bytes: 3.75 * MIB }, { bytes: 3.75 * MIB + 1 }],
  [{ width: 2000 }, { width: 2001 }],
])("an image in a request: %j is sent as it is, and %j in a smaller form", async (within, past) => {
  const { baseUrl, requests } = await modelServer(() => "Seen");
  const work = async ({ createProviderRuntime, run }, { api, baseUrl, header, bytes = 300, width = 3 }) => {
    const gif = Buffer.alloc(bytes);
    gif.write(header, "hex");
    gif.writeUInt16LE(width, 6);
    gif.write(";", gif.length - 1);
    const modelRuntime = createProviderRuntime({ id: "p", api, baseUrl, models: [{ id: "m" }] });
    const prompt = [{ type: "image", mimeType: "image/gif", data: gif.toString("base64") }];
    return (await run(prompt, { cwd: process.env.HOME, storage: false, modelRuntime })).text;
  };
  for (const size of [within, past]) {
    expect(await capped(work, { api: ANTHROPIC, baseUrl, header: GIF, ...size })).toBe("Seen");
  }
  expect(requests.map(({ text }) => text.match(/image\/\w+/g))).toEqual([["image/gif"], ["image/png"]]);
});

test("an image to read", async () => {
  const work = async ({ testSession, messageText }, { header, bytes }) => {
    const gif = Buffer.alloc(bytes, ";");
    gif.write(header, "hex");
    gif.write("003b", bytes - 2, "hex");
    const replies = [{ toolCalls: [{ name: "read", arguments: { path: "gif" } }] }, "Done"];
    const session = await testSession({ replies, files: { gif } });
    await session.prompt("Go");
    return messageText(session.state.messages[2]);
  };
  expect(await capped(work, { header: GIF, bytes: 48 * MIB })).toContain("image compressed");
  expect(await capped(work, { header: GIF, bytes: 48 * MIB + 1 })).toContain("limit of 48 MiB");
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

/** The start and the end of what `read` gives. */
async function read({ answer, cwd, path, offset }) {
  const text = await answer("read", { path, offset }, { cwd });
  return text.length > 1000 ? text.slice(0, 500) + text.slice(-500) : text;
}
const reading = (name, sizes, make, within, past, { path = "a", offset = () => 1 } = {}) => [
  name,
  sizes,
  read,
  within,
  past,
  (size) => ({ cwd: scratch({ [path]: make(size) }), path, offset: offset(size) }),
];
const FINE = says("Fine");
const packed = (bytes) => stream(Buffer.alloc(bytes), "/Type/ObjStm/N 0/First 0");
/** An object stream that holds `object` as number 100. */
const packedObject = (object) => stream(`100 0 ${object}`, "/Type/ObjStm/N 1/First 6");
const drawings = (depth) => ({
  extra: range(depth).map((at) => form(at === depth - 1 ? FINE : `/X${at + 1} Do`)),
  resources: `/XObject<<${range(depth)
    .map((at) => `/X${at} ${at + 3} 0 R`)
    .join("")}>>`,
});
function withTable(bytes) {
  const entries = "1 beginbfchar\n<0001> <65E5>\nendbfchar\n";
  const fonts = "/C<</Type/Font/Subtype/Type0/Encoding/Identity-H/DescendantFonts[<<>>]/ToUnicode 3 0 R>>";
  return pdfOf(["BT /C 12 Tf <0001> Tj ET"], { extra: [characterMap(entries.padEnd(bytes, "\n"))], fonts });
}

testEdges([
  reading(
    "a PDF's stream",
    [16 * MIB, 16 * MIB + 1],
    (size) => pdfOf([FINE], { extra: [packed(size)] }),
    /Fine/,
    /limit of 16 MiB/,
  ),
  reading(
    "a PDF's page",
    [16 * MIB - 1, 16 * MIB + 1],
    (size) => pdfOf([FINE.padEnd(size)]),
    /Fine/,
    /limit of 16 MiB/,
  ),
  reading(
    "a PDF's linked streams",
    [10_000, 10_001],
    (size) => pdfOf([FINE], { extra: ["1", ...Array(size).fill("<</Length 3 0 R>>\nstream\nx\nendstream")] }),
    /Fine/,
    /10000 linked streams/,
  ),
  reading(
    "the drawings of a PDF's page",
    [8, 9],
    (size) => pdfOf(["/X0 Do"], drawings(size)),
    /Fine/,
    /limit of 8 deep/,
  ),
  reading(
    "the text of a PDF's page",
    [4 * MIB, 4 * MIB + 1],
    (size) => pdfOf([says("a".repeat(size))]),
    /^\[Page 1 of 1]\n/,
    /4 MiB of text/,
  ),
  reading(
    "the pages of one read",
    [1000, 1001, 5000],
    (size) => pdfOf(Array(size).fill(FINE)),
    /Page 1000 of 1000]\nFine\n$/,
    /from 1001 on are left out/,
    {
      offset: (size) => 2 * Math.min(size, 1000) - 1,
    },
  ),
  // The rest of the table takes under 300 bytes.
  reading("a font's character table", [2 * MIB - 300, 2 * MIB], withTable, /日/, /doesn't say which characters/),
]);

test.each([
  ["by itself", 4, (object) => object],
  ["in an object stream", 100, packedObject],
])("an object that is too large to copy is still read, %s", async (_, number, wrap) => {
  const extra = [form(FINE), wrap(`<</X0 3 0 R/Unused[${"0 ".repeat(20_000)}]>>`)];
  const a = pdfOf(["/X0 Do"], { extra, resources: `/XObject ${number} 0 R` });
  expect(await cappedCase(read, { cwd: scratch({ a }), path: "a" })).toContain("Fine");
});

const notebookOf = (bytes) =>
  JSON.stringify({ cells: [{ outputs: [{ data: { "image/png": "" } }] }] }).replace(
    '""',
    `"${"A".repeat(bytes - 51)}"`,
  );
const rgba16 = (height) =>
  pngOf(8192, height, { packed: deflateSync(Buffer.alloc((8 * 8192 + 1) * height), { level: 1 }), format: [16, 6] });

testEdges(
  [
    reading("a notebook", [48 * MIB, 48 * MIB + 1], notebookOf, /bytes not shown/, /AAAA/, { path: "a.ipynb" }),
    reading(
      "an image's pixels, in rows of 8,000",
      [8000, 8001],
      (size) => pngOf(8000, size),
      /resized from 8000x8000/,
      /64 megapixels/,
    ),
    reading("an image's memory, in rows of 64 KiB", [4096, 4097], rgba16, /resized from 8192x4096/, /limit of 256 MiB/),
    reading(
      "a PDF's structure, in MiB",
      [127, 128],
      (size) => pdfOf([FINE], { extra: Array(size).fill(packed(MIB)) }),
      /Fine/,
      /limit of 128 MiB/,
    ),
    reading(
      "a PDF's values",
      [3_999_000, 4_000_001],
      (size) => pdfOf([FINE], { extra: [`[${"0 ".repeat(size)}]`] }),
      /Fine/,
      /4000000 values/,
    ),
    reading(
      "the values of a compressed object",
      [1_999_000, 2_000_001],
      (size) => pdfOf([FINE], { extra: [packedObject(`[${"0 ".repeat(size)}]`)] }),
      /Fine/,
      /2000000 values in one compressed object/,
    ),
    reading(
      "the values of a PDF's page",
      [3_999_000, 4_000_001],
      (size) => pdfOf([`${"q Q ".repeat(size / 2)}${FINE}`]),
      /Fine/,
      /4000000 values/,
    ),
    reading(
      "the text of one read, in pages of 64 KiB",
      [64, 65],
      (size) => pdfOf(Array(size).fill(says("a".repeat(64 << 10)))),
      /129/,
      /from 65 on are left out/,
      { offset: () => 129 },
    ),
  ],
  { isSlow: true },
);

test.each([
  ["an image's pixels", () => pngOf(60_000, 60_000, { packed: Buffer.alloc(0) }), /limit of 64 megapixels/],
  ["an image's memory", () => pngOf(7900, 7900, { packed: Buffer.alloc(0), format: [16, 6] }), /limit of 256 MiB/],
  ["a PDF's structure", () => pdfOf([""], { extra: Array(40).fill(packed(15 * MIB)) }), /limit of 128 MiB/],
  ["a file to decode", () => "%PDF-1.5".padEnd(100 * MIB), /limit of 48 MiB/],
])("%s, far past the limit", async (_, make, expected) => {
  expect(await cappedCase(read, { cwd: scratch({ a: make() }), path: "a" })).toMatch(expected);
});

test.runIf(process.platform === "linux")("two images and two PDFs are decoded at once, and the rest wait", async () => {
  const work = async ({ answers, many, cwd }) => {
    const { readdirSync, readFileSync } = require("node:fs");
    const isDecoder = (id) => {
      try {
        // A decoder gives up its place just before its thread ends, so only those at work are counted.
        return /\(loop-media\) R/.test(readFileSync(`/proc/self/task/${id}/stat`, "utf8"));
      } catch {
        return false;
      }
    };
    const counts = [];
    const watch = setInterval(() => counts.push(readdirSync("/proc/self/task").filter(isDecoder).length), 2);
    const texts = await answers(
      many(12, (at) => ["read", { path: at % 2 ? "image" : "pdf" }]),
      { cwd },
    );
    clearInterval(watch);
    // The most that ran for three looks in a row.
    const lasting = counts.slice(2).map((_, at) => Math.min(...counts.slice(at, at + 3)));
    return [Math.max(...lasting), texts.filter((text) => /Fine|resized/.test(text)).length];
  };
  const cwd = scratch({ image: pngOf(4000, 2000), pdf: pdfOf([`${"q Q ".repeat(50_000)}${FINE}`]) });
  expect(await cappedCase(work, { cwd })).toEqual([4, 12]);
});

testWaits([
  [
    "decoding",
    20,
    ({ answer, cwd }) => answer("read", { path: "a" }, { cwd }),
    /limit of 20 seconds/,
    () => ({ cwd: scratch({ a: pdfOf([""], { extra: chain(9990) }) }) }),
  ],
]);
