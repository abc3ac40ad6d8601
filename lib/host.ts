// Answers Rust's calls to the code that the host gave one session.

import { addon } from "./addon";
import { Approvals } from "./approvals";
import type { NativeSession } from "./generated/addon";
import type { HostCall, MessageEvent, RunEvent } from "./generated/wire";
import { type Hooks, runHook } from "./hooks";
import { Listeners } from "./listeners";
import { Observers, type TraceFrame } from "./observers";
import { port, type Receiver, register, type Send } from "./port";
import { Questions } from "./questions";
import { refine } from "./schema";
import { answerToolCall, type Tool } from "./tools";

/** The output schema of the current run, and the value that passed it. */
export interface Expected {
  schema: unknown;
  value?: unknown;
}

export class Host implements Receiver {
  readonly listeners = new Listeners();
  readonly nativeSession: NativeSession;
  readonly approvals: Approvals;
  readonly questions: Questions;
  readonly observers: Observers;
  expected: Expected | undefined;
  onSettled: (() => void) | undefined;
  readonly #tools: Tool[];
  readonly #hooks: Hooks;

  constructor(tools: Tool[], hooks: Hooks) {
    this.#tools = tools;
    this.#hooks = hooks;
    this.nativeSession = new addon.NativeSession(port(), register(this));
    this.approvals = new Approvals(this.nativeSession, this.listeners.report);
    this.questions = new Questions(this.nativeSession, this.listeners.report);
    this.observers = new Observers(this.nativeSession, this.listeners.report);
  }

  delta(index: number, text: string): void {
    this.listeners.delta(index, text);
  }

  event(event: MessageEvent | RunEvent | TraceFrame | { type: "title_failed"; message: string }): void {
    if (event.type === "trace") {
      this.observers.tell(event.entry);
      return;
    }
    if (event.type === "title_failed") {
      this.listeners.report(event.message);
      return;
    }
    if (event.type === "agent_settled") this.onSettled?.();
    const request = event.type === "approval_requested" && structuredClone(event.request);
    const questions = event.type === "user_input_requested" && structuredClone(event.request);
    this.listeners.event(event);
    if (questions) void this.questions.ask(questions);
    if (request) void this.approvals.ask(request);
  }

  answer(call: HostCall, signal: AbortSignal, send: Send): Promise<unknown> {
    const work = (): Promise<unknown> => this.#run(call, signal, send);
    const about = call.method === "hook" ? call.hook : call;
    return "call" in about && "toolCallId" in about.call ? this.approvals.during(about.call, work) : work();
  }

  async #run(call: HostCall, signal: AbortSignal, send: Send): Promise<unknown> {
    if (call.method === "needsApproval") return answerToolCall(this.#tools, call, signal, send);
    if (call.method === "tool") {
      return this.observers.around(call.call.toolCallId, () => answerToolCall(this.#tools, call, signal, send));
    }
    if (call.method !== "hook") return undefined;
    if (call.hook.name !== "checkOutput") return runHook(this.#hooks, call.hook, signal);
    const expected = this.expected as Expected;
    const { value, faults } = await refine(expected.schema, call.hook.value);
    expected.value = value;
    return faults;
  }
}
