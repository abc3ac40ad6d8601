// `npm test`: builds, then runs the Rust tests and the vitest suite. Arguments go to vitest.

import { sh } from "./shell.mjs";

const filters = process.argv.slice(2);
sh(process.execPath, ["scripts/build.mjs"]);
if (filters.length === 0) sh("cargo", ["test", "--quiet"], { stdio: "inherit" });
sh("vitest", ["run", ...filters], { stdio: "inherit" });
