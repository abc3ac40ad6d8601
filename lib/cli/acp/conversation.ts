// One session of an editor: its prompts, their cancellation, and changes of mode.

import type * as acp from "@agentclientprotocol/sdk";
import { type AgentSession, type InputBlock, LoopError, type RunResult } from "loop-sdk";
import { describeSkipped } from "../text";
import { forwardApprovals, reviewPlan } from "./approvals";
import { toPrompt } from "./content";
import type { Editor } from "./editor";
import { applyMode, describeMode, isStricter, type Mode, type ModeState, modeOf, parseMode } from "./modes";
import { Transcript } from "./transcript";

export class Conversation {
  readonly #transcript: Transcript;
  /** The mode that the editor shows. During a run, the session may not have it yet. */
  #mode: Mode;
  /** Cancels every prompt that has been received so far. */
  #cancelled = new AbortController();
  /** The session does one thing at a time, so prompts and changes of mode wait for this. */
  #lastTask: Promise<unknown> = Promise.resolve();
  #isPrompting = false;
  /** Whether the run was stopped only to change the mode. */
  #isPaused = false;
  /** Whether the prompt of the run is in the history. */
  #isPromptSaved = false;
  /** Held back until the first prompt, because an editor ignores updates to a session that it doesn't know yet. */
  readonly #warnings: string[];

  constructor(
    private readonly session: AgentSession,
    private readonly editor: Editor,
  ) {
    this.#transcript = new Transcript(editor, session.sessionManager.getCwd());
    this.#mode = modeOf(session);
    this.#warnings = describeSkipped(session);
    forwardApprovals(session, editor, this.#transcript);
    session.subscribe((event) => {
      if (event.type === "message_end" && event.message.role === "user") this.#isPromptSaved = true;
      this.#transcript.show(event);
    });
  }

  get id(): string {
    return this.session.sessionId;
  }

  get modeState(): ModeState {
    return describeMode(this.#mode);
  }

  replay(): void {
    this.#transcript.replay(this.session.state);
  }

  /** Runs a prompt, after those before it. `requestSignal` fires if the editor withdraws the request, or hangs up. */
  prompt(blocks: acp.ContentBlock[], requestSignal: AbortSignal): Promise<acp.StopReason> {
    const [content, signal] = [toPrompt(blocks), AbortSignal.any([this.#cancelled.signal, requestSignal])];
    return this.#afterLastTask(async () => {
      this.#isPrompting = true;
      try {
        const { stopReason } = await this.#answer(content, signal);
        if (signal.aborted) return "cancelled";
        return stopReason === "length" ? "max_tokens" : "end_turn";
      } catch (error) {
        const code = error instanceof LoopError ? error.code : undefined;
        if (signal.aborted && code !== "SAVE_FAILED") return "cancelled";
        if (code === "MAX_TURNS") return "max_turn_requests";
        throw error;
      } finally {
        this.#isPrompting = false;
      }
    });
  }

  cancel(): void {
    this.#cancelled.abort();
    this.#cancelled = new AbortController();
  }

  /**
   * Only an idle session can change its mode, so a run is stopped, and then goes on in the new mode. For a stricter
   * mode it is stopped at once, and for a freer one after the tool calls that are under way.
   */
  async setMode(id: string): Promise<void> {
    const { session } = this;
    const mode = parseMode(id);
    if (mode === this.#mode) return;
    this.#showMode(mode);
    const applied = this.#afterLastTask(() => this.#catchUp());
    if (!this.#isPrompting) return applied;
    const warn = (failure: Error): void => this.editor.warn(failure.message);
    applied.catch(warn);
    if (!session.isRunning) return;
    this.#isPaused = true;
    session.abort(isStricter(mode, modeOf(session)) ? {} : { after: "tools" }).catch(warn);
  }

  close(): Promise<void> {
    this.cancel();
    return this.#afterLastTask(() => this.session.close());
  }

  #afterLastTask<T>(task: () => Promise<T>): Promise<T> {
    const done = this.#lastTask.then(task);
    this.#lastTask = done.catch(() => {});
    return done;
  }

  /** Runs the prompt, and then each plan that it leads to and that the user accepts. */
  async #answer(content: InputBlock[], signal: AbortSignal): Promise<RunResult> {
    const { session, editor } = this;
    for (const warning of this.#warnings.splice(0)) editor.warn(warning);
    // A save that failed would otherwise block the session, and an editor has no command for this.
    if (session.state.hasPendingSave) await session.flush();
    await this.#catchUp();
    let result = await this.#runThroughPauses(() => session.prompt(content, { signal }), signal);
    while (result.plan && this.#mode === "plan") {
      const { id, version } = result.plan;
      const preset = await reviewPlan(editor, result.plan, session.permissionPreset, signal);
      if (!preset) break;
      // The user may have chosen a mode while the plan was on the screen.
      const mode = this.#mode === "plan" ? preset : this.#mode;
      await session.setPermissionPreset(mode);
      this.#showMode(mode);
      result = await this.#runThroughPauses(() => session.executePlan(id, version, { signal }), signal);
    }
    return result;
  }

  /** Starts a run, and takes it to its end through any pauses for a change of mode. */
  async #runThroughPauses(start: () => Promise<RunResult>, signal: AbortSignal): Promise<RunResult> {
    this.#isPromptSaved = false;
    for (;;) {
      this.#isPaused = false;
      try {
        return await (this.#isPromptSaved ? this.session.resume({ signal }) : start());
      } catch (error) {
        const isAbort = error instanceof LoopError && error.code === "ABORTED";
        if (!isAbort || !this.#isPaused || signal.aborted) throw error;
      }
      await this.#catchUp();
    }
  }

  /** Gives the session the mode that the editor shows. If that fails, the editor is shown the session's. */
  async #catchUp(): Promise<void> {
    try {
      while (modeOf(this.session) !== this.#mode) await applyMode(this.session, this.#mode);
    } catch (error) {
      this.#showMode(modeOf(this.session));
      throw error;
    }
  }

  #showMode(mode: Mode): void {
    this.#mode = mode;
    this.editor.update({ sessionUpdate: "current_mode_update", currentModeId: mode });
    this.editor.update({ sessionUpdate: "config_option_update", configOptions: this.modeState.configOptions });
  }
}
