// The `loop` command, and the job that it exists for.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { CLI, call, scratch, startNode } from "./scratch";

/** Starts the command, by default in a new folder and with a new home. Its standard input stays open. */
export function command(args, { cwd = scratch(), env, ...options } = {}) {
  return startNode([CLI, ...args], { cwd, env: { HOME: scratch(), ...env }, ...options });
}

/** Read a file, edit it, run a command, answer. */
export const MAIN_JOB = {
  files: { "answer.sh": "echo $((6 * 9))\n" },
  replies: [
    call("read", { path: "answer.sh" }),
    call("edit", { path: "answer.sh", edits: [{ oldText: "9", newText: "7" }] }),
    call("bash", { command: "sh answer.sh" }),
    "Fixed.",
  ],
  check(cwd, server) {
    expect(readFileSync(join(cwd, "answer.sh"), "utf8")).toBe("echo $((6 * 7))\n");
    const results = server.requests[3].body.messages.filter(({ role }) => role === "tool");
    expect([results[0].content.trim(), results[2].content.trim()]).toEqual(["echo $((6 * 9))", "42"]);
  },
};
