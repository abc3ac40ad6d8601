// One prompt, for scripts: the answer on stdout, and all else on stderr.

import { type AgentSession, LoopError, type RunResult } from "loop-sdk";
import type { JsonSchema } from "../schema";
import type { JsonOutput } from "./json";
import { CUT_OFF, describeFailed, describePlan, describeSkipped, escapeControls, withOwnAdvice } from "./text";

export interface PrintOptions {
  /** With `--json`, it gets the events and the result, and the answer is not printed. */
  json: JsonOutput | undefined;
  /** The schema of the answer. */
  output: JsonSchema | undefined;
  signal: AbortSignal;
  warn(text: string): void;
}

export async function print(
  session: AgentSession,
  prompt: string,
  { json, output, signal, warn }: PrintOptions,
): Promise<void> {
  const report = (result: RunResult | undefined): void => {
    if (result) json?.setResult(result);
    for (const { toolName, reason } of result?.denied ?? []) warn(`${toolName} was denied. ${reason}`);
    if (result?.stopReason === "length") warn(CUT_OFF);
  };
  for (const line of describeSkipped(session)) warn(line);
  session.subscribe((event) => {
    if (event.type === "mcp_status") for (const line of describeFailed(event.servers)) warn(line);
    if (event.type === "request_adjusted") warn(event.reason);
  });
  json?.follow(session);
  try {
    const result = await session.prompt(prompt, { signal, output });
    report(result);
    const answer = output ? JSON.stringify(result.output) : result.plan ? describePlan(result.plan) : result.text;
    if (!json && answer) process.stdout.write(escapeControls(answer).replace(/\n?$/, "\n"));
  } catch (error) {
    if (!(error instanceof LoopError)) throw error;
    report(error.result);
    error.message = withOwnAdvice(error).replace(/^Invalid output:/, "Invalid --output-schema:");
    throw error;
  } finally {
    await session.close();
  }
}
