// Finds and loads the native addon for this platform.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { LoopError } from "./errors";
import type * as Addon from "./generated/addon";

const ABIS: Partial<Record<NodeJS.Platform, string[]>> = { linux: ["-gnu", "-musl"], win32: ["-msvc"] };

function load(): typeof Addon {
  const platform = `${process.platform}-${process.arch}`;
  const failures: unknown[] = [];
  for (const abi of ABIS[process.platform] ?? [""]) {
    const built = join(__dirname, "..", `loop-sdk.${platform}${abi}.node`);
    try {
      return require(existsSync(built) ? built : `loop-sdk-${platform}${abi}`);
    } catch (failure) {
      failures.push(failure);
    }
  }
  throw new LoopError(
    "INTERNAL",
    `loop-sdk has no addon that loads on ${platform}. Install a package built on this platform, or build one with ` +
      "`npm run build` in a checkout, which needs Rust. If you bundle your app, mark loop-sdk as external.",
    { cause: failures[0] },
  );
}

export const addon: typeof Addon = load();
