import { addon } from "./addon";
import { encode, environment, query } from "./boundary";
import type { SandboxStatus } from "./generated/wire";

/** What this machine enforces on commands. It sets a sandbox up to find out, which takes a few milliseconds. */
export function sandboxStatus(): SandboxStatus {
  return query(() => addon.sandboxStatus(encode(environment(undefined))));
}
