// What it takes to run any server for the length of the tests.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:net";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const START_MS = 60_000;

/**
 * The first folder that has `program`: on `PATH`, in the active conda environment, or among `others`.
 * @param {string} program
 * @param {string[]} [others]
 */
export function folderOf(program, others = []) {
  const { PATH = "", CONDA_PREFIX } = process.env;
  const folders = [...PATH.split(delimiter), ...(CONDA_PREFIX ? [join(CONDA_PREFIX, "bin")] : []), ...others];
  return folders.find((folder) => existsSync(join(folder, program)));
}

/** A port on loopback that is free just now. */
export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/**
 * Starts a server that stops when `options.signal` fires, and waits until `probe` resolves.
 * @param {string} program
 * @param {string[]} args
 * @param {import("node:child_process").SpawnOptions} options
 * @param {() => Promise<unknown>} probe
 */
export async function launch(program, args, options, probe) {
  const server = spawn(program, args, { killSignal: "SIGINT", ...options, stdio: ["ignore", "ignore", "pipe"] });
  let [log, failed] = ["", false];
  server.stderr.on("data", (text) => (log = (log + text).slice(-4000)));
  server.on("exit", () => (failed = true));
  server.on("error", (error) => ([log, failed] = [log + error.message, true]));
  for (const deadline = Date.now() + START_MS; ; await sleep(100)) {
    try {
      return void (await probe());
    } catch (error) {
      if (failed || Date.now() > deadline) throw new Error(`${program} did not start: ${error.message}\n${log}`);
    }
  }
}
