// The points at which a host can step into a run.

import { expectFunction, expectObject } from "./boundary";
import type { ToolCallInfo, ToolCallVerdict, ToolOutput } from "./generated/wire";

/** A value or nothing, now or later. */
// biome-ignore lint/suspicious/noConfusingVoidType: a hook with no return statement must fit.
export type Maybe<T> = T | undefined | void | Promise<T | undefined | void>;

/** Each may be async. One that returns nothing changes nothing. */
export interface Hooks {
  /** Blocks a call, or changes its arguments. If it throws, the call doesn't run. */
  beforeToolCall?(call: ToolCallInfo, signal: AbortSignal): Maybe<ToolCallVerdict>;
  /** Changes a result. If it throws, the model gets that error in place of the result. */
  afterToolCall?(
    call: ToolCallInfo & { result: ToolOutput; isError: boolean },
    signal: AbortSignal,
  ): Maybe<string | ToolOutput["content"] | Partial<ToolOutput>>;
  /** Returns a reason to send the model back to work. If it throws, the run fails. */
  beforeFinish?(reply: { text: string }, signal: AbortSignal): Maybe<string>;
}

/** Which hooks there are. An unknown name is among them, for Rust to refuse. */
export function present(hooks: Hooks): Record<string, boolean> {
  const names = [...Object.keys(expectObject("hooks", hooks)), "beforeToolCall", "afterToolCall", "beforeFinish"];
  const given = names.filter((name) => hooks[name as keyof Hooks] !== undefined);
  return Object.fromEntries(given.map((name) => [name, !!expectFunction(`hooks.${name}`, hooks[name as keyof Hooks])]));
}
