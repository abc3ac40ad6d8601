// Text on its way to a terminal.

import type { AgentSession, ApprovalRequest, Usage } from "loop-sdk";

/** Controls but for tab and newline, and the marks that reorder text. */
const UNSAFE = /[^\P{Cc}\t\n]|[\u202a-\u202e\u2066-\u2069]/gu;

export const CUT_OFF = "The answer was cut off by the model's limit on tokens.";

function escaped(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}

/** `text` with all that a terminal would act on spelt out, so that nothing is hidden and nothing obeyed. */
export function inert(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(UNSAFE, escaped);
}

/** The start of `text`, as one line of at most `width` characters. */
export function oneLine(text: string, width: number): string {
  const characters = [
    ...inert(text.slice(0, width * 4))
      .replace(/\s+/g, " ")
      .trim(),
  ];
  return characters.length > width ? `${characters.slice(0, width - 1).join("")}…` : characters.join("");
}

export function describeUsage({ input, output, cacheRead, cacheWrite, cost }: Usage): string {
  const count = (tokens: number): string => tokens.toLocaleString("en-US");
  const cached = cacheRead > 0 ? ` (${count(cacheRead)} cached)` : "";
  const price = cost ? `$${cost.total.toFixed(4)}` : "cost unknown";
  return `${count(input + cacheRead + cacheWrite)} tokens in${cached}, ${count(output)} out, ${price}`;
}

/** A line for each file of instructions or memory that the model was not given. */
export function describeSkipped({ skippedFiles }: AgentSession): string[] {
  return skippedFiles.map(({ path, reason }) => `${path} was not loaded: ${reason}`);
}

/** All that an approval would cover. */
export function describeOperation({ operation }: ApprovalRequest): string {
  switch (operation.kind) {
    case "file-read":
      return `Read ${operation.target}`;
    case "file-write":
      return `${operation.afterDigest === null ? "Delete" : "Write"} ${operation.target}\n${operation.diff.trimEnd()}`;
    case "shell-unrestricted":
      return `Run with no sandbox, in ${operation.cwd}:\n${operation.command}`;
    default:
      return `Call ${operation.tool} with ${JSON.stringify(operation.arguments, null, 2)}`;
  }
}
