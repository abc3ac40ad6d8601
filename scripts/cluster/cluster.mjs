// Worker processes on a task queue and tables of their own, on the servers that scripts/services.mjs starts.

import { fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Client, Connection } from "@temporalio/client";
import { bundleWorkflowCode, DefaultLogger } from "@temporalio/worker";
import { SessionManager } from "loop-sdk";
import { postgresStore } from "loop-sdk/stores";
import { LoopClient } from "loop-sdk/temporal";
import pg from "pg";

let bundle;

/** @param {{ heartbeatTimeoutMs?: number, delayMs?: number }} [options] `delayMs` is for each reply and tool call. */
export async function startCluster({ heartbeatTimeoutMs = 3_000, delayMs = 0 } = {}) {
  const { TEST_TEMPORAL_ADDRESS: address, TEST_POSTGRES_URL: database } = process.env;
  if (!address || !database) throw new Error("Run this through scripts/services.mjs, as `npm run test:services` does.");
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "loop-cluster-")));
  const [cwd, agentDir, runs, codePath] = ["work", "agent", "runs", "workflows.js"].map((name) => join(folder, name));
  const workflowsPath = createRequire(import.meta.url).resolve("loop-sdk/temporal/workflows");
  bundle ??= bundleWorkflowCode({ workflowsPath, logger: new DefaultLogger("ERROR") });
  writeFileSync(codePath, (await bundle).code);
  writeFileSync(runs, "");
  mkdirSync(cwd);

  const name = `t${randomUUID().slice(0, 8)}_`;
  const places = { address, database, codePath, cwd, agentDir, runs };
  const config = { ...places, taskQueue: name, tablePrefix: name, leaseMs: heartbeatTimeoutMs, delayMs };
  const pool = new pg.Pool({ connectionString: database });
  const storage = postgresStore(pool, { tablePrefix: name });
  const connection = await Connection.connect({ address });
  const temporal = new Client({ connection });
  const workers = new Set();
  /** Emits `point` with `(message, worker)`, and each point by its name. */
  const points = new EventEmitter();

  async function stop(worker, signal = "SIGKILL") {
    if (!workers.has(worker)) return;
    worker.kill(signal);
    await once(worker, "exit");
  }

  return {
    cwd,
    agentDir,
    storage,
    temporal,
    points,
    workers,
    stop,
    loop: new LoopClient(temporal, { taskQueue: name, workflowIdPrefix: name, heartbeatTimeoutMs }),
    workflow: (key) => temporal.workflow.getHandle(name + key),
    /** The `call` argument of each run of the `count` tool. */
    runs: () => readFileSync(runs, "utf8").split("\n").slice(0, -1),
    messages: async (sessionKey) => (await SessionManager.open({ cwd, sessionKey, storage })).messages,
    start() {
      const options = { env: { PATH: process.env.PATH, HOME: folder }, execArgv: [] };
      const worker = fork(new URL("worker.mjs", import.meta.url), [JSON.stringify(config)], options);
      workers.add(worker);
      return new Promise((resolve, reject) => {
        worker.on("exit", (code) => {
          workers.delete(worker);
          if (code) reject(new Error(`A worker ended with code ${code}.`));
          else resolve(worker);
        });
        worker.on("message", (message) => {
          if (message.point === "ready") resolve(worker);
          for (const event of ["point", message.point]) points.emit(event, message, worker);
        });
      });
    },
    async close() {
      await Promise.all([...workers].map((worker) => stop(worker)));
      await Promise.all([pool.end(), connection.close()]);
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
