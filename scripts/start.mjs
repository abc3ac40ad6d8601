// `npm start`: builds, and then runs the command in the caller's folder.

import { createRequire } from "node:module";
import { join } from "node:path";
import { ROOT, sh } from "./shell.mjs";

sh(process.execPath, ["scripts/build.mjs"]);
const { bundle } = await import("./bundle.mjs");
await bundle({ start: "scripts/start/main.ts" }, ".cache");
process.chdir(process.env.INIT_CWD ?? ".");
createRequire(import.meta.url)(join(ROOT, ".cache/start.js"));
