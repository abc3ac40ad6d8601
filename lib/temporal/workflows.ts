// The workflows, which Temporal bundles into its sandbox: nothing here may load Node's modules or the addon.
//
// A conversation's workflow is its queue and no more. It gives one prompt at a time to an activity, and between turns it
// waits for answers to requests for approval and to questions. What was said lives in the session store.

import {
  ActivityCancellationType,
  ApplicationFailure,
  allHandlersFinished,
  CancellationScope,
  condition,
  continueAsNew,
  defineQuery,
  defineSignal,
  defineUpdate,
  ParentClosePolicy,
  patched,
  proxyActivities,
  rootCause,
  setDefaultSignalHandler,
  setHandler,
  sleep,
  startChild,
  workflowInfo,
} from "@temporalio/workflow";
import type { ApprovalRequest, Spend, UserInputRequest } from "loop-sdk";
import {
  ABORT,
  type Activities,
  type ApprovalAnswer,
  bytesOf,
  CONVERSATION,
  type Conversation,
  CROWDED,
  FULL_HISTORY_BYTES,
  fitting,
  MAX_PAYLOAD_BYTES,
  type Outcome,
  PENDING_APPROVALS,
  PENDING_USER_INPUTS,
  type Prompt,
  RESPOND,
  RESPOND_TO_USER_INPUT,
  RESTORE,
  type ScheduledPrompt,
  SEND,
  SMALL_PROMPT_BYTES,
  type TurnOutcome,
  type UserInputAnswers,
  WAIT,
  type Waited,
} from "./protocol";
import { recall, restore, shelve, tell } from "./shelves";

export { loopShelf } from "./shelves";

const TURNS_PER_RUN = 50;
const IDLE_MS = 10 * 60_000;
const MOST_QUEUED = 1_000;
/** Temporal lets ten updates be in flight, and an answer to a request for approval must always get in. */
const MOST_WAITING = 8;
const OUTCOMES_KEPT = 100;
const OUTCOME_BYTES_KEPT = 256 << 10;
/** A run hands over at this size whatever the server suggests, well before senders find its history full. */
const LARGE_HISTORY_BYTES = 6 << 20;
/** Marks the runs that keep their history small. One that began without it replays as it ran. */
const BOUNDED = "bounded-history";
/** Marks the runs that take `allowed-session` for any request. */
const GRANTS = "grants-for-any-request";

const ABORTED: Outcome = { error: { code: "ABORTED", message: "The prompt was aborted." } };
const FULL: Outcome = {
  error: { code: "SESSION_BUSY", message: `The queue is at its limit of ${MOST_QUEUED}. Wait for it to shorten.` },
};
const UNSHELVED: Outcome = {
  error: { code: "HOST_ERROR", message: "The workflow that held this queued prompt was ended. Send it again." },
};
const PENDING: Outcome = {
  error: {
    code: "APPROVAL_PENDING",
    message: "A tool call waits for approval. Answer pendingApprovals() with respondToApproval(), then call result().",
  },
};
const ASKING: Outcome = {
  error: {
    code: "APPROVAL_PENDING",
    message: "A question waits for the user. Answer pendingUserInputs() with respondToUserInput(), then call result().",
  },
};

class Queue {
  readonly prompts: Prompt[];
  approvals: ApprovalRequest[];
  questions: UserInputRequest[];
  leaving = false;
  #answers: ApprovalAnswer[];
  #userInputs: UserInputAnswers[];
  #spent: Spend | undefined;
  /** Oldest first. */
  readonly #outcomes: Map<string, Outcome>;
  #running: CancellationScope | undefined;
  #waiting = 0;

  constructor(private readonly start: Conversation) {
    this.prompts = start.queue ?? [];
    this.approvals = start.approvals ?? [];
    this.questions = start.questions ?? [];
    this.#answers = start.answers ?? [];
    this.#userInputs = start.userInputs ?? [];
    this.#spent = start.spent;
    this.#outcomes = new Map([...(start.outcomes ?? [])].reverse());
  }

  get isReady(): boolean {
    return this.prompts.length > 0 && !this.needsAnswer;
  }

  get needsAnswer(): boolean {
    return this.approvals.length > 0 || this.questions.length > 0;
  }

  send(prompt: Prompt): void {
    const earlier = this.#outcomes.get(prompt.id);
    if (earlier && !earlier.error) return;
    // A schedule that is held up, as by an approval, must not pile up prompts.
    const isRepeat = ({ id, schedule }: Prompt): boolean =>
      id === prompt.id || (schedule !== undefined && schedule === prompt.schedule);
    if (this.prompts.some(isRepeat)) return;
    this.#outcomes.delete(prompt.id);
    if (this.prompts.length < MOST_QUEUED) this.prompts.push(prompt);
    else this.#outcomes.set(prompt.id, FULL);
  }

