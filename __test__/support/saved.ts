// Saved sessions to test on.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { messageText } from "loop-sdk";
import { scriptedModel } from "loop-sdk/testing";
import { opened, ROOT, scratch } from "./scratch";

/** The text of each message of a session, a manager or a request. */
export const texts = (holder) => (holder.sessionManager ?? holder).messages.map(messageText);

/** A copy of the fixture of `version`, in a folder of its own and for a new workspace. */
export function fixture(version, change = (text) => text) {
  const cwd = scratch();
  const text = readFileSync(join(ROOT, `__test__/fixtures/session-v${version}.jsonl`), "utf8");
  const bytes = Buffer.from(change(text.replace("/projects/garden", cwd)));
  const dir = scratch({ "session.jsonl": bytes });
  return { cwd, dir, bytes, path: join(dir, "session.jsonl") };
}

/** `createAgentSession` with a scripted model. */
export const talking = (replies, options = {}) => opened({ ...scriptedModel(replies), ...options });

/** A host tool. */
export const tool = (name, execute) => ({ name, description: name, parameters: { type: "object" }, execute });

/** The start of a script that has `open(replies, options)`. */
export const PRELUDE = `
  import { createAgentSession, SessionManager } from "loop-sdk";
  import { scriptedModel } from "loop-sdk/testing";
  const open = async (replies, options) =>
    (await createAgentSession({ cwd: process.env.CWD, sessionKey: "k", ...scriptedModel(replies), ...options })).session;
`;
