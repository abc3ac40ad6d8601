// Runs that a request started, and the approvals and questions that they leave to the page.

import {
  type AgentSession,
  type ApprovalHandler,
  type ApprovalRequest,
  LoopError,
  type UserInputRequest,
} from "loop-sdk";
import { answerIn, FROM_HOST } from "../approval-answer";

/** What the page has to answer. */
export interface Pending {
  approvals: ApprovalRequest[];
  questions: UserInputRequest[];
}

/** What the host decides about a run. */
export interface RunOptions {
  /** Sees each request for approval first. If it gives no decision, the page is asked. */
  onApproval?: ApprovalHandler;
  /** `false` keeps `request_user_input` from the model, for a page that can't show questions. Default: `true`. */
  questions?: boolean;
  /** Gives the text that the page gets for a failure. By default that is its code, since a message may name the server's files. */
  onError?: (error: LoopError) => string;
}

const runs = new WeakMap<AgentSession, Run>();

/** The run under way, if a request started it. */
export function runOf(session: AgentSession): Run | undefined {
  return runs.get(session);
}

/** The open requests that are the page's to answer. */
export function pendingOf(session: AgentSession): Pending {
  const { isRunning, pendingApprovals, pendingUserInputs } = session.state;
  const isThePages = ({ requestId }: { requestId: string }): boolean =>
    !isRunning || runOf(session)?.held.has(requestId) === true;
  return { approvals: pendingApprovals.filter(isThePages), questions: pendingUserInputs.filter(isThePages) };
}

/** What the page is told of `failure`. */
export function errorText(failure: unknown, { onError }: RunOptions): string {
  const error =
    failure instanceof LoopError ? failure : new LoopError("HOST_ERROR", String(failure), { cause: failure });
  if (onError) return onError(error);
  return error.code === "INVALID_ARGUMENT" ? error.message : `The request failed with ${error.code}.`;
}

/**
 * A request for approval is deferred where it can be, so that it outlives the process. One that comes from inside a
 * running call, such as a sub-agent's or a command's, is held: the run waits for the answer.
 */
export class Run {
  /** The ids of the requests that have been held. */
  readonly held = new Set<string>();
  /** Called when a request is held. */
  readonly watchers = new Set<() => void>();
  /** Resolves when the run is over, with the text of its failure if it failed. */
  readonly ended: Promise<string | undefined>;

  constructor(session: AgentSession, start: () => Promise<unknown>, options: RunOptions) {
    /** The arguments of the session's own calls, by id. */
    const ownCalls = new Map<string, object>();
    const detach = [
      session.subscribe((event) => event.type === "tool_execution_start" && ownCalls.set(event.toolCallId, event.args)),
      session.registerApprovalHandler(async (request) => {
        const answer = answerIn(await options.onApproval?.(request));
        if (answer) return answer;
        const args = ownCalls.get(request.toolCallId);
        return args && precedesCall(request, args) ? "deferred" : this.#hold(request);
      }),
      options.questions === false ? undefined : this.#takeQuestions(session),
    ];
    runs.set(session, this);
    this.ended = (async () => start())()
      .then(
        () => undefined,
        (failure) =>
          ["APPROVAL_PENDING", "ABORTED"].includes(failure?.code) ? undefined : errorText(failure, options),
      )
      .catch(() => "The request failed.")
      .finally(() => {
        runs.delete(session);
        for (const remove of detach) remove?.();
      });
  }

  #takeQuestions(session: AgentSession): (() => void) | undefined {
    try {
      return session.registerUserInputHandler((request) => (request.server ? this.#hold(request) : "deferred"));
    } catch {
      // The host has a handler of its own.
      return undefined;
    }
  }

  #hold({ requestId }: { requestId: string }): undefined {
    this.held.add(requestId);
    for (const watcher of this.watchers) watcher();
    return undefined;
  }
}

/** Whether `request` is known to come before its call, which has `args`, has done anything. */
function precedesCall(request: ApprovalRequest, args: object): boolean {
  const { operation } = request;
  if (FROM_HOST in request || operation.kind === "network") return false;
  // The host may also ask from outside the call. By default, `requestApproval` gives no arguments.
  return (
    operation.kind !== "host-tool" || Object.keys(operation.arguments).length > 0 || Object.keys(args).length === 0
  );
}
