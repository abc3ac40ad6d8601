// The command in a terminal: what the user types becomes a prompt, steering, an answer or a command.

import { join } from "node:path";
import {
  type AgentSession,
  type AgentSessionOptions,
  getAgentDir,
  LoopError,
  type ModelRuntime,
  type RunResult,
  type SessionManager,
} from "loop-sdk";
import { messageOf } from "../../errors";
import { usageError } from "../args";
import type { Opened, Sessions } from "../sessions";
import { describePlan, describeUsage, escapeControls } from "../text";
import { type Answer, Approvals, parseAnswer } from "./approvals";
import { listCommands, runCommand, withCommands } from "./commands";
import { Completion } from "./completion";
import { History } from "./history";
import { Input } from "./input";
import { answerPlan, PLAN_PROMPT, readyPlan } from "./plans";
import { Questions } from "./questions";
import { line, markdown, plain, type Rows, stack } from "./rows";
import { Screen } from "./screen";
import { Shell } from "./shell";
import { describeSession, View } from "./view";

const LIVE_OUTPUT_ROWS = 5;

/** `/diff` and `/undo` need checkpoints. Someone is there to approve a host, and to open a dev server's address. */
function interactiveOptions({ permissions }: Sessions): AgentSessionOptions {
  return { checkpoints: "auto", sandbox: { network: { allow: [] }, publish: true, ...permissions.sandbox } };
}

export class Interactive {
  readonly screen = new Screen();
  readonly questions = new Questions(this.screen);
  readonly shell = new Shell(this.screen);
  readonly #approvals = new Approvals(this.screen);
  readonly #view = new View(this.screen);
  readonly #input: Input;
  #opened: Opened;
  /** What was typed during a task that stopped before the model saw it. It goes with the next message. */
  #unsent: string[] = [];
  /** Set while another session opens, which is the one that gets what is typed meanwhile. */
  #switching: Promise<unknown> | undefined;
  /** The request, question or plan in the last frame, and the one that was there when the text in the editor was begun. */
  #drawn: string | undefined;
  #seen: string | undefined;
  #isLeaving = false;
  #leave: (interrupted: boolean) => void = () => {};

  private constructor(
    readonly sessions: Sessions,
    opened: Opened,
  ) {
    this.#opened = opened;
    // A data folder that .env names may be in a repository, so it neither gets the history nor supplies one.
    const history = sessions.savesNothing ? undefined : new History(join(getAgentDir(), "history"));
    const completion = new Completion(listCommands(), () => this.#cwd);
    this.#input = new Input(this.screen, completion, history, {
      begin: () => {
        this.#seen = this.#drawn;
      },
      submit: (text, shown) => this.#submit(text, shown),
      escape: () => this.#stopRunning(),
      interrupt: () => this.#stopRunning() || this.#leave(true),
      end: () => this.quit(),
    });
    sessions.warn = (text) => this.screen.say(text, "yellow");
    this.#attach();
    this.screen.open((width, isExpanded) => this.#live()(width, isExpanded));
  }

