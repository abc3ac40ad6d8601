// A session whose file tools a test calls one at a time.

import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { messageText } from "loop-sdk";
import { call, scratch, scripted } from "./scratch";

const TOOLS = ["read", "write", "edit", "delete", "grep", "glob", "ls", "bash"];

/** `files` are relative to `top`, which holds the workspace `work` and the home folder `home`. */
export async function workbench(files = {}, options = {}) {
  const top = options.top ?? scratch(files);
  const [cwd, home] = [join(top, options.cwd ?? "work"), join(top, "home")];
  mkdirSync(home, { recursive: true });
  let next = "done";
  const reply = () => {
    const now = next;
    next = "done";
    return now;
  };
  const { top: _, env, ...rest } = options;
  const session = await scripted(Array(2000).fill(reply), {
    tools: TOOLS,
    permissionPreset: "workspace-write",
    agentDir: join(home, ".loop"),
    maxHistoryTurns: 1,
    ...rest,
    cwd,
    env: { PATH: process.env.PATH, HOME: home, ...env },
  });

  /** Has the model make one call. */
  async function use(name, args = {}) {
    next = call(name, args);
    let result: unknown;
    const stop = session.subscribe(({ type, message }) => {
      if (type === "message_end" && message.role === "toolResult") result = message;
    });
    const { denied } = await session.prompt("go").finally(stop);
    return { text: messageText(result), content: result.content, isError: result.isError, denied };
  }

  /** The text of a call that must succeed. */
  async function text(name, args) {
    const result = await use(name, args);
    if (result.isError) throw new Error(result.text);
    return result.text;
  }

  /** The text of a call that must fail. */
  async function error(name, args) {
    const result = await use(name, args);
    if (!result.isError) throw new Error(`Expected an error, but got: ${result.text}`);
    return result.text;
  }

  /** Answers every request with what `answer` gives, and returns the array that gains them. */
  function asked(answer = () => "allowed-once") {
    const requests = [];
    session.registerApprovalHandler((request) => {
      requests.push(request);
      return answer(request);
    });
    return requests;
  }

  const bytes = (path) => readFileSync(join(cwd, path));
  const sh = (script) => execFileSync("sh", ["-ec", script], { cwd, env: { PATH: process.env.PATH, HOME: home } });
  return { session, top, cwd, home, use, text, error, asked, bytes, read: (path) => String(bytes(path)), sh };
}

export const swap = (oldText, newText) => [{ oldText, newText }];
export const utf16 = (text) => Buffer.from(`\ufeff${text}`, "utf16le");
