// The command in a real terminal, which util-linux's `script` provides.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { stripVTControlCharacters } from "node:util";
import { expect, onTestFinished, vi } from "vitest";
import { CLI, scratch } from "./scratch";

export function terminal(args, { cwd = scratch(), env } = {}) {
  const line = [process.execPath, CLI, ...args].map((word) => `'${word}'`).join(" ");
  const child = spawn("script", ["-qefc", `stty cols 120 rows 40; exec ${line}`, "/dev/null"], {
    cwd,
    env: { PATH: process.env.PATH, HOME: scratch(), TERM: "xterm", ...env },
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  let [raw, seen] = ["", 0];
  child.stdout.setEncoding("utf8").on("data", (text) => (raw += text));
  return {
    raw: () => raw,
    press: (keys) => child.stdin.write(keys),
    exit: once(child, "close").then(([code]) => code),
    /** Waits for `text` to be shown after the last thing that was waited for. */
    async sees(text) {
      const shown = () => stripVTControlCharacters(raw).slice(seen);
      await vi.waitFor(() => expect(shown()).toContain(text), 10_000);
      seen += shown().indexOf(text) + text.length;
    },
    async enter(line, text) {
      child.stdin.write(`${line}\r`);
      await this.sees(text);
    },
  };
}
