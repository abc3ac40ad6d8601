// `npm run test:real`: builds, starts llama.cpp with a small model, and runs __test__/real against it.
// With `--no-build` it tests the last build.

import { sh } from "../shell.mjs";

if (!process.argv.includes("--no-build")) sh(process.execPath, ["scripts/build.mjs"]);
sh("vitest", ["run", "--mode", "real"], { stdio: "inherit" });
