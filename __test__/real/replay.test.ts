// A session that a real model really had, replayed without it.

import { replayModel } from "loop-sdk/testing";
import { expect, inject, test } from "vitest";
import { failureOf, opened, scratch, scripted } from "../support/scratch";
import { CHAT, providerAt } from "../support/server";

test("a recording replays offline, and fails clearly when a tool is changed", async () => {
  const files = { "notes.txt": "secret word: walrus\n" };
  const agent = { systemPrompt: "You are a helpful assistant.", noContextFiles: true, tools: ["read"] };
  const model = providerAt(inject("baseUrl"), CHAT, { model: { maxTokens: 100 } });
  const live = await opened({
    ...model,
    ...agent,
    cwd: scratch(files),
    temperature: 0,
    maxTurns: 4,
    budget: { maxTokens: 9000 },
  });
  const { text, usage } = await live.prompt("Read the file notes.txt and tell me the secret word.");
  expect([text, live.budget.spent.tokens]).toEqual([expect.stringContaining("walrus"), usage.totalTokens]);

  const replay = replayModel(live.sessionFile);
  expect(await (await scripted([], { ...replay, ...agent, files })).prompt(replay.prompts[0])).toMatchObject({
    text,
    usage,
  });
  replay.assertDone();

  const read = { name: "read", description: "Reads a file.", parameters: {}, execute: () => "secret word: seal\n" };
  const changed = await scripted([], { ...replayModel(live.sessionFile), ...agent, tools: [read] });
  const { message } = await failureOf(changed.prompt(replay.prompts[0]));
  expect(message).toMatch(/in the result of read\(.*notes\.txt.*\):[\s\S]*\n- .*walrus[\s\S]*\n\+ secret word: seal/);
});
