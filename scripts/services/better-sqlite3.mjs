import { existsSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { sh } from "../shell.mjs";

/** No server, but a native addon that the project's install leaves unbuilt. It takes Python, make and C++. */
export async function betterSqlite3() {
  const require = createRequire(import.meta.url);
  const Database = require("better-sqlite3");
  try {
    new Database(":memory:").close();
  } catch {
    console.error("Building better-sqlite3 for this Node.");
    // Node's own headers save a download.
    const prefix = dirname(dirname(realpathSync(process.execPath)));
    const headers = existsSync(join(prefix, "include", "node", "node.h")) ? { npm_config_nodedir: prefix } : {};
    // An optimised build takes minutes.
    const env = { ...headers, CFLAGS: "-O0", CXXFLAGS: "-O0" };
    sh("npm", ["run", "build-release"], { cwd: dirname(require.resolve("better-sqlite3/package.json")), env });
  }
  return {};
}
