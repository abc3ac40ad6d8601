import {
  cpSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { conda } from "../../scripts/conda.mjs";
import { failureOf, ROOT, scratch } from "../support/scratch";
import { APP, doesTheJob, exec, tool, worksEveryWay } from "./app";

const folder = mkdtempSync(join(tmpdir(), "loop-pack-"));
let tarball;

beforeAll(async () => {
  await exec("npm", ["pack", "--ignore-scripts", "--pack-destination", folder], { cwd: ROOT });
  tarball = join(folder, readdirSync(folder)[0]);
}, 600_000);
afterAll(() => rmSync(folder, { recursive: true }));

async function installed(manager = "npm") {
  const app = scratch(APP);
  await exec(manager, ["install", "--offline", "--ignore-scripts", tarball], { cwd: app });
  return app;
}

test.each(["npm", tool("pnpm")])("installs with %s, and does the main job every way", async (manager) => {
  await worksEveryWay(await installed(manager));
});

test("needs no install script and no other package, and takes at most 25 MiB", async () => {
  const modules = join(await installed(), "node_modules");
  const { scripts } = JSON.parse(readFileSync(join(modules, "loop-sdk/package.json"), "utf8"));
  expect(Object.keys(scripts).filter((name) => /^(pre|post)?install$/.test(name))).toEqual([]);
  expect(readdirSync(modules).filter((name) => !name.startsWith("."))).toEqual(["loop-sdk"]);
  const bytes = readdirSync(modules, { recursive: true }).reduce(
    (sum, name) => sum + statSync(join(modules, name)).size,
    0,
  );
  expect(bytes / 2 ** 20).toBeLessThanOrEqual(25);
});

test("passes publint and attw", async () => {
  expect(await exec(tool("publint"), ["run", "--strict", tarball])).not.toMatch(/Errors|Warnings/);
  expect(await exec(tool("attw"), [tarball, "--profile", "node16"])).toContain("🟢");
});

test("a strict TypeScript app compiles, runs, and goes on with its saved model", async () => {
  const app = await installed();
  mkdirSync(join(app, "node_modules/@types"));
  symlinkSync(join(ROOT, "node_modules/@types/node"), join(app, "node_modules/@types/node"));
  await exec(tool("tsc"), ["--strict", "--module", "nodenext", "typed-esm.mts", "typed-cjs.cts"], { cwd: app });
  await doesTheJob(app, process.execPath, ["typed-cjs.cjs"]);
  const { run, server } = await doesTheJob(app, process.execPath, ["typed-esm.mjs"]);
  expect(await run({ LOOP_MODEL: "another" })).toBe("Again.\n");
  expect(server.requests.at(-1).body.model).toBe("mock-model");
});

test.each([
  ["nodejs=20.17", "node", []],
  ["nodejs=22", "node", []],
  ["nodejs=24", "node", []],
  ["bun", "bun", []],
  ["deno", "deno", ["run", "--allow-all"]],
])("runs on %s", async (spec, name, flags) => {
  const [app, program] = [await installed(), join(conda(spec), name)];
  for (const file of ["esm.mjs", "cjs.cjs"]) await doesTheJob(app, program, [...flags, file]);
  const command = [join(app, "node_modules/loop-sdk/dist/cli.js"), "--permission-preset", "workspace-write", "Fix it"];
  await doesTheJob(app, program, [...flags, ...command], { inWorkspace: true });
});

test.each(["threads", "forks"])("runs under vitest's %s", async (pool) => {
  await doesTheJob(await installed(), tool("vitest"), [
    "run",
    "--globals",
    "--pool",
    pool,
    "--disable-console-intercept",
  ]);
});

test.each(["esm", "cjs"])("runs from an esbuild bundle in %s, as an external package", async (format) => {
  const [app, out] = [await installed(), `bundle.${format === "esm" ? "mjs" : "cjs"}`];
  const flags = ["--bundle", "--platform=node", "--external:loop-sdk", `--format=${format}`, `--outfile=${out}`];
  await exec(tool("esbuild"), ["esm.mjs", ...flags], { cwd: app });
  await doesTheJob(app, process.execPath, [out]);
});

test("without its binary it names the platform and the remedy, and a platform package supplies one", async () => {
  const app = await installed();
  const main = join(app, "node_modules/loop-sdk");
  const binary = readdirSync(main).find((name) => name.endsWith(".node"));
  renameSync(join(main, binary), join(app, binary));
  const { message } = await failureOf(exec(process.execPath, ["cjs.cjs"], { cwd: app }));
  expect(message).toMatch(new RegExp(`no addon that loads on ${process.platform}-${process.arch}.*npm run build`));

  const platform = binary.split(".")[1];
  cpSync(join(ROOT, "npm", platform), `${main}-${platform}`, { recursive: true });
  renameSync(join(app, binary), join(`${main}-${platform}`, binary));
  await doesTheJob(app, process.execPath, ["cjs.cjs"]);
});
