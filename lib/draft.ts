// The reply that is streaming. A delta costs an append: a message is built only for an event that is asked for one.

import type { ContentBlock } from "./generated/wire";
import type { AssistantMessage, AssistantMessageEvent, MessageUpdateEvent } from "./types";

type Phase = "start" | "delta" | "end";

const TYPES: Record<string, Record<Phase, AssistantMessageEvent["type"]>> = {
  text: { start: "text_start", delta: "text_delta", end: "text_end" },
  thinking: { start: "thinking_start", delta: "thinking_delta", end: "thinking_end" },
  toolCall: { start: "toolcall_start", delta: "toolcall_delta", end: "toolcall_end" },
};

class Part {
  text = "";
  endedAt = Number.POSITIVE_INFINITY;
  /** For each delta, the step at which it came and the length of `text` before it. */
  readonly steps: number[] = [];
  readonly lengths: number[] = [];
  readonly types: Record<Phase, AssistantMessageEvent["type"]>;

  constructor(
    readonly block: ContentBlock,
    readonly startedAt: number,
  ) {
    this.types = TYPES[block.type] as Part["types"];
  }

  at(step: number): ContentBlock {
    const { block, steps } = this;
    if (block.type === "toolCall") return { ...block, arguments: step < this.endedAt ? {} : parse(this.text) };
    let [first, last] = [0, steps.length];
    while (first < last) {
      const middle = (first + last) >> 1;
      if ((steps[middle] as number) > step) last = middle;
      else first = middle + 1;
    }
    // Slicing copies a string that was built by appending, so the latest text is left whole.
    const text = first === steps.length ? this.text : this.text.slice(0, this.lengths[first]);
    return block.type === "thinking" ? { ...block, thinking: text } : { type: "text", text };
  }
}

function parse(json: string): Record<string, unknown> {
  try {
    const value = JSON.parse(json);
    return value?.constructor === Object ? value : {};
  } catch {
    return {};
  }
}

class Update implements MessageUpdateEvent {
  readonly type = "message_update";
  readonly assistantMessageEvent: AssistantMessageEvent;
  readonly #draft: Draft;
  readonly #step: number;
  #message: AssistantMessage | undefined;

  constructor(draft: Draft, step: number, assistantMessageEvent: AssistantMessageEvent) {
    this.assistantMessageEvent = assistantMessageEvent;
    this.#draft = draft;
    this.#step = step;
  }

  get message(): AssistantMessage {
    this.#message ??= this.#draft.at(this.#step);
    return this.#message;
  }
}

export class Draft {
  readonly #blank: AssistantMessage;
  readonly #parts: Part[] = [];
  #step = 0;

  constructor(blank: AssistantMessage) {
    this.#blank = blank;
  }

  start(index: number, block: ContentBlock): MessageUpdateEvent {
    this.#parts[index] = new Part(block, this.#step + 1);
    return this.#update(index, "start", "");
  }

  append(index: number, delta: string): MessageUpdateEvent {
    const part = this.#parts[index] as Part;
    part.steps.push(this.#step + 1);
    part.lengths.push(part.text.length);
    part.text += delta;
    return this.#update(index, "delta", delta);
  }

  end(index: number): MessageUpdateEvent {
    (this.#parts[index] as Part).endedAt = this.#step + 1;
    return this.#update(index, "end", "");
  }

  at(step: number = this.#step): AssistantMessage {
    const content = this.#parts.filter((part) => part.startedAt <= step).map((part) => part.at(step));
    return { ...this.#blank, content, usage: { ...this.#blank.usage } };
  }

  #update(contentIndex: number, phase: Phase, delta: string): MessageUpdateEvent {
    const type = (this.#parts[contentIndex] as Part).types[phase];
    return new Update(this, ++this.#step, { type, contentIndex, delta });
  }
}
