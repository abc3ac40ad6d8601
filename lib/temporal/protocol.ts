// What the client, the workflow and the activity say to each other. Workflow code loads this, so it imports only types.
// Running workflows have these names and shapes in their history: add to them, and change none.

import type {
  ApprovalDecision,
  ApprovalRequest,
  ErrorCode,
  PromptContent,
  RunResult,
  SessionMode,
  Spend,
  UserInputRequest,
  UserInputResponse,
} from "loop-sdk";

export const CONVERSATION = "loopConversation";
export const SCHEDULED_PROMPT = "loopScheduledPrompt";
export const SHELF = "loopShelf";
export const RELEASE = "release";
export const RESTORE = "restore";
export const SEND = "send";
export const ABORT = "abort";
export const WAIT = "wait";
export const RESPOND = "respond";
export const PENDING_APPROVALS = "pendingApprovals";
export const RESPOND_TO_USER_INPUT = "respondToUserInput";
export const PENDING_USER_INPUTS = "pendingUserInputs";
/** The type of the failure that turns a `wait` away for now. */
export const CROWDED = "LoopCrowded";

/** Temporal refuses a payload of 2 MiB. */
export const MAX_PAYLOAD_BYTES = 1.5 * 2 ** 20;
/**
 * A history of this size takes no more prompts. The rest of Temporal's 50 MiB is for their copies on the way to shelves,
 * for the current turn, for small prompts, and for up to 3 MiB of signals that the server has buffered and not counted.
 */
export const FULL_HISTORY_BYTES = 12 << 20;
/** Sent with no look at the history: Temporal refuses a run's signals past 10,000, and that many of these fit. */
export const SMALL_PROMPT_BYTES = 1 << 10;

export interface Prompt {
  id: string;
  content: PromptContent;
  skills?: string[];
  /** A JSON Schema. */
  output?: Record<string, unknown>;
  mode?: SessionMode;
  /** Makes it the acceptance of this plan, and `content` is then empty. */
  plan?: { id: string; version: number };
  /** The schedule that sent it. */
  schedule?: string;
  /** Makes it a stub: the workflow with this id holds the prompt. */
  shelf?: string;
}

export interface Shelf {
  /** The id of the conversation's workflow. */
  workflowId: string;
  prompts: Prompt[];
}

/** The answer to a request for approval. */
export interface ApprovalAnswer {
  /** The id of the request. */
  requestId: string;
  /** The answer. */
  decision: Exclude<ApprovalDecision, "deferred">;
  /** With `rejected`: why, for the model. */
  reason?: string;
}

/** The answers to questions for the user. */
export type UserInputAnswers = Omit<UserInputResponse, "sessionId">;

interface Failure {
  code: ErrorCode;
  message: string;
  status?: number;
  retryable?: boolean;
}

/** How a prompt ended. With an `error`, `result` is what it had come to. */
export interface Outcome {
  result?: RunResult;
  error?: Failure;
}

/** One turn of a prompt: an activity that runs it to its end, or to a request for approval or a question. */
export interface Turn {
  sessionKey: string;
  prompt: Prompt;
  answers: ApprovalAnswer[];
  userInputs?: UserInputAnswers[];
  /** What the prompt's earlier turns have used of a budget that is its own. */
  spent?: Spend;
}

export type TurnOutcome = Outcome & { approvals?: ApprovalRequest[]; questions?: UserInputRequest[]; spent?: Spend };

export interface Activities {
  loopPrompt(turn: Turn): Promise<TurnOutcome>;
  loopHasRoom(workflowId: string, bytes: number): Promise<boolean>;
}

/** All that one run of the workflow hands to the next. */
export interface Conversation {
  sessionKey: string;
  heartbeatTimeoutMs: number;
  /** Signals that precede the run's first task are taken in order. A run that began without this replays by name. */
  inOrder?: true;
  /** The queued prompts. The first is the current one. */
  queue?: Prompt[];
  /** What the first prompt waits for. */
  approvals?: ApprovalRequest[];
  questions?: UserInputRequest[];
  answers?: ApprovalAnswer[];
  userInputs?: UserInputAnswers[];
  /** What the first prompt has spent. */
  spent?: Spend;
  /** By prompt id, newest first. */
  outcomes?: [string, Outcome][];
}

export interface ScheduledPrompt {
  workflowId: string;
  conversation: Conversation;
  prompt: Omit<Prompt, "id">;
}

/** `again`: the workflow continues as new, so ask its next run. */
export type Waited = Outcome | "again" | "unknown";

export function bytesOf(value: unknown): number {
  return new TextEncoder().encode(JSON.stringify(value)).length;
}

/** As many of the first `items` as take at most `bytes`. */
export function fitting<T>(items: T[], bytes: number): T[] {
  let total = 0;
  const over = items.findIndex((item) => {
    total += bytesOf(item);
    return total > bytes;
  });
  return over < 0 ? items : items.slice(0, over);
}
