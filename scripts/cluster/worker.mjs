// One worker process of a test cluster. It tells its parent of each point that it passes.

import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { DefaultLogger, NativeConnection, Runtime, Worker } from "@temporalio/worker";
import { postgresStore } from "loop-sdk/stores";
import { loopWorker } from "loop-sdk/temporal";
import pg from "pg";
import { echoModel } from "./model.mjs";

const { address, database, taskQueue, tablePrefix, leaseMs, codePath, cwd, agentDir, runs, delayMs } = JSON.parse(
  process.argv[2],
);
const tell = (point, more) => process.connected && process.send({ point, ...more });
process.on("disconnect", () => process.exit(1));

const count = {
  name: "count",
  description: "Counts its runs.",
  parameters: { type: "object" },
  async execute({ call, ms = delayMs }, signal) {
    appendFileSync(runs, `${call}\n`);
    tell("tool");
    await sleep(ms, undefined, { signal });
    return "counted";
  },
};
const model = echoModel(async () => {
  tell("model");
  if (delayMs) await sleep(delayMs);
});

const pool = new pg.Pool({ connectionString: database });
const { workflowsPath: _, ...options } = loopWorker({
  storage: postgresStore(pool, { tablePrefix, leaseMs }),
  session: (key) => ({
    cwd,
    agentDir,
    ...model,
    tools: ["write", count, { ...count, name: "ask", needsApproval: true }],
    budget: key === "capped" ? { maxTokens: 15_000 } : undefined,
    agents: key === "agents" ? { writer: { description: "Writes files." } } : undefined,
  }),
  userInput: true,
  onSession: (session) =>
    session.subscribe(({ type }) => type === "agent_settled" && tell("settled", { error: session.state.error })),
});

const telemetryOptions = { logging: { filter: { core: "ERROR", other: "ERROR" } } };
Runtime.install({ logger: new DefaultLogger("ERROR"), telemetryOptions });
const connection = await NativeConnection.connect({ address });
const worker = await Worker.create({
  ...options,
  connection,
  taskQueue,
  workflowBundle: { codePath },
  maxConcurrentActivityTaskExecutions: 10,
  stickyQueueScheduleToStartTimeout: 1_000,
});
tell("ready");
await worker.run();
await pool.end();
process.exit(0);
