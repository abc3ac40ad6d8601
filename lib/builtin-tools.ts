// Built-in tools as objects, each with a workspace and limits of its own.

import { addon } from "./addon";
import { encode, environment, expectInstance, expectObject, native, query, stoppable } from "./boundary";
import { LoopError } from "./errors";
import type { BuiltinToolOptions, Placement, ToolOutput, ToolSpec } from "./generated/wire";
import { operation } from "./port";
import type { JsonSchema } from "./schema";
import { placements, type Tool } from "./tools";
import type { InputBlock } from "./types";

/** A built-in tool, to call directly or to list in a session's `tools`. */
export interface BuiltinTool<Args> extends Tool<Args, JsonSchema> {
  /** Gives the result's blocks. Rejects with a `PermissionError` where a session would ask, and on any failure. */
  execute(args: Args, signal?: AbortSignal): Promise<InputBlock[]>;
}

function create<Args>(tool: string, cwd: string, given: BuiltinToolOptions): BuiltinTool<Args> {
  const placement: Placement = { tool, cwd, options: JSON.parse(encode(expectObject("options", given))) };
  const builtin = native(() => new addon.Builtin(encode(placement), encode(environment(undefined)), process.execPath));
  const [spec, readOnly, realCwd] = query<[ToolSpec, boolean, string]>(() => builtin.describe());

  async function execute(args: Args, signal?: AbortSignal): Promise<InputBlock[]> {
    const stop = new addon.Stop();
    if (expectInstance("signal", signal, AbortSignal)?.aborted) stop.fire();
    const running = operation<ToolOutput>((port) => builtin.execute(port, encode(args), stop));
    const { content, isError } = await stoppable(signal, () => stop.fire(), running);
    if (isError)
      throw new LoopError("TOOL_FAILED", content.map((block) => ("text" in block ? block.text : "")).join(""));
    return content as InputBlock[];
  }

  placements.set(execute, { ...placement, cwd: realCwd });
  return { ...spec, readOnly, execute };
}

/** The `read` tool, for the workspace `cwd`. */
export function createReadTool(
  cwd: string,
  options: BuiltinToolOptions = {},
): BuiltinTool<{ path: string; offset?: number; limit?: number; column?: number }> {
  return create("read", cwd, options);
}

/** The `write` tool, for the workspace `cwd`. */
export function createWriteTool(
  cwd: string,
  options: BuiltinToolOptions = {},
): BuiltinTool<{ path: string; content: string; justification?: string }> {
  return create("write", cwd, options);
}

/** The `edit` tool, for the workspace `cwd`. */
export function createEditTool(
  cwd: string,
  options: BuiltinToolOptions = {},
): BuiltinTool<{ path: string; edits: readonly { oldText: string; newText: string }[]; justification?: string }> {
  return create("edit", cwd, options);
}

/** The `bash` tool, for the workspace `cwd`. */
export function createBashTool(
  cwd: string,
  options: BuiltinToolOptions = {},
): BuiltinTool<{
  command: string;
  timeout?: number;
  sandbox_permissions?: "use_default" | "require_escalated";
  justification?: string;
}> {
  return create("bash", cwd, options);
}