  abort(id?: string): void {
    const at = id ? this.prompts.findIndex((prompt) => prompt.id === id) : 0;
    if (at === 0 && this.#running) this.#running.cancel();
    else if (at >= 0) this.#end(at, ABORTED);
  }

  checkRoom(id: string): void {
    const isCrowded = this.#waiting >= MOST_WAITING && !this.#known(id);
    // Each result that is given enters the history again.
    if (isCrowded || workflowInfo().historySize > 2 * FULL_HISTORY_BYTES)
      throw ApplicationFailure.create({ type: CROWDED });
  }

  async wait(id: string): Promise<Waited> {
    this.#waiting++;
    await condition(() => this.leaving || this.#known(id) !== undefined);
    this.#waiting--;
    return this.#known(id) ?? "again";
  }

  /** Gives why the answer is invalid, or else whether the request was open. */
  respond(answer: ApprovalAnswer): boolean | string {
    const request = this.approvals.find(({ requestId }) => requestId === answer.requestId);
    if (!request) return false;
    // A running workflow may have refused this answer before, and must do so again when it is replayed.
    if (answer.decision === "allowed-session" && !request.operation.kind.endsWith("-tool") && !patched(GRANTS)) {
      return "allowed-session is only for MCP and host tools. Answer allowed-once.";
    }
    this.approvals = this.approvals.filter((other) => other !== request);
    this.#answers.push(answer);
    return true;
  }

  /** Gives whether the request was open. */
  respondToUserInput(answers: UserInputAnswers): boolean {
    const at = this.questions.findIndex(({ requestId }) => requestId === answers.requestId);
    if (at < 0) return false;
    this.questions.splice(at, 1);
    this.#userInputs.push(answers);
    return true;
  }

  /** Gets the first prompt back from its shelf. */
  async unshelve(): Promise<void> {
    for (let shelf = this.prompts[0]?.shelf; shelf; shelf = this.prompts[0]?.shelf) {
      await recall(this.prompts, shelf);
      if (this.prompts[0]?.shelf === shelf) this.#end(0, UNSHELVED);
    }
  }

  /** Runs one turn of the first prompt. */
  async turn(): Promise<void> {
    const { sessionKey, heartbeatTimeoutMs } = this.start;
    const { loopPrompt } = proxyActivities<Activities>({
      // The heartbeat tells a dead worker from a long task.
      startToCloseTimeout: "30 days",
      heartbeatTimeout: heartbeatTimeoutMs,
      cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
      retry: { initialInterval: 250, maximumInterval: Math.max(250, heartbeatTimeoutMs / 4) },
    });
    const scope = new CancellationScope();
    this.#running = scope;
    const turn = {
      sessionKey,
      prompt: this.prompts[0] as Prompt,
      answers: this.#answers,
      userInputs: this.#userInputs,
      spent: this.#spent,
    };
    const {
      approvals,
      questions = [],
      spent,
      ...outcome
    } = await scope
      .run(() => loopPrompt(turn))
      .catch((error: unknown): TurnOutcome => {
        if (CancellationScope.current().consideredCancelled) throw error;
        if (scope.consideredCancelled) return ABORTED;
        return { error: { code: "HOST_ERROR", message: rootCause(error) ?? "The worker failed." } };
      });
    this.#running = undefined;
    if (!approvals) this.#end(0, outcome);
    else if (scope.consideredCancelled) this.#end(0, ABORTED);
    else this.#waitFor(approvals, questions, spent);
  }

  /** What the next run starts from; `undefined` while that is more than Temporal takes. */
  handover(): Conversation | undefined {
    if (fitting(this.prompts, MAX_PAYLOAD_BYTES).length < this.prompts.length) return undefined;
    const outcomes = fitting([...this.#outcomes].reverse().slice(0, OUTCOMES_KEPT), OUTCOME_BYTES_KEPT);
    const open = {
      approvals: this.approvals,
      answers: this.#answers,
      questions: this.questions,
      userInputs: this.#userInputs,
      spent: this.#spent,
    };
    const next = { ...this.start, queue: this.prompts, ...open, outcomes };
    return bytesOf(next) <= MAX_PAYLOAD_BYTES ? { ...next, inOrder: true } : undefined;
  }

  #known(id: string): Waited | undefined {
    const at = this.prompts.findIndex((prompt) => prompt.id === id);
    if (at < 0) return this.#outcomes.get(id) ?? "unknown";
    if (at > 0 || !this.needsAnswer) return undefined;
    return this.approvals.length > 0 ? PENDING : ASKING;
  }

  #end(at: number, outcome: Outcome): void {
    for (const { id } of this.prompts.splice(at, 1)) this.#outcomes.set(id, outcome);
    if (at === 0) this.#waitFor([], [], undefined);
  }

  #waitFor(approvals: ApprovalRequest[], questions: UserInputRequest[], spent: Spend | undefined): void {
    [this.approvals, this.questions, this.#answers, this.#userInputs] = [approvals, questions, [], []];
    this.#spent = spent;
  }
}

function isHistoryLarge(): boolean {
  return workflowInfo().historySize > LARGE_HISTORY_BYTES && patched(BOUNDED);
}

/** Runs the prompts of one session key in order. It ends when it has had nothing to do for ten minutes. */
export async function loopConversation(start: Conversation): Promise<void> {
  const queue = new Queue(start);
  const onSignal = (name: string, ...[first, second]: unknown[]): void => {
    if (name === SEND) queue.send(first as Prompt);
    if (name === ABORT) queue.abort(first as string | undefined);
    if (name === RESTORE) restore(queue.prompts, first as string, second as Prompt[]);
  };
  // A handler for one name gets all its early signals as it is set, so an abort would hit a prompt that was sent later.
  if (start.inOrder) setDefaultSignalHandler(onSignal);
  else for (const name of [SEND, ABORT, RESTORE]) setHandler(defineSignal<unknown[]>(name), onSignal.bind(null, name));
  setHandler(defineQuery<ApprovalRequest[]>(PENDING_APPROVALS), () => queue.approvals);
  setHandler(defineUpdate<boolean | string, [ApprovalAnswer]>(RESPOND), (answer) => queue.respond(answer));
  setHandler(defineQuery<UserInputRequest[]>(PENDING_USER_INPUTS), () => queue.questions);
  setHandler(defineUpdate<boolean, [UserInputAnswers]>(RESPOND_TO_USER_INPUT), (it) => queue.respondToUserInput(it));
  setHandler(defineUpdate<Waited, [string]>(WAIT), (id) => queue.wait(id), { validator: (id) => queue.checkRoom(id) });

  for (let turns = 0; ; ) {
    const isDue = turns >= TURNS_PER_RUN || workflowInfo().continueAsNewSuggested || isHistoryLarge();
    while (isDue && !queue.handover() && patched(BOUNDED)) if (!(await shelve(queue.prompts))) break;
    if (isDue && queue.handover()) {
      queue.leaving = true;
      await condition(allHandlersFinished);
      // More may have come meanwhile.
      const next = queue.handover();
      if (next) await continueAsNew<typeof loopConversation>(next);
      queue.leaving = false;
    }
    if (queue.isReady && queue.prompts[0]?.shelf) await queue.unshelve();
    if (queue.isReady) {
      await queue.turn();
      turns++;
    } else if (queue.prompts.length > 0) {
      const { historyLength } = workflowInfo();
      const hasGrown = (): boolean =>
        workflowInfo().continueAsNewSuggested && workflowInfo().historyLength > historyLength;
      await condition(() => !queue.needsAnswer || hasGrown());
    } else if (!(await condition(() => queue.prompts.length > 0 || isHistoryLarge(), IDLE_MS))) {
      await condition(allHandlersFinished);
      if (queue.prompts.length === 0) return;
    }
  }
}

/** What a schedule starts: it hands one prompt to the conversation. A workflow has no signal-with-start. */
export async function loopScheduledPrompt({ workflowId, conversation, prompt }: ScheduledPrompt): Promise<void> {
  // The schedule makes this workflow's id from its own and the time.
  const due: Prompt = { ...prompt, id: workflowInfo().workflowId };
  const bytes = bytesOf(due);
  if (bytes > SMALL_PROMPT_BYTES && patched(BOUNDED)) {
    const { loopHasRoom } = proxyActivities<Activities>({ startToCloseTimeout: "1 minute" });
    if (!(await loopHasRoom(workflowId, bytes))) return;
  }
  while ((await tell(workflowId, SEND, due)) !== "sent") {
    try {
      const args = [{ ...conversation, queue: [due] }];
      await startChild(CONVERSATION, { workflowId, args, parentClosePolicy: ParentClosePolicy.ABANDON });
      return;
    } catch (error) {
      if (!(error instanceof Error && error.name === "WorkflowExecutionAlreadyStartedError")) throw error;
    }
    await sleep(1_000);
  }
}
