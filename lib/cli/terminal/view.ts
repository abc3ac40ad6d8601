// Shows a session's events on the screen.

import { type AgentSession, messageText, type SessionEvent } from "loop-sdk";
import { CUT_OFF, describeFailed, describeRetry, describeSkipped, subjectOf } from "../text";
import { describeProcess } from "./processes";
import { folded, line, markdown, marked, plain, type Rows, stack } from "./rows";
import type { Screen } from "./screen";
import { finishedCall, RunningCall } from "./tool-calls";

const RECENT_MESSAGES_SHOWN = 10;
const MESSAGE_ROWS = 12;
const RUNNING_CALLS_SHOWN = 3;
const SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";
const FRAME_MS = 125;

export class View {
  #activity = "";
  #since = 0;
  #clock: NodeJS.Timeout | undefined;
  /** The text that is streaming. */
  #reply: { text: string; changed?: () => void } | undefined;
  readonly #calls = new Map<string, RunningCall>();
  /** The running calls whose diff was in a request for approval. */
  readonly #previewed = new Set<string>();

  constructor(private readonly screen: Screen) {}

  /** Shows `activity` and its elapsed time in the status line. An empty `activity` clears the line. */
  setActivity(activity: string): void {
    if (!this.#activity) this.#since = Date.now();
    this.#activity = activity;
    if (activity) {
      this.#clock ??= setInterval(() => this.screen.refresh(), FRAME_MS).unref();
    } else {
      clearInterval(this.#clock);
      this.#clock = undefined;
    }
    this.screen.refresh();
  }

  /** The running calls, with `outputRows` of the latest one's output, and the status line. */
  progress(outputRows: number): Rows {
    if (!this.#activity) return stack([]);
    const calls = [...this.#calls.values()].slice(-RUNNING_CALLS_SHOWN);
    const elapsed = Date.now() - this.#since;
    const frame = SPINNER[Math.floor(elapsed / FRAME_MS) % SPINNER.length];
    return stack([
      ...calls.map((call) => call.rows(call === calls.at(-1) ? outputRows : 0)),
      marked(`${frame} `, line(`${this.#activity} (${Math.floor(elapsed / 1000)}s, Esc to stop)`, "dim"), "cyan"),
    ]);
  }

  showHeader(session: AgentSession): void {
    const { model, permissionPreset, sessionManager, state } = session;
    this.screen.say(`${model.provider}/${model.id}, ${permissionPreset}, in ${sessionManager.getCwd()}`, "dim");
    for (const text of describeSkipped(session)) this.screen.say(text, "yellow");
    const spoken = state.messages.filter((message) => message.role !== "toolResult" && messageText(message));
    for (const message of spoken.slice(-RECENT_MESSAGES_SHOWN)) {
      const text = messageText(message);
      if (message.role === "user") this.showTyped(text);
      else this.screen.addParagraph(markdown(() => text));
    }
    if (state.canResume) this.screen.say("The last task is unfinished. /resume goes on with it.", "yellow");
  }

  showTyped(text: string): void {
    this.screen.addParagraph(marked("> ", folded(plain(text, "bold"), MESSAGE_ROWS, "start"), "cyan"));
  }

  show(event: SessionEvent): void {
    const { screen } = this;
    switch (event.type) {
      case "message_start":
        this.#reply = undefined;
        if (event.message.role === "assistant") this.setActivity("Waiting for the model");
        break;
      case "message_update": {
        const { type, delta } = event.assistantMessageEvent;
        if (type === "text_delta") this.#stream(delta);
        else if (type === "text_end") this.#reply = undefined;
        else if (type.endsWith("_start")) this.setActivity(type === "thinking_start" ? "Thinking" : "Writing");
        break;
      }
      case "message_end":
        if (event.message.role === "assistant" && event.message.stopReason === "length") screen.say(CUT_OFF, "yellow");
        break;
      case "tool_execution_start":
        this.#calls.set(event.toolCallId, new RunningCall(`${event.toolName} ${subjectOf(event.args)}`.trim()));
        this.setActivity("Working");
        break;
      case "tool_execution_update":
        this.#calls.get(event.toolCallId)?.append(event.output);
        break;
      case "approval_requested":
        if (event.request.operation.kind === "file-write") this.#previewed.add(event.request.toolCallId);
        break;
      case "tool_execution_end": {
        const title = this.#calls.get(event.toolCallId)?.title ?? event.toolName;
        this.#calls.delete(event.toolCallId);
        screen.addParagraph(finishedCall(title, event, this.#previewed.delete(event.toolCallId)));
        break;
      }
      case "process_changed":
        // That it has started is in the call's result.
        if (event.process.status !== "running" || event.process.ports.length > 0) {
          screen.say(describeProcess(event.process), "cyan");
        }
        break;
      case "mcp_status":
        for (const text of describeFailed(event.servers)) screen.say(text, "yellow");
        break;
      case "retry":
        this.#reply = undefined;
        screen.say(describeRetry(event), "yellow");
        break;
      case "request_adjusted":
        screen.say(event.reason, "yellow");
        break;
      case "compaction":
        screen.say("The earlier conversation was summarised to make room.", "dim");
        break;
      case "agent_settled":
        this.#calls.clear();
        this.#previewed.clear();
        this.setActivity("");
        break;
    }
  }

  #stream(delta: string): void {
    this.#reply ??= { text: "" };
    const reply = this.#reply;
    reply.text += delta;
    // Some models send only a line break ahead of a tool call.
    if (!reply.changed && reply.text.trim()) reply.changed = this.screen.addParagraph(markdown(() => reply.text));
    reply.changed?.();
  }
}

/** What the session is set to and what it has running, for the footer. */
export function describeSession({ state }: AgentSession): string {
  const { model, permissionPreset, planning, processes, contextBudget: budget } = state;
  return [
    planning.mode === "plan" ? "plan mode" : permissionPreset,
    model.id,
    processes.length > 0 && `${processes.length} running (/ps)`,
    budget && `context ${Math.round((budget.inputTokens / budget.contextWindow) * 100)}%`,
  ]
    .filter(Boolean)
    .join(" · ");
}
