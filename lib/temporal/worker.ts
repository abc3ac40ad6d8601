// The activity: opens the session, runs one turn of a prompt, and closes it. It may be tried any number of times, since the
// prompt's id, the record of started calls and the store's fence make a second try go on from the first.

import type { Context } from "@temporalio/activity";
import {
  type AgentSession,
  type AgentSessionOptions,
  createAgentSession,
  type ErrorCode,
  LoopError,
  ProviderError,
  type SessionStore,
} from "loop-sdk";
import { check, checkOptions } from "../check";
import { type Activities, bytesOf, fitting, MAX_PAYLOAD_BYTES, type Turn, type TurnOutcome } from "./protocol";
import { hasRoom } from "./room";
import { Spending } from "./spending";

const HEARTBEAT_MS = 1_000;
const MAX_MESSAGE_LENGTH = 4_000;
/** Failures of the store, and not of the prompt. */
const STORE_FAILURES: ErrorCode[] = ["SESSION_LOCKED", "SAVE_FAILED"];

/** The options of `loopWorker`. */
export interface LoopWorkerOptions {
  /** Where every worker keeps the sessions, such as `postgresStore(pool)`. */
  storage: SessionStore;
  /** The options of a key's session. Its `cwd` must be the same real path on every worker that can get the key. */
  session(sessionKey: string): WorkerSessionOptions | Promise<WorkerSessionOptions>;
  /** Offers the model `request_user_input`, and has its questions wait for `LoopClient.respondToUserInput`. */
  userInput?: boolean;
  /** Gets each session once it is open: to subscribe, to instrument, or to answer some approvals on the spot. */
  onSession?(session: AgentSession, sessionKey: string): unknown;
}

/** The options of a session, less those that the worker sets. */
export type WorkerSessionOptions = Omit<AgentSessionOptions, "storage" | "sessionKey" | "sessionManager"> & {
  /** The conversation's workspace. */
  cwd: string;
};

/** Spread it into the options of Temporal's `Worker.create`. */
export interface LoopWorker {
  /** The module of Loop's workflow. */
  workflowsPath: string;
  /** What runs the prompts. */
  activities: Activities;
  /** An abort reaches a worker in the answer to a heartbeat. */
  maxHeartbeatThrottleInterval: number;
}

/** What a Temporal worker needs to run prompts. */
export function loopWorker(options: LoopWorkerOptions): LoopWorker {
  checkOptions(options, ["storage", "session", "userInput", "onSession"]);
  check(["boolean", "undefined"].includes(typeof options.userInput), "userInput: it must be a boolean");
  check(typeof options.storage?.acquire === "function", "storage: it must be a SessionStore that all workers share");
  check(typeof options.session === "function", "session: it must be a function");
  check(["function", "undefined"].includes(typeof options.onSession), "onSession: it must be a function");
  // Loaded here, so that a host which only sends prompts needs none of the worker's packages.
  const activity: { Context: typeof Context } = require("@temporalio/activity");
  return {
    workflowsPath: require.resolve("loop-sdk/temporal/workflows"),
    activities: {
      loopPrompt: (turn) => withHeartbeats(options, turn, activity.Context.current()),
      loopHasRoom: (workflowId, bytes) => hasRoom(activity.Context.current().client, workflowId, bytes),
    },
    maxHeartbeatThrottleInterval: HEARTBEAT_MS,
  };
}

/** What the prompt has spent reaches its next try in a heartbeat, and its next turn in the outcome. */
async function withHeartbeats(options: LoopWorkerOptions, turn: Turn, context: Context): Promise<TurnOutcome> {
  const spending = new Spending(context.info.heartbeatDetails ?? turn.spent);
  const beat = (): void => context.heartbeat(spending.total);
  const every = Math.min(HEARTBEAT_MS, (context.info.heartbeatTimeoutMs || Number.POSITIVE_INFINITY) / 4);
  const beating = setInterval(beat, every);
  try {
    const outcome = await attempt(options, turn, context, spending);
    return outcome.approvals ? { ...outcome, spent: spending.total } : outcome;
  } catch (error) {
    beat();
    throw error;
  } finally {
    clearInterval(beating);
  }
}

