// Tests an agent of your own with no key and no network. Only the model is scripted; tools and hooks really run.
//
//   npx vitest run examples/own-agent.test.ts

import { type AgentSessionOptions, defineTool } from "loop-sdk";
import { testSession } from "loop-sdk/testing";
import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";

/** The agent under test. In an app, these options go to `createAgentSession`. */
function supportAgent(refunds: number[]): AgentSessionOptions {
  const refund = defineTool({
    name: "refund",
    description: "Refund an amount in dollars.",
    parameters: z.object({ dollars: z.number().positive() }),
    execute: ({ dollars }) => `Refund ${refunds.push(dollars)} is made.`,
  });
  return {
    tools: [refund],
    hooks: { beforeToolCall: ({ args }) => ({ block: Number(args.dollars) > 100, reason: "The limit is $100." }) },
  };
}

test("refunds no more than the limit, and tells the model why", async () => {
  const refunds: number[] = [];
  const tries = [500, 100].map((dollars) => ({ toolCalls: [{ name: "refund", arguments: { dollars } }] }));
  const session = await testSession({ ...supportAgent(refunds), replies: [...tries, "I refunded $100."] });
  onTestFinished(() => session.close());

  await session.prompt("Give me $500 back.");

  expect(refunds).toEqual([100]);
  expect(JSON.stringify(session.modelRuntime.requests[1]?.messages)).toContain("The limit is $100.");
});
