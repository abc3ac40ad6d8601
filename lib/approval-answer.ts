// Reads what an approval handler returned. It loads nothing, so that each of the package's entry points can bundle it.

import type { ApprovalHandler, ApprovalReply } from "loop-sdk";

/** What a handler's result says. Anything else is the leftover value of an arrow function. */
export function answerIn(result: Awaited<ReturnType<ApprovalHandler>>): ApprovalReply | undefined {
  // A boolean is a mistake, which Rust names.
  if (typeof result === "string" || typeof result === "boolean") return { decision: result };
  return result && typeof result === "object" && "decision" in result ? result : undefined;
}

/**
 * Marks a request that came while the host's own tool or hook was at work on its call. That is a request of
 * `requestApproval`, which can't be deferred. The symbol is a global one, because each bundle has a copy of this module.
 */
export const FROM_HOST = Symbol.for("loop-sdk.fromHost");
