// `npm run test:real`: builds, starts llama.cpp with a small model, and runs __test__/real against it.
// With `--no-build` it tests the last build. With `--quick` it leaves out the recovery from overflow, which is slow.

import { sh } from "../shell.mjs";

if (!process.argv.includes("--no-build")) sh(process.execPath, ["scripts/build.mjs"]);
const env = process.argv.includes("--quick") ? { TEST_QUICK: "1" } : {};
sh("vitest", ["run", "--mode", "real"], { stdio: "inherit", env });
