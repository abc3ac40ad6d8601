import { execFile } from "node:child_process";
import { mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { MAIN_JOB } from "./support/command";
import { ROOT, scratch } from "./support/scratch";
import { modelServer } from "./support/server";

const exec = promisify(execFile);
const APP = `import { createAgentSession, SessionManager } from "loop-sdk";

async function main(): Promise<void> {
  const sessionManager = await SessionManager.continueRecent(process.cwd());
  const { session } = await createAgentSession({ sessionManager, permissionPreset: "workspace-write" });
  const { text }: { text: string } = await session.prompt("Fix it");
  console.log(session.model.id, text);
}
void main();
`;

test("a TypeScript app does the main job from the tarball, with no Rust and no install script", async () => {
  const app = scratch({ "package.json": "{}", "esm.mts": APP, "cjs.cts": APP });
  const { stdout } = await exec("npm", ["pack", "--ignore-scripts", "--silent", "--pack-destination", app], {
    cwd: ROOT,
  });
  const tarball = stdout.trim().split("\n").at(-1);
  await exec("npm", ["install", "--offline", "--ignore-scripts", "--no-audit", `./${tarball}`], { cwd: app });
  const { scripts, dependencies } = JSON.parse(readFileSync(join(app, "node_modules/loop-sdk/package.json"), "utf8"));
  expect([Object.keys(scripts).filter((name) => name.endsWith("install")), dependencies]).toEqual([[], undefined]);

  mkdirSync(join(app, "node_modules/@types"));
  symlinkSync(join(ROOT, "node_modules/@types/node"), join(app, "node_modules/@types/node"));
  const tsc = [join(ROOT, "node_modules/typescript/bin/tsc"), "--strict", "--module", "nodenext", "esm.mts", "cjs.cts"];
  await exec(process.execPath, tsc, { cwd: app }).catch((error) => expect.fail(error.stdout));

  const [server, cwd] = [await modelServer([...MAIN_JOB.replies, "Again.", "And again."]), scratch(MAIN_JOB.files)];
  const env = { PATH: "/usr/bin:/bin", HOME: scratch(), ...server.env };
  const node = async (args, more) => (await exec(process.execPath, args, { cwd, env: { ...env, ...more } })).stdout;
  expect(await node([join(app, "esm.mjs")])).toBe("mock-model Fixed.\n");
  MAIN_JOB.check(cwd, server);
  expect(await node([join(app, "cjs.cjs")], { LOOP_MODEL: "another" })).toBe("mock-model Again.\n");
  expect(await node([join(app, "node_modules/.bin/loop"), "-c", "More"])).toBe("And again.\n");
}, 180_000);
