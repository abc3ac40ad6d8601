// Sessions with checkpoints, and exact pictures of their workspaces.

import { lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { scriptedModel } from "loop-sdk/testing";
import { call, opened, scratch } from "./scratch";

export const sh = (command) => call("bash", { command });
export const write = (path, content) => call("write", { path, content });

/** Every entry under `root`: its mode, and its bytes or its target. Latin-1 keeps each byte of a name. */
export function picture(root, prefix = "", found = {}) {
  const at = (name) => Buffer.from(`${root}/${name}`, "latin1");
  for (const name of readdirSync(at(prefix), "latin1").map((entry) => prefix + entry)) {
    const stat = lstatSync(at(name));
    const content = stat.isFile() ? readFileSync(at(name), "latin1") : "";
    found[name] = stat.isSymbolicLink()
      ? `-> ${readlinkSync(at(name), "latin1")}`
      : `${stat.mode.toString(8)} ${content}`;
    if (stat.isDirectory()) picture(root, `${name}/`, found);
  }
  return found;
}

/** `ask(...replies)` runs a prompt in which the model gives these replies and then says "Done.". */
export async function undoable(files = {}, options = {}) {
  const replies = [];
  const place = { cwd: options.cwd ?? scratch(files), agentDir: options.agentDir ?? scratch() };
  const model = scriptedModel(replies);
  const session = await opened({
    ...model,
    ...place,
    permissionPreset: "workspace-write",
    checkpoints: true,
    ...options,
  });
  let prompts = 0;
  function ask(...more) {
    replies.push(...more, "Done.");
    return session.prompt(`Task ${++prompts}`);
  }
  return { ...place, session, ask, replies, requests: model.modelRuntime.requests };
}
