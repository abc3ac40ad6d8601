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
export declare const CONVERSATION = "loopConversation";
export declare const SCHEDULED_PROMPT = "loopScheduledPrompt";
export declare const SHELF = "loopShelf";
export declare const RELEASE = "release";
export declare const RESTORE = "restore";
export declare const SEND = "send";
export declare const ABORT = "abort";
export declare const WAIT = "wait";
export declare const RESPOND = "respond";
export declare const PENDING_APPROVALS = "pendingApprovals";
export declare const RESPOND_TO_USER_INPUT = "respondToUserInput";
export declare const PENDING_USER_INPUTS = "pendingUserInputs";
/** The type of the failure that turns a `wait` away for now. */
export declare const CROWDED = "LoopCrowded";
/** Temporal refuses a payload of 2 MiB. */
export declare const MAX_PAYLOAD_BYTES: number;
/**
 * A history of this size takes no more prompts. The rest of Temporal's 50 MiB is for their copies on the way to shelves,
 * for the current turn, for small prompts, and for up to 3 MiB of signals that the server has buffered and not counted.
 */
export declare const FULL_HISTORY_BYTES: number;
/** Sent with no look at the history: Temporal refuses a run's signals past 10,000, and that many of these fit. */
export declare const SMALL_PROMPT_BYTES: number;
export interface Prompt {
  id: string;
  content: PromptContent;
  skills?: string[] | undefined;
  /** A JSON Schema. */
  output?: Record<string, unknown> | undefined;
  mode?: SessionMode | undefined;
  /** Makes it the acceptance of this plan, and `content` is then empty. */
  plan?:
    | {
        id: string;
        version: number;
      }
    | undefined;
  /** The schedule that sent it. */
  schedule?: string | undefined;
  /** Makes it a stub: the workflow with this id holds the prompt. */
  shelf?: string | undefined;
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
  reason?: string | undefined;
}
/** The answers to questions for the user. */
export type UserInputAnswers = Omit<UserInputResponse, "sessionId">;
interface Failure {
  code: ErrorCode;
  message: string;
  status?: number | undefined;
  retryable?: boolean | undefined;
}
/** How a prompt ended. With an `error`, `result` is what it had come to. */
export interface Outcome {
  result?: RunResult | undefined;
  error?: Failure | undefined;
}
/** One turn of a prompt: an activity that runs it to its end, or to a request for approval or a question. */
export interface Turn {
  sessionKey: string;
  prompt: Prompt;
  answers: ApprovalAnswer[];
  userInputs?: UserInputAnswers[] | undefined;
  /** What the prompt's earlier turns have used of a budget that is its own. */
  spent?: Spend | undefined;
}
export type TurnOutcome = Outcome & {
  approvals?: ApprovalRequest[] | undefined;
  questions?: UserInputRequest[] | undefined;
  spent?: Spend | undefined;
};
export interface Activities {
  loopPrompt(turn: Turn): Promise<TurnOutcome>;
  loopHasRoom(workflowId: string, bytes: number): Promise<boolean>;
}
/** All that one run of the workflow hands to the next. */
export interface Conversation {
  sessionKey: string;
  heartbeatTimeoutMs: number;
  /** Signals that precede the run's first task are taken in order. A run that began without this replays by name. */
  inOrder?: true | undefined;
  /** The queued prompts. The first is the current one. */
  queue?: Prompt[] | undefined;
  /** What the first prompt waits for. */
  approvals?: ApprovalRequest[] | undefined;
  questions?: UserInputRequest[] | undefined;
  answers?: ApprovalAnswer[] | undefined;
  userInputs?: UserInputAnswers[] | undefined;
  /** What the first prompt has spent. */
  spent?: Spend | undefined;
  /** By prompt id, newest first. */
  outcomes?: [string, Outcome][] | undefined;
}
export interface ScheduledPrompt {
  workflowId: string;
  conversation: Conversation;
  prompt: Omit<Prompt, "id">;
}
/** `again`: the workflow continues as new, so ask its next run. */
export type Waited = Outcome | "again" | "unknown";
export declare function bytesOf(value: unknown): number;
/** As many of the first `items` as take at most `bytes`. */
export declare function fitting<T>(items: T[], bytes: number): T[];
export {};
