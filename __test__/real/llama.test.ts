// A real model behind a server that we didn't write. The model is tiny, so the wording of the prompts matters.

import { describe, expect, inject, test } from "vitest";
import { eventsOf, failureOf, opened, results, scratch } from "../support/scratch";
import { ANTHROPIC, APIS, CHAT, providerAt, RESPONSES } from "../support/server";

const QUESTION = "Read the file notes.txt and tell me the secret word.";
const filler = (words) => "The quick brown fox jumps over the lazy dog again. ".repeat(words / 10);

// The server's window is 1,024 tokens. Loop is told of a larger one, so only the server can find the overflow.
const on = (api) => providerAt(inject("baseUrl"), api, { model: { contextWindow: 32_000, maxTokens: 300 } });

function open(api, options = {}) {
  const cwd = scratch({ "notes.txt": "secret word: walrus\n" });
  const systemPrompt = "You are a helpful assistant.";
  return opened({
    ...on(api),
    cwd,
    systemPrompt,
    noContextFiles: true,
    tools: ["read"],
    temperature: 0,
    maxTurns: 4,
    ...options,
  });
}

describe.each(APIS)("%s", (api) => {
  test("the model calls read and answers from the file", async () => {
    const session = await open(api);
    const { text, usage } = await session.prompt(QUESTION);
    expect(results(session)).toEqual([{ text: expect.stringContaining("walrus"), isError: false }]);
    expect(text).toContain("walrus");
    expect(usage.output).toBeGreaterThan(10);
    // The second request extends the first, so the server finds all of that in its cache.
    const [first, second] = session.state.messages.filter(({ role }) => role === "assistant");
    expect(second.usage.cacheRead).toBeGreaterThanOrEqual(first.usage.input + first.usage.cacheRead);
  });

  test("a reply that is cut off says so", async () => {
    const session = await open(api, { tools: [], maxTokens: 16 });
    expect((await session.prompt("Tell me a long story about a dragon.")).stopReason).toBe("length");
  });

  test.skipIf(process.env.TEST_QUICK)("the server's overflow is met by compacting and asking again", async () => {
    const session = await open(api, { tools: [], maxTokens: 16 });
    const events = eventsOf(session);
    for (const animal of ["fox", "dog"]) await session.prompt(`${filler(500)}What does the ${animal} do?`);
    expect(events.filter(({ type }) => type === "compaction")).toHaveLength(1);
    expect(events.find(({ type }) => type === "retry").cause).toContain("exceeds the available context size");
    expect(session.state.outcome).toBe("success");
  });

  test("a prompt that can never fit fails with the server's words", async () => {
    const error = await failureOf((await open(api, { tools: [] })).prompt(filler(3000)));
    expect(error).toMatchObject({ code: "CONTEXT_BUDGET_EXCEEDED", message: expect.stringContaining("1024 tokens") });
  });
});

test("a conversation with a tool call goes on over the other two protocols", async () => {
  let session = await open(CHAT);
  await session.prompt(QUESTION);
  for (const api of [RESPONSES, ANTHROPIC]) {
    await session.close();
    session = await open(api, { sessionManager: session.sessionManager, cwd: undefined });
    expect((await session.prompt(QUESTION)).text).toContain("walrus");
  }
});
