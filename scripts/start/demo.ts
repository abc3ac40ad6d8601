// A scripted model fixes a failing test. All but the model is real: the loop, the tools, the sandbox and the session.

import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createAgentSession, type ModelRequest, messageText, type SessionEvent } from "loop-sdk";
import { type ScriptedReply, scriptedModel } from "loop-sdk/testing";

const FILES = {
  "sum.mjs": "export const sum = (a, b) => a - b;\n",
  "check.mjs": `import { sum } from "./sum.mjs";
console.log(sum(2, 3) === 5 ? "pass" : \`FAIL: sum(2, 3) is \${sum(2, 3)}, and should be 5\`);
process.exit(sum(2, 3) === 5 ? 0 : 1);
`,
};

function step(text: string, name: string, args: Record<string, unknown>): ScriptedReply {
  return { text, toolCalls: [{ name, arguments: args }] };
}

function verdict({ messages }: ModelRequest): string {
  const last = messages.at(-1);
  if (last?.role === "toolResult" && !last.isError) return "sum() subtracted. It adds now, and the test passes.";
  process.exitCode = 1;
  return "The test still fails.";
}

function show(event: SessionEvent): void {
  if (event.type === "tool_execution_start") console.log(`  * ${event.toolName} ${JSON.stringify(event.args)}`);
  if (event.type !== "message_end") return;
  const prefix = { user: "user:  ", assistant: "model: ", toolResult: "    " }[event.message.role];
  console.log(messageText(event.message).trim().replace(/^/gm, prefix));
}

export async function demonstrate(): Promise<void> {
  const root = mkdtempSync(join(tmpdir(), "loop-demo-"));
  const cwd = join(root, "work");
  mkdirSync(cwd);
  for (const [name, text] of Object.entries(FILES)) writeFileSync(join(cwd, name), text);
  console.log(`DEMONSTRATION, in ${cwd}`);
  console.log("The model is scripted. The loop, tools, sandbox and session file are real.\n");

  const model = scriptedModel([
    step("First I run the test.", "bash", { command: "node check.mjs" }),
    step("It fails, so I read the code.", "read", { path: "sum.mjs" }),
    step("The sign is wrong.", "edit", { path: "sum.mjs", edits: [{ oldText: "a - b", newText: "a + b" }] }),
    step("The sandbox refuses a write outside the workspace.", "bash", {
      command: `echo hello > '${root}/outside.txt'`,
    }),
    step("Now the test again.", "bash", { command: "node check.mjs" }),
    verdict,
  ]);
  const options = { cwd, agentDir: join(root, "data"), permissionPreset: "workspace-write" } as const;
  const { session } = await createAgentSession({ ...model, ...options });
  session.subscribe(show);
  await session.prompt("Make the failing test pass.");
  console.log(`\nThe session is saved in ${session.sessionFile}`);
  session.dispose();
}
