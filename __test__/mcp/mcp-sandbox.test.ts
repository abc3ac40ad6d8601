// Servers with `sandbox: true`, which run under the confinement of commands.

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { managed } from "../support/mcp";
import { call, ROOT, results, scratch, scripted } from "../support/scratch";

const linux = test.runIf(process.platform === "linux");
const SERVER = { command: process.execPath, args: ["server.mjs"], sandbox: true, env: { OWN: "1" }, waitMs: 30_000 };
const workspace = () => scratch({ "server.mjs": readFileSync(join(ROOT, "__test__/support/mcp-server.mjs")) });
const turn = (...calls) => [...calls.map((args) => call("mcp_s_do", args)), "Done."];

async function allowing(replies, options) {
  const session = await scripted(replies, options);
  session.registerApprovalHandler(() => "allowed-once");
  return session;
}

linux.each(["workspace-write", "danger-full-access"])(
  "under %s it starts in the workspace, and is kept to it",
  async (permissionPreset) => {
    const [cwd, outside] = [workspace(), scratch({ "private.txt": "Private." })];
    const calls = [
      { process: true },
      { write: "in.txt" },
      { write: join(outside, "out.txt") },
      { read: join(outside, "private.txt") },
    ];
    const session = await allowing(turn(...calls), { cwd, permissionPreset, mcpServers: { s: SERVER } });
    await session.prompt("Go.");
    expect(JSON.parse(results(session)[0].text)).toMatchObject({ cwd, env: { OWN: "1" } });
    expect(results(session).map(({ isError }) => isError)).toEqual([false, false, true, true]);
    expect([existsSync(join(cwd, "in.txt")), existsSync(join(outside, "out.txt"))]).toEqual([true, false]);
  },
);

linux("it follows a change of preset", async () => {
  const cwd = workspace();
  const replies = [...turn({ write: "a.txt" }), ...turn({ write: "b.txt" })];
  const session = await allowing(replies, { cwd, permissionPreset: "workspace-write", mcpServers: { s: SERVER } });
  await session.prompt("Go.");
  await session.setPermissionPreset("read-only");
  await session.prompt("Again.");
  expect([existsSync(join(cwd, "a.txt")), existsSync(join(cwd, "b.txt"))]).toEqual([true, false]);
  expect(results(session)[1].text).toMatch(/EROFS|EACCES/);
});

linux.each([undefined, "workspace-write"])(
  "a manager's server has the manager's preset, %s",
  async (permissionPreset) => {
    const cwd = workspace();
    const mcpManager = managed({ s: SERVER }, { cwd, permissionPreset });
    expect(await mcpManager.ready()).toMatchObject([{ status: "connected" }]);
    const session = await allowing(turn({ write: "a.txt" }), { mcpManager, permissionPreset: "danger-full-access" });
    await session.prompt("Go.");
    expect(existsSync(join(cwd, "a.txt"))).toBe(permissionPreset !== undefined);
  },
);

linux("a manager's server follows a preset that a function gives, and is read-only if that fails", async () => {
  const [cwd, names] = [workspace(), ["a", "b", "c", "d"]];
  let preset = "workspace-write";
  const mcpManager = managed({ s: SERVER }, { cwd, permissionPreset: () => preset });
  const replies = names.flatMap((write) => turn({ write }));
  const session = await allowing(replies, { mcpManager });
  for (preset of ["workspace-write", "read-only", "danger-full-access", "no such preset"]) await session.prompt("Go.");
  expect(names.map((name) => existsSync(join(cwd, name)))).toEqual([true, false, true, false]);
});

test("a url can't be sandboxed", () => {
  expect(() => managed({ s: { url: "http://127.0.0.1/mcp", sandbox: true } })).toThrow("sandbox doesn't go with a url");
});
