// Shows a session's questions for the user one at a time, and collects the answers.

import { type AgentSession, acceptsAnswers, type UserInputAnswer, type UserInputRequest } from "loop-sdk";
import { usageError } from "../args";
import { marked, plain, type Rows, stack } from "./rows";
import type { Screen } from "./screen";

interface Open {
  session: AgentSession;
  request: UserInputRequest;
  answers: UserInputAnswer[];
}

export class Questions {
  /** The first is the one on the screen. */
  #open: Open[] = [];

  constructor(private readonly screen: Screen) {}

  /** The id of the request on the screen. */
  get shownId(): string | undefined {
    return this.#open[0]?.request.requestId;
  }

  /** What to show above the editor while a question is open. */
  get prompt(): Rows | undefined {
    const question = this.#question();
    if (!question) return undefined;
    const ways = question.options ? "Type a number or your own answer. Enter alone takes 1" : "Type your answer";
    return plain(`${ways}; /skip skips it.`, "yellow");
  }

  attach(session: AgentSession): void {
    session.registerUserInputHandler((request) => {
      if (this.#open.push({ session, request, answers: [] }) === 1) this.#show();
    });
    session.subscribe((event) => {
      if (event.type === "user_input_resolved") this.#close(event.result.request.requestId);
    });
  }

  /** Takes a number for that option, nothing for the first, and anything else as the user's own words. */
  answer(line: string): void {
    const question = this.#question();
    if (!question) return;
    const option = /^\d*$/.test(line) ? question.options?.[Number(line || 1) - 1] : undefined;
    const questionId = question.id;
    if (option) this.#add({ questionId, type: "option", optionId: option.id });
    else if (line) this.#add({ questionId, type: "text", text: line });
  }

  skip(): void {
    const question = this.#question();
    if (!question) throw usageError("No question is waiting.");
    this.#add({ questionId: question.id, type: "skipped" });
  }

  #question(): UserInputRequest["questions"][number] | undefined {
    const [open] = this.#open;
    return open?.request.questions[open.answers.length];
  }

  #add(answer: UserInputAnswer): void {
    const { session, request, answers } = this.#open[0] as Open;
    const asked = { ...request, questions: request.questions.slice(0, answers.length + 1) };
    if (!acceptsAnswers(asked, [...answers, answer])) throw usageError("That answer is too long. Give a shorter one.");
    if (answers.push(answer) < request.questions.length) {
      this.#show();
      return;
    }
    session.respondToUserInput({ sessionId: request.sessionId, requestId: request.requestId, answers });
    this.#close(request.requestId);
  }

  #close(requestId: string): void {
    const [shown] = this.#open;
    this.#open = this.#open.filter(({ request }) => request.requestId !== requestId);
    if (this.#open[0] !== shown) this.#show();
  }

  #show(): void {
    const question = this.#question();
    this.screen.refresh();
    if (!question) return;
    const options = (question.options ?? []).map(({ label }, at) => marked(`${at + 1}. `, plain(label), "cyan"));
    this.screen.addParagraph(marked("? ", stack([plain(question.text, "bold"), ...options]), "yellow"));
  }
}
