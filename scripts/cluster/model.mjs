import { randomUUID } from "node:crypto";
import { createProviderRuntime, messageText, ProviderError } from "loop-sdk";

/** The first line of a prompt: notes for the model may follow it. */
export const promptText = (message) => messageText(message).split("\n")[0];

/**
 * A model that needs no network. A prompt `<tool> <JSON>` has it make that call and answer `<prompt> -> <result>`.
 * `fail` has it fail, and any other it echoes. `BIG` in a prompt stands for 1.5 MiB of text. If the JSON has `tokens`,
 * each reply reports that usage.
 * @param {() => unknown} [before] Awaited before each reply.
 */
export function echoModel(before) {
  const modelRuntime = createProviderRuntime({
    id: "echo",
    kind: "host",
    models: [{ id: "echo", contextWindow: 1_000_000 }],
    async *stream({ messages }) {
      await before?.();
      const [said, last] = [promptText(messages.findLast(({ role }) => role === "user")), messages.at(-1)];
      const prompt = last.role === "user" ? said.replace("BIG", "x".repeat(1.5 * 2 ** 20)) : said;
      const [, name, json] = /^(\w+) (\{.*)/.exec(prompt) ?? [];
      if (prompt === "fail") throw new ProviderError("No such luck.", { status: 400 });
      if (json?.includes('"tokens"')) yield { type: "usage", usage: { input: JSON.parse(json).tokens, output: 0 } };
      if (last.role === "toolResult") yield { type: "text", text: `${prompt} -> ${messageText(last)}` };
      else if (name) yield { type: "toolCall", id: randomUUID(), name, arguments: JSON.parse(json) };
      else yield { type: "text", text: prompt };
    },
  });
  return { modelRuntime, model: modelRuntime.getDefaultModel() };
}
