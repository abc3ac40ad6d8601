import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { test } from "vitest";
import { ROOT, scratch } from "../support/scratch";
import { APP, exec, worksEveryWay } from "./app";

test("installs from a git URL, building the last commit, and does the main job every way", async () => {
  const app = scratch(APP);
  // With the checkout's compiled dependencies, only Loop's own crate is built.
  const env = { ...process.env, CARGO_TARGET_DIR: process.env.CARGO_TARGET_DIR ?? join(ROOT, "target") };
  await exec("npm", ["install", `git+${pathToFileURL(ROOT)}`], { cwd: app, env });
  await worksEveryWay(app);
}, 1_200_000);
