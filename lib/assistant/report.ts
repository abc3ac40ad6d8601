// Failures in the background, which no promise carries.

import { expectFunction } from "../boundary";
import { type LoopError, messageOf } from "../errors";

/** Hears of a failure that no caller is waiting for, and of the chat that it befell, if any. */
export type ErrorListener = (error: LoopError, sessionKey: string | undefined) => unknown;

const warn = (failure: unknown): void => process.emitWarning(messageOf(failure), "LoopWarning");

/** `onError` made safe to call. With none, or if it fails too, the failure becomes a warning of the process. */
export function reporter(onError: ErrorListener = warn): (error: LoopError, sessionKey?: string) => void {
  expectFunction("onError", onError);
  return (error, sessionKey) => void (async () => onError(error, sessionKey))().catch(warn);
}
