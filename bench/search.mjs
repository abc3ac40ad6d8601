// Compares the grep and glob tools with ripgrep on a large tree: that they find the same, and how long each takes.
//
//   npm run build && node bench/search.mjs [folder]
//
// The folder defaults to cargo's registry sources. ripgrep is `rg` on PATH, or what $RG names. Loop's time is that
// of a whole prompt with one call; ripgrep's is from its start to its exit.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { homedir } from "node:os";
import { join } from "node:path";
import { messageText } from "loop-sdk";
import { testSession } from "loop-sdk/testing";
import { median } from "./median.mjs";

const cwd = process.argv[2] ?? join(process.env.CARGO_HOME ?? join(homedir(), ".cargo"), "registry/src");
const ROUNDS = 15;
const LIKE_LOOP = ["--no-config", "--hidden", "--no-require-git", "--no-ignore-global", "--glob=!.git"];

// The timed cases fit on one page, so that neither side can stop early.
const TIMED = [
  ["grep", { pattern: "sched_getaffinity" }, ["-n", "sched_getaffinity"]],
  ["grep", { pattern: "fn \\w+_timeout\\(" }, ["-n", "fn \\w+_timeout\\("]],
  ["grep", { pattern: "thundering|starvation", ignoreCase: true }, ["-ni", "thundering|starvation"]],
  ["grep", { pattern: "^pub struct Mutex", glob: "*.rs", context: 2 }, ["-nC2", "-g*.rs", "^pub struct Mutex"]],
  ["grep", { pattern: "\\b[A-Z]{12}[0-9]{3}\\b", filesOnly: true }, ["-l", "\\b[A-Z]{12}[0-9]{3}\\b"]],
  ["glob", { pattern: "build.rs" }, ["--files", "-gbuild.rs"]],
  ["glob", { pattern: "**/examples/*.{rs,md}" }, ["--files", "-g**/examples/*.{rs,md}"]],
];
const PAGED = [
  ["grep", { pattern: "unsafe impl" }, ["-n", "unsafe impl"]],
  ["glob", { pattern: "*" }, ["--files"]],
];

function ripgrep(args) {
  const start = performance.now();
  const options = { cwd, encoding: "utf8", maxBuffer: 1 << 30, stdio: ["ignore", "pipe", "inherit"] };
  const { stdout, error } = spawnSync(process.env.RG ?? "rg", [...LIKE_LOOP, ...args], options);
  const ms = performance.now() - start;
  if (error) throw new Error("Could not run ripgrep. Put rg on PATH, or set RG.", { cause: error });
  return { ms, lines: stdout.split(/\r?\n/).filter((line) => line && line !== "--") };
}

async function loop(name, args) {
  const [lines, times] = [[], []];
  for (let offset = 1; offset; ) {
    const replies = [{ toolCalls: [{ name, arguments: { ...args, limit: 2000, offset } }] }, "done"];
    const session = await testSession({ cwd, replies });
    const start = performance.now();
    await session.prompt("Search.");
    times.push(performance.now() - start);
    const [page, note] = messageText(session.state.messages.at(-2)).split("\n\n");
    await session.close();
    if (!/^No (matches|files match)\.$/.test(page)) lines.push(...page.split("\n"));
    offset = Number(note?.match(/offset=(\d+)/)?.[1]);
  }
  return { ms: times[0], lines };
}

const timeOf = (runs) => median(runs.map(({ ms }) => ms));

console.log("| Call | Results | Loop, ms | rg, ms | Ratio |\n|---|---|---|---|---|");
for (const one of [...TIMED, ...PAGED]) {
  const [name, args, rgArgs] = one;
  const [ours, theirs] = [[], []];
  for (let round = 0; round < (TIMED.includes(one) ? ROUNDS : 1); round++) {
    theirs.push(ripgrep(rgArgs));
    ours.push(await loop(name, args));
  }
  assert.deepEqual(ours[0].lines.sort(), theirs[0].lines.sort());
  const times = [timeOf(ours), timeOf(theirs), timeOf(ours) / timeOf(theirs)].map((x, n) => x.toFixed(n < 2 ? 0 : 2));
  const cells = [
    `${name} ${JSON.stringify(args)}`,
    ours[0].lines.length,
    ...(TIMED.includes(one) ? times : ["", "", ""]),
  ];
  console.log(`| ${cells.join(" | ")} |`);
}
