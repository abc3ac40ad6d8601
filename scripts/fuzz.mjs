// `npm run fuzz [-- --seconds <n>] [<target>...]`: runs the targets of fuzz/ under `cargo fuzz`, in turn.
// With `--lint` it only runs clippy on them.

import { copyFileSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { ROOT, sh } from "./shell.mjs";

const FUZZ = join(ROOT, "fuzz");
// Unoptimised, the build takes a fraction of the time. The parsers have no unsafe code for a sanitizer to check, and
// without one, stable Rust serves.
const BUILD = ["--dev", "--sanitizer", "none", "--target-dir", "target"];

const { values, positionals } = parseArgs({
  options: { seconds: { type: "string", default: "600" }, lint: { type: "boolean" } },
  allowPositionals: true,
});

// No crate can depend on a cdylib, and a second crate-type would turn off the addon's LTO. So the targets depend on
// the same sources under another manifest.
const manifest = readFileSync(join(ROOT, "Cargo.toml"), "utf8")
  .replace('crate-type = ["cdylib"]', 'path = "../../src/lib.rs"')
  .replace(/^\[(profile|dev-dependencies|build-dependencies).*\n(.+\n)*/gm, "");
mkdirSync(join(FUZZ, "engine"), { recursive: true });
writeFileSync(join(FUZZ, "engine", "Cargo.toml"), manifest);
copyFileSync(join(ROOT, "Cargo.lock"), join(FUZZ, "Cargo.lock"));

if (values.lint) {
  const place = ["--manifest-path", "fuzz/Cargo.toml", "--target-dir", process.env.CARGO_TARGET_DIR ?? "target"];
  // Clippy links nothing, so naming a library that doesn't exist saves compiling libFuzzer.
  const env = { CUSTOM_LIBFUZZER_PATH: join(FUZZ, "libunused.a") };
  sh("cargo", ["clippy", "--quiet", ...place, "--", "--cfg", "fuzzing", "-D", "warnings"], { env });
  process.exit();
}

for (const target of positionals.length > 0 ? positionals : readdirSync(join(FUZZ, "seeds"))) {
  const [corpus, seeds] = ["corpus", "seeds"].map((kind) => join(FUZZ, kind, target));
  mkdirSync(corpus, { recursive: true });
  const limits = [`-max_total_time=${values.seconds}`, "-timeout=10", "-max_len=4096"];
  sh("cargo", ["fuzz", "run", ...BUILD, target, corpus, seeds, "--", ...limits, "-print_final_stats=1"]);
}
