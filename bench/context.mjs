// Times a scan of skills, the trace, and delegates that wait for a slow model. Run it after `npm run build`.

import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { discoverSkills } from "loop-sdk";
import { testSession } from "loop-sdk/testing";
import { medianMs } from "./median.mjs";

/** `prepare` gives the function to time. */
async function report(name, rounds, prepare) {
  console.log(`${name}: ${(await medianMs(rounds, prepare)).toFixed(2)} ms`);
}

const prompting = (options) => async () => {
  const session = await testSession(options);
  return () => session.prompt("Go");
};

for (const count of [20, 1000]) {
  const cwd = mkdtempSync(join(tmpdir(), "loop-bench-"));
  for (let at = 0; at < count; at++) {
    const folder = join(cwd, ".agents/skills", `skill-${at}`);
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, "SKILL.md"), `---\ndescription: ${"word ".repeat(40)}\n---\n${"A step.\n".repeat(512)}`);
  }
  await report(`${count} skills of 4 KiB`, 11, () => () => discoverSkills({ cwd, env: { HOME: join(cwd, "home") } }));
  rmSync(cwd, { recursive: true });
}

const tools = [{ name: "noop", description: "Does nothing", parameters: {}, execute: () => "ok" }];
for (const trace of [false, true]) {
  const replies = [...Array(50).fill({ toolCalls: [{ name: "noop" }] }), "Done"];
  await report(`50 turns, trace ${trace}`, 15, prompting({ replies, tools, trace }));
}

for (const count of [1, 5]) {
  const toolCalls = Array(count).fill({ name: "delegate", arguments: { task: "Look" } });
  const replies = [{ toolCalls }, ...Array(count).fill(() => sleep(200, "Found")), "Done"];
  await report(`${count} delegates of 200 ms`, 3, prompting({ replies, delegation: true }));
}
