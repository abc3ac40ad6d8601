// The routes that `useChat` calls.

import { type AgentSession, acceptsAnswers, LoopError, type PromptContent } from "loop-sdk";
import { check, checkOptions } from "../check";
import { type PostedAnswers, type PostedPrompt, readBody } from "./body";
import { follow } from "./follow";
import { exchangesOf, questionPartId, replyParts, type ToolPart } from "./messages";
import { errorText, pendingOf, Run, type RunOptions, runOf } from "./runs";

/** The options of `chatResponse`. */
export interface ChatOptions extends RunOptions {
  /** An edit or a regeneration also takes back the changes to files. It needs `checkpoints`. Default: `false`. */
  rewindFiles?: boolean;
  /** Changes a new or edited message before it is saved. A regeneration sends the saved one as it is. */
  prepare?: (content: PromptContent) => PromptContent | Promise<PromptContent>;
  /** Starts the run for a prompt, and must give it this `id` and leave `content` as it is. Default: `session.prompt(content, { id })`. */
  prompt?: (content: PromptContent, options: { id: string }) => Promise<unknown>;
  /** Continues the run after an answer or a stop. Give it the same `output` as `prompt`. Default: `session.resume()`. */
  resume?: () => Promise<unknown>;
}

/**
 * Answers what `useChat` posts: a new message, an edit, a regeneration, an approval or the answers to questions. The
 * history is the session's, whatever `body` says. A closed connection doesn't stop the run; `session.abort()` does.
 */
export async function chatResponse(session: AgentSession, body: unknown, options: ChatOptions = {}): Promise<Response> {
  checkOptions(options, ["rewindFiles", "prepare", "prompt", "resume", "onApproval", "questions", "onError"]);
  for (const [name, value] of Object.entries(options)) {
    const type = name === "rewindFiles" || name === "questions" ? "boolean" : "function";
    check(value === undefined || typeof value === type, `${name}: it must be a ${type}`);
  }
  try {
    const posted = await readBody(body);
    return posted.kind === "answers" ? answer(session, posted, options) : await prompt(session, posted, options);
  } catch (failure) {
    if (!(failure instanceof LoopError)) throw failure;
    const isConflict = /^(SESSION_BUSY|REWIND_|NO_CHECKPOINT)/.test(failure.code);
    const status = failure.code === "INVALID_ARGUMENT" ? 400 : isConflict ? 409 : 500;
    return new Response(errorText(failure, options), { status });
  }
}

/** The answer that is under way, from its start, for `useChat({ resume: true })`. With none, the status is 204. */
export function resumeResponse(session: AgentSession): Response {
  if (!isBusy(session)) return new Response(null, { status: 204 });
  const exchanges = exchangesOf(session.state.messages);
  const exchange = exchanges.at(-1) ?? { id: "prompt-1", replies: [] };
  return follow(session, { exchange, replayAfter: exchanges.length });
}

const isBusy = (session: AgentSession): boolean => session.isRunning || runOf(session) !== undefined;

function expectIdle(session: AgentSession): void {
  if (isBusy(session)) throw new LoopError("SESSION_BUSY", "The session is busy. Wait for it, or stop it.");
}

async function prompt(session: AgentSession, posted: PostedPrompt, options: ChatOptions): Promise<Response> {
  const { id, kind } = posted;
  const exchanges = exchangesOf(session.state.messages);
  const at = exchanges.findLastIndex((exchange) => exchange.id === id);
  const known = exchanges[at];
  // For a request that comes again, `prepare` might give other content, which the session would refuse under this id.
  const isSaved = known && (kind === "regenerate" || (kind === "new" && options.prepare));
  async function start(): Promise<unknown> {
    let content = isSaved ? (known.prompt.content as PromptContent) : posted.content;
    if (!isSaved && options.prepare) content = await options.prepare(content);
    return options.prompt?.(content, { id }) ?? session.prompt(content, { id });
  }

  if (known && kind === "new") {
    // The same request again, as after a lost connection.
    check(at === exchanges.length - 1 && known.prompt.promptId === id, "body: an earlier message has this id");
    if (!isBusy(session)) new Run(session, start, options);
    return follow(session, { exchange: known, replayAfter: exchanges.length });
  }
  // A prompt takes the place of a request that the user has not answered.
  const { approvals, questions } = pendingOf(session);
  const waiting = approvals.length + questions.length > 0 ? runOf(session) : undefined;
  if (waiting) await Promise.all([session.abort(), waiting.ended]);
  expectIdle(session);
  if (known) {
    const which = known.prompt.promptId ? { to: id } : { prompts: exchanges.length - at };
    await session.rewind({ ...which, ...(!options.rewindFiles && { keep: ["."] }) });
    expectIdle(session);
  }
  new Run(session, start, options);
  return follow(session, { exchange: { id, replies: [] } });
}

function answer(session: AgentSession, posted: PostedAnswers, options: ChatOptions): Response {
  const { messages, isRunning, canResume } = session.state;
  const pending = pendingOf(session);
  const approvals = pending.approvals.filter(({ requestId }) => posted.approvals.has(requestId));
  const questions = pending.questions.filter((request) => posted.questions.has(questionPartId(request)));
  const answersTo = (request: (typeof questions)[number]) => posted.questions.get(questionPartId(request)) ?? [];
  for (const request of questions) {
    check(acceptsAnswers(request, answersTo(request)), "answers: each question needs one valid answer");
  }
  const exchange = exchangesOf(messages).at(-1);
  if (approvals.length + questions.length === 0) {
    expectIdle(session);
    check(posted.approvals.size + posted.questions.size === 0, "answer: that request is no longer open");
    // `sendMessage()` with no message goes on after a stop or a failure.
    check(canResume, "body: there is nothing to go on with");
  }
  if (!exchange) throw new LoopError("INVALID_ARGUMENT", "Invalid body: the session has no prompt.");
  if (!isRunning) expectIdle(session);
  const asking = replyParts(exchange.replies, { approvals, questions }).filter(
    (part): part is ToolPart => "toolCallId" in part && !part.state.startsWith("output-"),
  );

  for (const { sessionId, requestId } of approvals) {
    session.respondToApproval({ sessionId, requestId, decision: "rejected", ...posted.approvals.get(requestId) });
  }
  for (const request of questions) {
    session.respondToUserInput({
      sessionId: request.sessionId,
      requestId: request.requestId,
      answers: answersTo(request),
    });
  }
  if (!isRunning) new Run(session, options.resume ?? (() => session.resume()), options);
  return follow(session, {
    exchange,
    // Otherwise the page would find the answers still unsent, and post them again.
    acknowledge(writer, write) {
      for (const { toolCallId } of asking) writer.showRunning(toolCallId);
      for (const request of questions.filter(({ server }) => server)) {
        const output = { text: JSON.stringify({ questions: request.questions, answers: answersTo(request) }) };
        write({ type: "tool-output-available", toolCallId: request.requestId, output, providerExecuted: true });
      }
    },
  });
}
