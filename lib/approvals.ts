// Puts a session's requests for approval to the host's handler.

import { answerIn, FROM_HOST } from "./approval-answer";
import { encode, native } from "./boundary";
import type { NativeSession } from "./generated/addon";
import type { ApprovalDecision, ApprovalRequest, ApprovalResponse } from "./generated/wire";
import { Handlers } from "./handlers";
import type { Maybe } from "./hooks";
import { operation } from "./port";

/**
 * Returns a decision, or nothing and calls `respondToApproval` later. If it throws, the answer is no. `deferred` ends
 * the run, and leaves the request in the session for any process to answer. `{ decision: "rejected", reason }` tells the
 * model why.
 */
export type ApprovalHandler = (request: ApprovalRequest) => Maybe<ApprovalDecision | ApprovalReply>;

/** A decision, and with `rejected` its reason. */
export type ApprovalReply = Pick<ApprovalResponse, "decision" | "reason">;

export class Approvals {
  /** The last one is asked. */
  readonly handlers = new Handlers<ApprovalHandler>((hasAny) => this.nativeSession.setApprovalHandler(hasAny));
  /** The tool calls that the host's own code is at work on. */
  readonly #atWork = new Set<{ toolCallId: string }>();

  constructor(
    private readonly nativeSession: NativeSession,
    private readonly report: (failure: unknown) => void,
  ) {}

  respond(response: ApprovalResponse): boolean {
    const taken = native(() => this.nativeSession.respondToApproval(encode(response)));
    // This keeps the process alive until a store has the answer. A failure shows in `state.hasPendingSave`.
    if (taken) operation(() => this.nativeSession.saveStaged(), this).catch(this.report);
    return taken;
  }

  /** Runs a tool or a hook of the host's for `call`. */
  async during<T>(call: { toolCallId: string }, work: () => Promise<T>): Promise<T> {
    this.#atWork.add(call);
    try {
      return await work();
    } finally {
      this.#atWork.delete(call);
    }
  }

  async ask(request: ApprovalRequest): Promise<void> {
    const { sessionId, requestId, toolCallId } = request;
    if ([...this.#atWork].some((call) => call.toolCallId === toolCallId)) Object.defineProperty(request, FROM_HOST, {});
    try {
      const answer = answerIn(await this.handlers.entries.at(-1)?.handler?.(request));
      if (answer) this.respond({ ...answer, sessionId, requestId });
    } catch (failure) {
      this.report(failure);
      this.respond({ sessionId, requestId, decision: "rejected" });
    }
  }
}
