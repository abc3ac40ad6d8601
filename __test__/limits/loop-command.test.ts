// The limits of docs/reference/limits.md under "The `loop` command".

import { readdirSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { CAP_MEMORY, capped, MIB, PATIENT, range, testEdges } from "../support/capped";
import { crowd } from "../support/crowd";
import { CLI, call, scratch } from "../support/scratch";
import { modelServer } from "../support/server";
import { KEY, paste, terminal } from "../support/terminal";

vi.setConfig(PATIENT);

describe("without a terminal", () => {
  /** All that a shell's `line` prints, in which `loop` is the command. */
  const work = (_, { cli, line, cwd }) => {
    const script = `loop() { "$0" "${cli}" "$@"; }; ${line} 2>&1`;
    return String(require("node:child_process").spawnSync("sh", ["-c", script, process.execPath], { cwd }).stdout);
  };

  test(".env", async () => {
    const { env } = await modelServer(["Read"]);
    const outcome = (bytes) =>
      capped(work, { cli: CLI, line: "loop Go", cwd: scratch({ ".env": "#".repeat(bytes) }) }, { env });
    expect(await outcome(MIB)).toBe("Read\n");
    expect(await outcome(MIB + 1)).toMatch(/\.env.*1 MiB/);
  });

  test("standard input without end", async () => {
    const { env } = await modelServer([]);
    expect(await capped(work, { cli: CLI, line: "yes | loop", cwd: scratch() }, { env })).toContain("limit of 64 MiB");
  });

  test("an editor's message without end", async () => {
    const { env } = await modelServer([]);
    const line = "cat /dev/zero | loop --acp";
    expect(await capped(work, { cli: CLI, line, cwd: scratch() }, { env })).toContain("128 MiB");
  });
});

describe.runIf(process.platform === "linux")("in a terminal", () => {
  const USAGE = "cost unknown";
  /** The command with capped memory. Each wait for its screen is capped too. */
  async function started(replies, { args = [], HOME = scratch(), ...options } = {}) {
    const { env, requests } = await modelServer(replies);
    const screen = await terminal(args, { env: { ...env, HOME }, first: CAP_MEMORY, ...options });
    return { screen, HOME, lastSent: () => requests.at(-1).body.messages.at(-1).content };
  }
  const withHistory = (entries) =>
    scratch(
      Object.fromEntries(entries.map((text, at) => [`.loop/history/${1e12 + at}-${crypto.randomUUID()}.txt`, text])),
    );

  test("the entries of the history, their size, and the length of a recalled line", async () => {
    const HOME = withHistory([...Array(97).fill("old"), "x".repeat(4001), "y".repeat(4000)]);
    const saved = () => readdirSync(`${HOME}/.loop/history`).sort();
    const { screen, lastSent } = await started(() => "Fine.", { HOME, rows: 150 });
    screen.press(KEY.up);
    await vi.waitFor(() => expect(screen.draft().replace(/\s/g, "")).toBe("y".repeat(4000)), 20_000);
    screen.press(KEY.up);
    await screen.sees("3801 chars]");
    await screen.enter("", USAGE);
    expect([lastSent(), saved().length]).toEqual(["x".repeat(4001), 100]);

    const before = saved();
    await screen.enter(paste("z".padEnd((64 << 10) + 1, " z")), USAGE);
    expect(saved()).toEqual(before);
    await screen.enter(paste("zz".padEnd(64 << 10, " z")), USAGE);
    expect(saved()).toEqual([...before.slice(1), expect.any(String)]);
  });

  test("the paths that @ searches and offers, and Tab past them", async () => {
    // The last of the 20,000 is `a/deep/`.
    const cwd = crowd(scratch({ "a/deep/unlisted": "" }), 19_998, ".txt");
    const { screen } = await started([], { cwd });
    screen.press("@txt");
    await screen.sees("(1/50)");
    await screen.type(KEY.backspace.repeat(3), "@");
    screen.press("deep");
    await screen.sees("→ a/deep/");
    await screen.type("/unl", "@deep/unl");
    await screen.lacks("a/deep");
    await screen.type(KEY.ctrlC, "");
    await screen.type("a/deep/u\t", "a/deep/unlisted");
  });

  test("the output of a !command", async () => {
    const { screen, lastSent } = await started(() => "Fine.");
    for (const [size, isCut] of [
      [64_000, false],
      [64_001, true],
      [20e6, true],
    ]) {
      await screen.enter(`!yes ${"z".repeat(99)} | head -c ${size - 1}; printf .`, "Exit code 0");
      await screen.enter("/share", USAGE);
      const kept = lastSent().split(/printf \.\n(?:\[.*\]\n)?|\nExit code/)[1];
      expect([kept.length, lastSent().includes("left out")]).toEqual([64_000, isCut]);
    }
  });

  test("a reply that is formatted", async () => {
    const ofLength = (size, word) => `\n\n**${word}**`.padStart(size, `${"z".repeat(99)}\n`);
    const { screen } = await started([
      ofLength(100_000, "within"),
      ofLength(100_001, "past"),
      `${"*a ".repeat(30_000)}\n\n**slow**`,
    ]);
    for (const shown of [/^\W*(?<!\*)within$/m, "**past**", "**slow**"]) {
      await screen.enter("Go", USAGE);
      await screen.sees(shown);
    }
  });

  test("the lines of a diff, which are all in a request for approval", async () => {
    const content = range(5000)
      .map((at) => `line ${at + 1}.\n`)
      .join("");
    const { screen } = await started([call("write", { path: "a", content }), "Written."], { args: ["Go"] });
    await screen.sees("Allow it?");
    await screen.sees("+line 5000.");
    await screen.enter("y", USAGE);
    await screen.enter("/diff", "more lines are not shown");
    // The diff starts with five lines of its own.
    await screen.sees("+line 4995.\n5 more lines are not shown");
  });
});

testEdges(
  [
    [
      "an editor's message",
      [128 * MIB, 128 * MIB + 2],
      ({ size, cli, env }) => {
        const message = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params: { protocolVersion: 1 } });
        const child = require("node:child_process").spawn(process.execPath, [cli, "--acp"], {
          cwd: process.env.HOME,
          env: { ...process.env, ...env },
        });
        child.stdin.on("error", () => {}).write(`${message.padEnd(size)}\n`);
        const said = new Promise((heard) => {
          for (const stream of [child.stdout, child.stderr]) stream.once("data", (text) => heard(String(text)));
        });
        return said.finally(() => child.stdin.end());
      },
      /"protocolVersion":1/,
      /128 MiB/,
      async () => ({ cli: CLI, env: (await modelServer([])).env }),
    ],
  ],
  { isSlow: true },
);
