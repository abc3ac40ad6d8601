// The least a user would write for an SDK that ships no coding tools: no sandbox, limits or checks.
import { execFile } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";

const tool = (name, fields, run) => ({
  name,
  description: name,
  run,
  schema: {
    type: "object",
    properties: Object.fromEntries(fields.map((field) => [field, { type: "string" }])),
    required: fields,
    additionalProperties: false,
  },
});

export const plainTools = (cwd) => [
  tool("read", ["path"], ({ path }) => readFile(join(cwd, path), "utf8")),
  tool("write", ["path", "content"], ({ path, content }) => writeFile(join(cwd, path), content).then(() => "ok")),
  tool(
    "bash",
    ["command"],
    async ({ command }) => (await promisify(execFile)("bash", ["-c", command], { cwd })).stdout,
  ),
];
