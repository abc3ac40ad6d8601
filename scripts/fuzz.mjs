// `npm run fuzz [-- --seconds <n>] [--no-build] [<target>...]`: runs the targets of fuzz/ under libFuzzer, in turn.

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { ROOT, sh } from "./shell.mjs";

const FUZZ = join(ROOT, "fuzz");
const { values, positionals } = parseArgs({
  options: { seconds: { type: "string", default: "600" }, "no-build": { type: "boolean" } },
  allowPositionals: true,
});
const host = execFileSync("rustc", ["--print", "host-tuple"], { encoding: "utf8" }).trim();

if (!values["no-build"]) {
  // No crate can depend on a cdylib, and a second crate-type would turn off the addon's LTO.
  const manifest = readFileSync(join(ROOT, "Cargo.toml"), "utf8")
    .replace('crate-type = ["cdylib"]', 'path = "../../src/lib.rs"')
    .replace(/^\[(profile|dev-dependencies|build-dependencies).*\n(.+\n)*/gm, "");
  mkdirSync(join(FUZZ, "engine"), { recursive: true });
  writeFileSync(join(FUZZ, "engine", "Cargo.toml"), manifest);
  copyFileSync(join(ROOT, "Cargo.lock"), join(FUZZ, "Cargo.lock"));
  sh("cargo", ["build", "--manifest-path", "fuzz/Cargo.toml", "--target", host, "--target-dir", "target"], {
    env: { RUSTC_WORKSPACE_WRAPPER: join(FUZZ, "instrument") },
  });
}

for (const target of positionals.length > 0 ? positionals : readdirSync(join(FUZZ, "seeds"))) {
  const [corpus, artifacts, seeds] = ["corpus", "artifacts", "seeds"].map((kind) => join(FUZZ, kind, target));
  for (const folder of [corpus, artifacts]) mkdirSync(folder, { recursive: true });
  const limits = [`-max_total_time=${values.seconds}`, "-timeout=10", "-max_len=4096"];
  const output = [`-artifact_prefix=${artifacts}/`, "-print_final_stats=1"];
  sh(join(ROOT, "target", host, "debug", target), [...limits, ...output, corpus, seeds]);
}
