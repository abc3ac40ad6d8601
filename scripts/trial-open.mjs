// `npm run trial:open`: times the opening and listing of ever larger sessions, and the event loop's longest stall.

import { appendFileSync, mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { createAgentSession, SessionManager } from "loop-sdk";
import { scriptedModel } from "loop-sdk/testing";

const MEGABYTES = [5, 50, 250, 500];

const text = 'export const value = lookup("key", 1); // é\n'.repeat(90);
const turn = [
  { role: "assistant", content: [{ type: "toolCall", id: "c", name: "read", arguments: {} }], stopReason: "toolUse" },
  { role: "toolResult", toolCallId: "c", toolName: "read", content: [{ type: "text", text }], isError: false },
];
const turns = turn
  .map((message) => `${JSON.stringify({ ...message, timestamp: 1 })}\n`)
  .join("")
  .repeat(200);

async function timed(work) {
  const start = performance.now();
  return [await work(), Number((performance.now() - start).toFixed(1))];
}

const rows = [];
for (const megabytes of MEGABYTES) {
  const cwd = mkdtempSync(join(tmpdir(), "loop-open-"));
  try {
    const path = (await SessionManager.create(cwd, cwd)).getSessionFile();
    while (statSync(path).size < megabytes * 1e6) appendFileSync(path, turns);
    const delay = monitorEventLoopDelay({ resolution: 1 });
    delay.enable();
    const [{ session }, openMs] = await timed(async () =>
      createAgentSession({ sessionManager: await SessionManager.open(path), agentDir: cwd, ...scriptedModel([]) }),
    );
    delay.disable();
    // Any synced write ends with the summary that a session's own writer would have left.
    await session.renameTitle("Large");
    await session.close();
    const [, listMs] = await timed(() => SessionManager.list(cwd, cwd));
    rows.push({ megabytes, openMs, longestStallMs: Math.round(delay.max / 1e6), listMs });
  } finally {
    rmSync(cwd, { recursive: true, force: true });
  }
}
console.table(rows);
