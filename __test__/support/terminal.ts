// The command in a pseudo-terminal, which util-linux's `script` provides, with xterm.js to keep the screen.

import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import xterm from "@xterm/headless";
import { expect, onTestFinished, vi } from "vitest";
import { CLI, scratch } from "./scratch";

export const KEY = { up: "\x1b[A", down: "\x1b[B", escape: "\x1b", backspace: "\x7f", ctrlC: "\x03", ctrlO: "\x0f" };
export const paste = (text) => `\x1b[200~${text.replaceAll("\n", "\r")}\x1b[201~`;

/** Resolves once the editor is on the screen. `node` has arguments for Node itself, and `first` is a step for its shell. */
export async function terminal(args, { cwd = scratch(), env, columns = 120, rows = 40, node = [], first = ":" } = {}) {
  const notes = scratch();
  const noted = (name) => readFileSync(join(notes, name), "utf8").trim();
  const command = [process.execPath, ...node, CLI, ...args].map((word) => `'${word}'`).join(" ");
  const steps = [
    first,
    `stty cols ${columns} rows ${rows}; tty > ${notes}/tty; stty -g > ${notes}/before`,
    `sh -c 'echo $$ > ${notes}/pid; exec "$@"' sh ${command}`,
    `code=$?; stty -g > ${notes}/after; exit $code`,
  ];
  const child = spawn("script", ["-qefc", steps.join("; "), "/dev/null"], {
    cwd,
    env: { PATH: process.env.PATH, HOME: scratch(), TERM: "xterm", ...env },
  });
  const closed = once(child, "close");
  // The command must be gone before its folders are removed, since it saves when its terminal closes.
  onTestFinished(async () => {
    if (child.exitCode === null && !child.killed) spawnSync("sh", ["-c", `kill -9 $(cat ${notes}/pid)`]);
    child.kill("SIGKILL");
    await closed;
  });
  const emulator = new xterm.Terminal({ cols: columns, rows, scrollback: 10_000, allowProposedApi: true });
  let raw = "";
  child.stdin.on("error", () => {});
  emulator.onData((reply) => child.stdin.write(reply));
  child.stdout.setEncoding("utf8").on("data", (text) => {
    raw += text;
    emulator.write(text);
  });
  const buffer = () =>
    Array.from({ length: emulator.buffer.active.length }, (_, y) => emulator.buffer.active.getLine(y));
  const lines = () => buffer().map((line) => line.translateToString().trimEnd());
  const text = () => lines().join("\n").trimEnd();
  const until = (check) => vi.waitFor(check, { timeout: 20_000, interval: 10 });
  const screen = {
    raw: () => raw,
    /** The screen and its scrollback. */
    text,
    /** What is between the editor's borders. */
    draft: () => text().split(/^─+$/m).at(-2)?.trim(),
    press: (keys) => child.stdin.write(keys),
    pid: () => Number(noted("pid")),
    /** Closes the terminal, as closing its window does. */
    hangUp: () => child.kill("SIGKILL"),
    exit: closed.then(([code]) => new Promise((done) => emulator.write("", () => done(code)))),
    /** Waits for text or a pattern. */
    sees: (wanted) => until(() => expect(text()).toMatch(wanted)),
    lacks: (unwanted) => until(() => expect(text()).not.toMatch(unwanted)),
    /** Presses keys, and waits for the editor to hold `draft`. */
    async type(keys, draft = keys) {
      screen.press(keys);
      await until(() => expect(screen.draft()).toBe(draft));
    },
    /** Sends a line, and waits for `wanted` to be there once more than it was. */
    async enter(line, wanted) {
      const count = () => text().split(wanted).length;
      const before = count();
      screen.press(`${line}\r`);
      await until(() => expect(count(), `Waiting for "${wanted}" in:\n${text()}\n`).toBeGreaterThan(before));
    },
    /** The cell in which the last `wanted` starts. */
    cell(wanted) {
      const y = lines().findLastIndex((line) => line.includes(wanted));
      return buffer()[y].getCell(lines()[y].indexOf(wanted));
    },
    resize(columns, rows) {
      emulator.resize(columns, rows);
      execFileSync("stty", ["-F", noted("tty"), "cols", `${columns}`, "rows", `${rows}`]);
    },
    /** Once it has exited: checks the terminal's settings, pasting, the cursor and the keyboard's protocols. */
    expectRestored() {
      expect(noted("after")).toBe(noted("before"));
      expect(emulator.modes.bracketedPasteMode).toBe(false);
      const pairs = [
        ["[?25l", "[?25h"],
        ["[>7u", "[<u"],
        ["[>4;2m", "[>4;0m"],
      ];
      for (const [on, off] of pairs) expect(raw.lastIndexOf(off), off).toBeGreaterThanOrEqual(raw.lastIndexOf(on));
    },
  };
  await screen.sees("─────");
  return screen;
}
