// `npm run test:services`: starts real servers on loopback, runs __test__/services against the last build, and stops
// them. Arguments go to vitest; `--script <file>` runs that file in its place.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, existsSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { betterSqlite3 } from "./services/better-sqlite3.mjs";
import { postgres } from "./services/postgres.mjs";
import { temporal } from "./services/temporal.mjs";
import { ROOT, sh } from "./shell.mjs";

/**
 * Each gets a folder of its own, and gives the variables by which tests find it. It starts servers with `launch`.
 * @type {((folder: string, signal: AbortSignal) => Promise<Record<string, string>>)[]}
 */
const SERVICES = [betterSqlite3, postgres, temporal];

if (!existsSync(join(ROOT, "dist", "index.js"))) sh(process.execPath, ["scripts/build.mjs"]);

const scratch = mkdtempSync(join(tmpdir(), "loop-services-"));
// A server may run as another user.
chmodSync(scratch, 0o711);
const over = new AbortController();
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => over.abort());
// Node waits for the servers, which are its children.
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

process.exitCode = 1;
try {
  const env = { ...process.env };
  for (const service of SERVICES) {
    const folder = join(scratch, service.name);
    mkdirSync(folder);
    Object.assign(env, await service(folder, over.signal));
  }
  const given = process.argv.slice(2);
  const vitest = ["node_modules/vitest/vitest.mjs", "run", "--mode", "services"];
  const args = given[0] === "--script" ? given.slice(1) : [...vitest, ...given];
  const [code] = await once(
    spawn(process.execPath, args, { cwd: ROOT, env, stdio: "inherit", signal: over.signal }),
    "exit",
  );
  process.exitCode = code ?? 1;
} catch (error) {
  console.error(error.message);
} finally {
  over.abort();
}
