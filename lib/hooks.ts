// The points at which a host can step into a run.

import { isDeepStrictEqual } from "node:util";
import { expectFunction, expectObject } from "./boundary";
import type { Hook, RequestChange, RequestInfo, ToolCallInfo, ToolCallVerdict, ToolOutput } from "./generated/wire";
import { asJson, toOutput } from "./tool-result";

/** A value or nothing, now or later. */
// biome-ignore lint/suspicious/noConfusingVoidType: a hook with no return statement must fit.
export type Maybe<T> = T | undefined | void | Promise<T | undefined | void>;

/** Each may be async. One that returns nothing, and changes nothing in place, has no effect. */
export interface Hooks {
  /** Blocks a call, or changes its arguments. If it throws, the call doesn't run. */
  beforeToolCall?(call: ToolCallInfo, signal: AbortSignal): Maybe<ToolCallVerdict>;
  /** Changes a result, in place or by what it returns. If it throws, the model gets that error in place of the result. */
  afterToolCall?(
    call: ToolCallInfo & { result: ToolOutput; isError: boolean },
    signal: AbortSignal,
  ): Maybe<string | ToolOutput["content"] | Partial<ToolOutput>>;
  /**
   * Sees every request before it is sent, and may change it. The session's history stays as it is. If it throws,
   * nothing is sent.
   */
  beforeRequest?(request: RequestInfo, signal: AbortSignal): Maybe<RequestChange>;
  /** Returns a reason to send the model back to work. If it throws, the run fails. */
  beforeFinish?(reply: { text: string }, signal: AbortSignal): Maybe<string>;
}

/** Which hooks there are. An unknown name is among them, for Rust to refuse. */
export function present(hooks: Hooks): Record<string, boolean> {
  const names = [
    ...Object.keys(expectObject("hooks", hooks)),
    "beforeToolCall",
    "afterToolCall",
    "beforeRequest",
    "beforeFinish",
  ];
  const given = names.filter((name) => hooks[name as keyof Hooks] !== undefined);
  return Object.fromEntries(given.map((name) => [name, !!expectFunction(`hooks.${name}`, hooks[name as keyof Hooks])]));
}

export async function runHook(hooks: Hooks, hook: Hook, signal: AbortSignal): Promise<unknown> {
  if (hook.name === "beforeToolCall") return hooks.beforeToolCall?.(hook.call, signal);
  if (hook.name === "beforeFinish") return hooks.beforeFinish?.({ text: hook.text }, signal);
  if (hook.name === "beforeRequest") {
    const returned = expectObject("result of beforeRequest", (await hooks.beforeRequest?.(hook.request, signal)) ?? {});
    // What the hook changed in place counts too, or a redaction that returns nothing would let the original through.
    return { ...hook.request, ...Object.fromEntries(Object.entries(returned).filter(([, it]) => it !== undefined)) };
  }
  if (hook.name !== "afterToolCall") return undefined;
  const original = structuredClone(hook.result);
  const seen = { ...hook.call, result: hook.result, isError: original.isError };
  const returned = await hooks.afterToolCall?.(seen, signal);
  // Here too, a change in place counts.
  let result = isDeepStrictEqual(seen.result, original)
    ? original
    : amend({ content: [], isError: original.isError }, seen.result);
  if (seen.isError !== original.isError) result = { ...result, isError: seen.isError };
  if (returned !== undefined && returned !== null) return amend(result, returned);
  return result === original ? null : result;
}

/** What `change` leaves out stays as it is in `result`. */
function amend(result: ToolOutput, change: string | ToolOutput["content"] | Partial<ToolOutput>): ToolOutput {
  const isRecord = typeof change === "object" && !Array.isArray(change);
  const amends =
    isRecord && (Object.keys(change).length === 0 || ["content", "isError", "details"].some((key) => key in change));
  if (!amends) return { details: result.details, ...toOutput(change, result.isError) };
  const details = "details" in change ? asJson(change.details) : result.details;
  return { ...toOutput(change.content ?? result.content, change.isError ?? result.isError), details };
}
