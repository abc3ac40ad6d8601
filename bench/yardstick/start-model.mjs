import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";

/** Starts the scripted model server, which ends with this process. */
export async function startModel() {
  const file = fileURLToPath(new URL("model.mjs", import.meta.url));
  const server = spawn(process.execPath, [file], { stdio: ["pipe", "pipe", "inherit"] });
  const baseUrl = String(await once(server.stdout, "data")).trim();
  for (const handle of [server, server.stdin, server.stdout]) handle.unref();
  return baseUrl;
}
