// Lints and builds the crate for other platforms.

import { copyFileSync, mkdirSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { ROOT, sh } from "../shell.mjs";
import { inspect } from "./inspect.mjs";
import { stubs } from "./stubs.mjs";
import { addonOf, GLIBC, LINTED, TARGETS } from "./targets.mjs";
import { hasStandardLibrary } from "./toolchain.mjs";

// This rustc may not be the one that other builds use.
const BUILDS = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target/platforms");
// A first build is quicker and smaller without the incremental cache.
const SETTINGS = { CARGO_TARGET_DIR: BUILDS, CARGO_INCREMENTAL: "0" };

/** Runs clippy for macOS and Windows, and on the fuzz targets. */
export function lint() {
  const nothing = join(ROOT, "scripts/platforms/no-compiler.sh");
  const tools = LINTED.flatMap((target) => ["CC", "AR"].map((tool) => [`${tool}_${target}`, nothing]));
  const [macos, windows] = LINTED;
  const env = { ...SETTINGS, ...Object.fromEntries(tools) };
  sh("cargo", ["clippy", "--quiet", "--locked", "--target", windows, "--", "-D", "warnings"], { env });
  // Linting the fuzz targets lints the crate too, so doing it for macOS saves checking all libraries once more.
  sh(process.execPath, ["scripts/fuzz.mjs", "--lint"], { env: { ...env, CARGO_BUILD_TARGET: macos } });
}

/**
 * Builds and links the addon of the platform `name`, and says what was checked of it.
 * @param {string} name
 * @param {boolean} release
 */
export function build(name, release) {
  const target = TARGETS[name];
  const stub = stubs(target, join(BUILDS, "stubs"));
  const env = { ...SETTINGS, ...stub.env };
  // Rust links musl statically by default, and can make no shared library then.
  if (target.endsWith("-musl")) env.RUSTFLAGS = "-C target-feature=-crt-static";
  const args = ["--quiet", "--locked", "--target", target.endsWith("-linux-gnu") ? `${target}.${GLIBC}` : target];
  if (!hasStandardLibrary(target)) args.push("-Zbuild-std");
  if (release) args.push("--release");
  sh("cargo-zigbuild", ["rustc", ...args, "--", ...stub.flags], { env });

  const library = { darwin: "libloop_sdk.dylib", linux: "libloop_sdk.so", win32: "loop_sdk.dll" }[name.split("-")[0]];
  const file = addonOf(name);
  mkdirSync(dirname(file), { recursive: true });
  copyFileSync(join(BUILDS, target, release ? "release" : "debug", library), file);
  return inspect(target, file);
}
