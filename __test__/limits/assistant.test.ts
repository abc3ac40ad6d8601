// The limits of docs/reference/limits.md under "The assistant and cron". The tests in assistant/ try the others.

import { expect, test, vi } from "vitest";
import { running } from "../support/assistant";
import { IS_TRIAL, PATIENT, testEdges, testWaits } from "../support/capped";
import { mapStore } from "../support/map-store";
import { scratch } from "../support/scratch";

vi.setConfig(PATIENT);

testEdges([
  [
    "restarts of a message after a kill",
    [3, 4],
    ({ size, place }) => {
      // Each host is a child of the capped process, and so has its cap. The first `size` die at their model.
      async function host(place, isFirst, dies) {
        const { AgentLoop, MessageBus } = require("loop-sdk");
        const model = require("loop-sdk/testing").scriptedModel([
          () => (dies ? process.kill(process.pid, "SIGKILL") : "Done"),
        ]);
        const bus = new MessageBus();
        void new AgentLoop({ bus, ...place, ...model, onError() {} }).run();
        if (isFirst) await bus.publishInbound({ channel: "test", senderId: "ann", chatId: "a", content: "Go" });
        console.log((await bus.consumeOutbound()).content);
        process.exit();
      }
      const start = (...given) =>
        require("node:child_process").spawnSync(process.execPath, ["-e", `(${host})(...${JSON.stringify(given)})`], {
          timeout: 10_000,
        });
      for (let kills = 0; kills < size; kills++) start(place, kills === 0, true);
      return String(start(place, false, false).stdout);
    },
    "Done\n",
    /^Sorry/,
    () => ({ place: { workspace: scratch(), agentDir: scratch() } }),
  ],
]);

test.runIf(IS_TRIAL)("a new message's wait for a lease", async () => {
  const { say, hear } = running({ storage: { ...mapStore(), acquire: async () => undefined } });
  const start = performance.now();
  expect((await say("new").then(hear)).content).toContain("SESSION_LOCKED");
  expect(performance.now() - start).toBeGreaterThan(60_000);
});

testWaits([
  [
    "an approval",
    600,
    async ({ AgentLoop, MessageBus, scriptedModel, messageText, place }) => {
      const write = { toolCalls: [{ name: "write", arguments: { path: "a", content: "" } }] };
      const model = scriptedModel([write, ({ messages }) => messageText(messages.at(-1))]);
      const loop = new AgentLoop({
        bus: new MessageBus(),
        ...place,
        ...model,
        onApproval: () => new Promise(() => {}),
      });
      return loop.processDirect("Go", { channel: "test", chatId: "a" });
    },
    /rejected/,
    () => ({ place: { workspace: scratch(), agentDir: scratch() } }),
  ],
]);
