// Builds PDFs and PNGs piece by piece, well-formed or not.

import { crc32, deflateSync } from "node:zlib";

/** A compressed stream object. */
export function stream(content, entries = "") {
  const packed = deflateSync(content).toString("latin1");
  return `<<${entries}/Length ${packed.length}/Filter/FlateDecode>>\nstream\n${packed}\nendstream`;
}

/** A PDF with one page for each of `contents`. The `extra` objects are numbered from 3, and the font /F is Helvetica. */
export function pdfOf(contents, { extra = [], resources = "", fonts = "" } = {}) {
  const first = 3 + extra.length;
  const shared = `/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>${fonts}>>${resources}>>`;
  const objects = [
    "<</Type/Catalog/Pages 2 0 R>>",
    `<</Type/Pages/Kids[${contents.map((_, at) => `${first + 2 * at} 0 R`).join(" ")}]/Count ${contents.length}${shared}>>`,
    ...extra,
    ...contents.flatMap((content, at) => [
      `<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents ${first + 2 * at + 1} 0 R>>`,
      stream(content),
    ]),
  ];
  let [file, table] = ["%PDF-1.5\n", `xref\n0 ${objects.length + 1}\n0000000000 65535 f \n`];
  for (const [at, object] of objects.entries()) {
    table += `${String(file.length).padStart(10, "0")} 00000 n \n`;
    file += `${at + 1} 0 obj\n${object}\nendobj\n`;
  }
  const trailer = `trailer\n<</Size ${objects.length + 1}/Root 1 0 R>>\nstartxref\n${file.length}\n%%EOF\n`;
  return Buffer.from(file + table + trailer, "latin1");
}

/** The drawing commands for one line of text. */
export const says = (text) => `BT /F 12 Tf 20 700 Td (${text}) Tj ET`;

/** A drawing that a page can refer to. */
export const form = (content) => stream(content, "/Type/XObject/Subtype/Form");

/** A font's table of characters. */
export const characterMap = (entries) =>
  stream(`/CIDInit /ProcSet findresource begin\n12 dict begin\nbegincmap\n/CMapName /A def\n/CMapType 2 def
1 begincodespacerange\n<0000> <FFFF>\nendcodespacerange
${entries}endcmap\nCMapName currentdict /CMap defineresource pop\nend\nend`);

const GREY = [8, 0];

/** A PNG whose header claims these sides, whatever `packed` holds. `format` is its bit depth and colour type. */
export function pngOf(
  width,
  height,
  { packed = deflateSync(Buffer.alloc((width + 1) * height)), orientation, format = GREY } = {},
) {
  const word = (value) => Buffer.from(value.toString(16).padStart(8, "0"), "hex");
  const chunk = (name, data) => {
    const named = Buffer.concat([Buffer.from(name), data]);
    return [word(data.length), named, word(crc32(named))];
  };
  const exif = `4d4d002a000000080001011200030000000100${`0${orientation}`}000000000000`;
  return Buffer.concat([
    Buffer.from("89504e470d0a1a0a", "hex"),
    ...chunk("IHDR", Buffer.concat([word(width), word(height), Buffer.from([...format, 0, 0, 0])])),
    ...(orientation ? chunk("eXIf", Buffer.from(exif, "hex")) : []),
    ...chunk("IDAT", packed),
    ...chunk("IEND", Buffer.alloc(0)),
  ]);
}
