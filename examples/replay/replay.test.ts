// A real session as a regression test. It needs no key and no network: npx vitest run examples/replay
//
// recorded.jsonl is the sessionFile of a session with a small model on llama.cpp.

import { join } from "node:path";
import { defineTool } from "loop-sdk";
import { replayModel, testSession } from "loop-sdk/testing";
import { expect, onTestFinished, test } from "vitest";

const recording = join(__dirname, "recorded.jsonl");
const question = "Read the file notes.txt and tell me the secret word.";

test("the agent still does what it did", async () => {
  const replay = replayModel(recording);
  const session = await testSession({ ...replay, tools: ["read"], files: { "notes.txt": "secret word: walrus\n" } });
  onTestFinished(() => session.close());

  expect((await session.prompt(question)).text).toContain("walrus");
  replay.assertDone();
});

test("a change to a tool fails the replay, and shows where", async () => {
  const read = defineTool({
    name: "read",
    description: "Reads a file, and now shouts.",
    parameters: { type: "object" },
    execute: () => "SECRET WORD: WALRUS\n",
  });
  const session = await testSession({ ...replayModel(recording), tools: [read] });
  onTestFinished(() => session.close());

  await expect(session.prompt(question)).rejects.toThrow("- secret word: walrus\n+ SECRET WORD: WALRUS");
});