/** Runs one turn. A failure of the prompt is returned; any other is thrown, so that Temporal tries again. */
async function attempt(
  options: LoopWorkerOptions,
  turn: Turn,
  context: Context,
  spending: Spending,
): Promise<TurnOutcome> {
  let session: AgentSession | undefined;
  try {
    const { sessionKey } = turn;
    const settings = await options.session(sessionKey);
    check(typeof settings?.cwd === "string", "session options: give a cwd, which with the key names the session");
    const budget = spending.remainderOf(settings.budget);
    ({ session } = await createAgentSession({ ...settings, budget, storage: options.storage, sessionKey }));
    session.registerApprovalHandler((request) => (bytesOf(request) < MAX_PAYLOAD_BYTES ? "deferred" : "rejected"));
    if (options.userInput) session.registerUserInputHandler(() => "deferred");
    await options.onSession?.(session, sessionKey);
    return withinLimit(await run(session, turn, context));
  } catch (error) {
    if (!(error instanceof LoopError) || STORE_FAILURES.includes(error.code)) throw error;
    // While it opens, the host's code is the store. An abort that nobody asked for is a handover.
    if (!session && ["HOST_ERROR", "IO_ERROR"].includes(error.code)) throw error;
    if (error.code === "ABORTED" && context.cancellationSignal.aborted && !isAbort(context)) throw error;
    const { status, retryable } = error instanceof ProviderError ? error : {};
    const message = error.message.slice(0, MAX_MESSAGE_LENGTH);
    return withinLimit({ error: { code: error.code, message, status, retryable }, result: error.result });
  } finally {
    // If a save failed, the run has said so, and the next try goes on from what the store has.
    await session?.close({ discard: true }).catch(() => {});
  }
}

async function run(
  session: AgentSession,
  { prompt, answers, userInputs = [] }: Turn,
  context: Context,
): Promise<TurnOutcome> {
  const { cancellationSignal: cancelled } = context;
  if (cancelled.aborted) throw new LoopError("ABORTED", "The prompt was aborted.");
  // A worker that shuts down or has timed out stops between tool batches, where nothing is half done.
  cancelled.addEventListener("abort", () => void session.abort(isAbort(context) ? {} : { after: "tools" }));
  for (const answer of answers) session.respondToApproval({ ...answer, sessionId: session.sessionId });
  for (const answer of userInputs) session.respondToUserInput({ ...answer, sessionId: session.sessionId });
  const { id, content, skills, output, mode, plan } = prompt;
  const options = { id, skills, output };
  try {
    const running = plan
      ? session.executePlan(plan.id, plan.version, options)
      : session.prompt(content, { ...options, mode });
    return { result: await running };
  } catch (error) {
    if (!(error instanceof LoopError && error.code === "APPROVAL_PENDING")) throw error;
    // Those that don't fit are reported after the next turn.
    const approvals = fitting(session.state.pendingApprovals, MAX_PAYLOAD_BYTES);
    check(approvals.length > 0 || session.state.pendingApprovals.length === 0, "request: it is too large to defer");
    const questions = session.state.pendingUserInputs;
    check(
      bytesOf([...approvals, ...questions]) <= MAX_PAYLOAD_BYTES || questions.length === 0,
      "question: it is too large to defer",
    );
    return { approvals, questions };
  }
}

/** Whether a client asked for the cancellation. */
function isAbort(context: Context): boolean {
  return context.cancellationDetails?.cancelRequested === true;
}

function withinLimit(outcome: TurnOutcome): TurnOutcome {
  if (!outcome.result || bytesOf(outcome) <= MAX_PAYLOAD_BYTES) return outcome;
  const message = "The answer is too large to pass through Temporal. Read it from the session store.";
  return { error: outcome.error ?? { code: "INVALID_OUTPUT", message } };
}