  /** Runs until the user leaves or `signal` fires. Gives whether it was left by Ctrl+C. */
  static async run(sessions: Sessions, prompt: string | undefined, signal: AbortSignal): Promise<boolean> {
    const opened = await sessions.open(await sessions.requested(), interactiveOptions(sessions));
    const app = new Interactive(sessions, opened);
    app.screen.say("Type a task, or /help.", "dim");
    const left = new Promise<boolean>((resolve) => {
      app.#leave = resolve;
    });
    signal.addEventListener("abort", () => app.quit());
    if (signal.aborted) app.quit();
    else if (prompt) {
      app.#view.showTyped(prompt);
      void app.#attempt(() => runCommand(app, prompt) ?? app.send(prompt));
    }
    return left.finally(() => app.#close());
  }

  get session(): AgentSession {
    return this.#opened.session;
  }

  get modelRuntime(): ModelRuntime {
    return this.#opened.modelRuntime;
  }

  quit(): void {
    this.#leave(false);
  }

  /** Stops the task. With none running, it drops the steering that a stopped task left. */
  abort(): void {
    if (this.session.isRunning) void this.session.abort().then(() => this.#keepUnsent());
    else for (const text of this.#unsent.splice(0)) this.screen.say(`Dropped: ${text}`, "dim");
  }

  /** Whether `resume` has anything to do. */
  get canResume(): boolean {
    return this.session.state.canResume || (this.#unsent.length > 0 && !this.session.isRunning);
  }

  /** Goes on with the unfinished task, and with the steering that it never got. */
  resume(): Promise<void> {
    return this.#unsent.length > 0 ? this.#prompt([]) : this.work(() => this.session.resume());
  }

  /** Answers the request for approval, or else the plan, that waits. */
  async answer(answer: Answer): Promise<void> {
    if (answer.decision !== "rejected" && this.#wasTypedFirst) {
      throw usageError("You began to type that before this was asked, so it allows nothing. Answer again.");
    }
    const plan = readyPlan(this.session);
    return plan ? answerPlan(this, plan, answer) : this.#approvals.answer(answer);
  }

  /** Starts a task with `text`, or steers the one that is running. */
  async send(text: string): Promise<void> {
    if (!this.session.isRunning) return this.#prompt([text]);
    this.session.steerQueued(this.session.enqueue(text));
    const otherwise = this.questions.prompt ? "once you answer the question" : "after the current step";
    const when = this.#approvals.prompt ? "once you answer y or n" : otherwise;
    this.screen.say(`That goes in ${when}.`, "dim");
  }

  /** Starts a session, with the model and preset in use, or goes on with `saved`. */
  async switchTo(saved: SessionManager | undefined): Promise<void> {
    const { session } = this;
    if (session.isRunning || session.state.hasPendingSave) throw usageError("Finish first, with /abort or /flush.");
    const { model, effort, permissionPreset } = session;
    const kept = { model, effort, permissionPreset, modelRuntime: this.modelRuntime };
    const options = { ...interactiveOptions(this.sessions), ...(saved ? {} : kept) };
    const switched = this.sessions.open(saved, options).then((opened) => {
      this.#opened = opened;
      return session.close().finally(() => this.#attach());
    });
    this.#switching = switched.catch(() => {});
    await switched.finally(() => {
      this.#switching = undefined;
    });
  }

  async busyWith<T>(activity: string, work: () => Promise<T>): Promise<T> {
    if (this.session.isRunning) throw usageError("A task is running. Wait for it, or /abort.");
    this.#view.setActivity(activity);
    return work().finally(() => this.session.isRunning || this.#view.setActivity(""));
  }

  /** Runs a task, and says what it used. */
  async work(task: () => Promise<RunResult>): Promise<void> {
    const report = (result?: RunResult): void => {
      const plan = result?.plan;
      if (plan) this.screen.addParagraph(markdown(() => describePlan(plan)));
      if (result) this.screen.addParagraph(plain(describeUsage(result.usage), "dim"));
    };
    try {
      report(await this.busyWith("Starting", task));
    } catch (error) {
      if (error instanceof LoopError) report(error.result);
      throw error;
    }
    // Steering that came too late for the task has run as one of its own.
    await this.session.waitForIdle();
    const { outcome, error } = this.session.state;
    if (outcome === "error" && error) this.screen.say(withCommands(error), "red");
  }

  get #askedId(): string | undefined {
    const plan = readyPlan(this.session);
    return plan ? `${plan.id} ${plan.version}` : (this.#approvals.shownId ?? this.questions.shownId);
  }

  /** Whether the text in the editor was begun before what is now asked appeared. */
  get #wasTypedFirst(): boolean {
    return this.#askedId !== undefined && this.#askedId !== this.#seen;
  }

  get #cwd(): string {
    return this.session.sessionManager.getCwd();
  }

  #attach(): void {
    this.#view.showHeader(this.session);
    this.questions.attach(this.session);
    this.#approvals.attach(this.session);
    this.session.subscribe((event) => this.#view.show(event));
  }

  /** All that is below the transcript. It must fit on the screen, or each frame would redraw the transcript too. */
  #live(): Rows {
    this.#drawn = this.#askedId;
    const outputRows = Math.min(LIVE_OUTPUT_ROWS, Math.floor(this.screen.tui.terminal.rows / 6));
    const asked = this.#approvals.prompt ?? this.questions.prompt ?? (readyPlan(this.session) && PLAN_PROMPT);
    return stack([
      () => [""],
      ...(this.shell.call ? [this.shell.call.rows(outputRows)] : []),
      asked ?? this.#view.progress(outputRows),
      (width) => this.#input.render(width),
      this.#input.isShellCommand
        ? line("Runs in your shell, with no sandbox", "yellow")
        : line(describeSession(this.session), "dim"),
    ]);
  }

  /** Stops the user's own command, or else the task. Gives whether either was running. */
  #stopRunning(): boolean {
    if (this.shell.call) this.shell.stop();
    else if (this.session.isRunning) this.abort();
    else return false;
    return true;
  }

  /** Only what the editor showed counts as a command, so a collapsed paste can't hide one. */
  #submit(text: string, shown: string): void {
    if (text) this.#view.showTyped(text);
    void this.#attempt(async () => {
      if (this.#switching) await this.#switching;
      const isAsked = this.#approvals.prompt ?? readyPlan(this.session);
      const answer = isAsked && parseAnswer(text);
      if (text && (!answer || answer.reason)) this.#input.remember(text, shown);
      if (answer) return this.answer(answer);
      if (shown.startsWith("!")) return this.shell.run(text.slice(1).trim(), this.#cwd);
      const command = shown.trimStart().startsWith("/") ? runCommand(this, text) : undefined;
      if (command) return command;
      if (this.questions.prompt && !isAsked && !this.#wasTypedFirst) return this.questions.answer(text);
      if (text) return this.send(text);
    });
  }

  /** Does what the user asked for, and shows why it failed if it does. */
  async #attempt(action: () => Promise<unknown>): Promise<void> {
    try {
      await action();
    } catch (error) {
      if (error instanceof LoopError && error.code === "ABORTED")
        this.screen.say("Stopped. /resume goes on.", "yellow");
      else this.screen.say(withCommands(messageOf(error)), "red");
    }
    this.#keepUnsent();
    this.screen.refresh();
  }

  /** The terminal is restored first, so that Ctrl+C can end a save that hangs. */
  async #close(): Promise<void> {
    this.#isLeaving = true;
    this.shell.stop();
    const { draft } = this.#input;
    if (draft) this.#input.remember(draft);
    await Promise.all([this.screen.close(), this.#switching]);
    await this.session.close().finally(() => {
      const queued = this.session.state.queue.map(({ content }) => content);
      for (const text of [...this.#unsent, ...queued, ...(draft ? [draft] : [])]) {
        process.stdout.write(escapeControls(`Not sent: ${text}\n`));
      }
    });
  }

  /** Takes steering out of an idle session's queue, where a command such as `/undo` would start it as a task. */
  #keepUnsent(): void {
    const { isRunning, queue } = this.session.state;
    if (isRunning || queue.length === 0 || this.#isLeaving) return;
    for (const { id, content } of queue) {
      this.session.deleteQueued(id);
      this.#unsent.push(content as string);
      this.screen.say(`Not sent yet: ${content}`, "yellow");
    }
    this.screen.say("That goes in with /resume or your next message. /abort drops it.", "dim");
  }

  /** Starts a task with the unsent steering, followed by `lines`. */
  #prompt(lines: string[]): Promise<void> {
    return this.work(async () => {
      const [unsent, before] = [this.#unsent.splice(0), this.session.state.messages.length];
      try {
        return await this.session.prompt([...unsent, ...lines].join("\n\n"));
      } finally {
        // A prompt that is refused or stopped early never enters the history.
        if (unsent.length > 0 && this.session.state.messages.length === before) this.#unsent.unshift(...unsent);
      }
    });
  }
}
