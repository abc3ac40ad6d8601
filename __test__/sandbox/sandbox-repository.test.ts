// What a command may read of the repository around its workspace.

import { describe, expect, test } from "vitest";
import { machines, shellHost } from "../support/shell-host";

const TRACKED = {
  "repo/.gitignore": ".env\n*.log\nnode_modules\ndist\n/data\n",
  "repo/tsconfig.json": "{}",
  "repo/scripts/check": "#!/bin/sh\n",
  "repo/packages/app/index.js": 'console.log(require("hoisted"), require("lib"))',
  "repo/packages/lib/package.json": '{ "exports": { ".": { "require": "./dist/index.js" } } }',
  "repo/packages/lib/src/index.ts": "",
  "repo/packages/lib/src/deep/more.ts": "",
};
const INSTALLED = {
  "repo/node_modules/hoisted/index.js": 'module.exports = "hoisted"',
  "repo/packages/lib/node_modules/own/index.js": 'module.exports = "own"',
  "repo/packages/lib/dist/index.js": 'module.exports = require("own")',
};
const CLOSED = {
  "repo/.env": "secret",
  "repo/data/users.db": "secret",
  "repo/uploads/bob/notes": "secret",
  "repo/packages/draft/notes": "secret",
  "repo/packages/lib/.env": "secret",
  "repo/packages/lib/src/deep/debug.log": "secret",
};
const cat = (files: object) => Object.keys(files).map((path) => `cat ../../../${path}`);

/** A monorepo in `repo`, with a session in one of its packages. */
async function monorepo(machine, { init = "", after = "", preset = "workspace-write", options = {} } = {}) {
  const host = shellHost(machine, { ...TRACKED, ...INSTALLED, ...CLOSED });
  const tracked = Object.keys(TRACKED).map((path) => path.slice("repo/".length));
  host.setUp(`cd repo; git init -q ${init}; chmod +x scripts/check; ln -s ../packages/lib node_modules/lib
    git add ${tracked.join(" ")}; git commit -qm first; ${after}`);
  await host.open(preset, { cwd: host.at("repo/packages/app"), ...options });
  return host;
}

describe.each(machines)("$name", (machine) => {
  test.each(["read-only", "workspace-write"])("%s reads what is tracked or installed, and no more", async (preset) => {
    const host = await monorepo(machine, { preset, after: "echo new > packages/lib/src/new.ts" });
    const open = [
      ...cat({ ...TRACKED, ...INSTALLED }),
      "cat ../lib/src/new.ts",
      "../../scripts/check",
      "ls ../.. .. ../lib ../lib/src/deep",
      // Go, and so esbuild, opens a folder as it does a file.
      `python3 -S -c 'import os; os.listdir(os.open("${host.at("repo/packages")}", os.O_RDONLY))'`,
    ];
    const closed = [...cat(CLOSED), "ls ../../uploads", "ls ../../uploads/bob", "ls ../../data", "touch ../../new"];
    expect(await host.succeeding([...closed, "cat ../../node_modules/lib/.env", ...open])).toEqual(open);
    expect((await host.bash("node index.js")).text).toBe("hoisted own\n");
  });

  test.each([
    ["the repository's config", "git config core.excludesFile ~/ignore"],
    ["an included config", "git config -f ~/more core.excludesFile '~/ignore'; git config --global include.path more"],
  ])("what is ignored by way of %s stays closed", async (_, naming) => {
    const host = await monorepo(machine, { after: `echo '*.key' > ~/ignore; touch a.key a.txt; ${naming}` });
    expect(await host.succeeding(["cat ../../a.key", "cat ../../a.txt"])).toEqual(["cat ../../a.txt"]);
  });

  test("git status, log and diff see the whole repository", async () => {
    const host = await monorepo(machine, { after: "echo changed | tee tsconfig.json packages/lib/src/index.ts" });
    const { text, denied } = await host.bash("git status --short 2>&-; git log --format=%s; git diff | grep -c ^+ch");
    expect([text, denied]).toEqual([" M ../lib/src/index.ts\n M ../../tsconfig.json\nfirst\n2\n", []]);
  });

  // The kernel watches the larger number of folders.
  test.each([1, 300])("with %i more folders, what changes between two commands is judged anew", async (count) => {
    const host = await monorepo(machine, {
      after: `mkdir many; cd many; mkdir $(seq ${count}); touch $(seq -f %g/a ${count}); git add .; echo > ../scripts/local`,
    });
    const reads = ["tsconfig.json", "scripts/local", "scripts/.env", "scripts/new/a", "uploads/bob/notes"];
    const readable = async () =>
      (await host.succeeding(reads.map((path) => `cat ../../${path}`))).map((command) => command.slice(10));
    expect(await readable()).toEqual(["tsconfig.json", "scripts/local"]);
    host.setUp("cd repo; mkdir scripts/new; touch scripts/.env scripts/new/a");
    expect(await readable()).toEqual(["tsconfig.json", "scripts/local"]);
    host.setUp("cd repo; touch saved; mv saved tsconfig.json");
    expect(await readable()).toEqual(["tsconfig.json", "scripts/local"]);
    host.setUp("echo local >> repo/.gitignore");
    expect(await readable()).toEqual(["tsconfig.json"]);
    host.setUp("git -C repo add uploads");
    expect(await readable()).toEqual(["tsconfig.json", "uploads/bob/notes"]);
    host.setUp("git -C repo rm -rq --cached packages/app");
    expect(await readable()).toEqual([]);
  });

  test("a repository that tracks nothing in the workspace stays closed, with its .git", async () => {
    const host = await monorepo(machine, { after: "mkdir packages/ap" });
    const commands = ["ls", ...cat(TRACKED), "cat ../../.git/HEAD", "ls ../../.git", "git log", "ls .."];
    for (const workspace of ["repo/uploads/bob", "repo/packages/ap"]) {
      await host.open("workspace-write", { cwd: host.at(workspace) });
      expect(await host.succeeding(commands)).toEqual(["ls"]);
    }
  });

  test("a dotfiles repository never opens the home folder", async () => {
    const host = shellHost(machine, { "home/.bashrc": "", "home/notes": "", "home/.config/nvim/init.lua": "" });
    host.setUp("cd home; git init -q; git add .bashrc .config; git commit -qm first");
    await host.open("workspace-write", { cwd: host.at("home/.config/nvim") });
    const commands = ["cat init.lua", "cat ~/.bashrc", "cat ~/notes", "ls ~", "cat ~/.git/index", "git log"];
    expect(await host.succeeding(commands)).toEqual(["cat init.lua"]);
  });

  test("denyRead still hides what is tracked", async () => {
    const host = await monorepo(machine, { options: { sandbox: { denyRead: ["../lib", "../../tsconfig.json"] } } });
    const hidden = ["cat ../lib/src/index.ts", "ls ../lib/src/deep", "ls ../lib", "cat ../../tsconfig.json"];
    expect(await host.succeeding([...hidden, "cat ../../scripts/check"])).toEqual(["cat ../../scripts/check"]);
  });

  test("a package of a linked worktree reads that worktree, and not the main one", async () => {
    const host = await monorepo(machine, { after: "git worktree add -q ../linked; touch ../linked/.env" });
    await host.open("read-only", { cwd: host.at("linked/packages/app") });
    const open = ["cat ../../tsconfig.json", "git status", "git log"];
    expect(await host.succeeding([...open, "cat ../../.env", ...cat(TRACKED)])).toEqual(open);
  });

  test("a submodule is judged by its own index, from beside it and from inside", async () => {
    const after = `git clone -q . ../origin; git -c protocol.file.allow=always submodule -q add $PWD/../origin sub
      mkdir sub/private; touch sub/.env sub/private/a`;
    const host = await monorepo(machine, { after });
    const closed = ["sub/.env", "sub/private/a", ".env"].map((path) => `cat ${host.at(`repo/${path}`)}`);
    const open = [`cat ${host.at("repo/sub/tsconfig.json")}`, "git status", "git diff"];
    expect(await host.succeeding([...open, ...closed])).toEqual(open);
    await host.open("read-only", { cwd: host.at("repo/sub/packages/app") });
    expect(await host.succeeding([...open, ...closed, `cat ${host.at("repo/tsconfig.json")}`])).toEqual(open);
  });
});

describe.each(machines.slice(0, 1))("the index", (machine) => {
  const commands = ["cat ../../tsconfig.json", "cat ../lib/src/index.ts", ...cat(CLOSED)];

  test.each([
    ["version 3", { after: "touch later; git add -N later" }],
    ["version 4", { after: "git update-index --index-version 4" }],
    ["a split one", { after: "git update-index --split-index; touch a; git add a; echo >> tsconfig.json; git add -u" }],
    ["a sparse one", { after: "git sparse-checkout set --sparse-index packages" }],
    ["one with SHA-256", { init: "--object-format=sha256" }],
    ["one for many files", { after: "git config feature.manyFiles true; rm .git/index; git reset -q; git status" }],
  ])("is read if it is %s", async (_, layout) => {
    expect(await (await monorepo(machine, layout)).succeeding(commands)).toEqual(commands.slice(0, 2));
  });

  test("opens nothing while it is damaged", async () => {
    const host = await monorepo(machine, { after: "cp .git/index ../index; truncate -s 100 .git/index" });
    expect(await host.succeeding(commands)).toEqual([]);
    host.setUp("cp index repo/.git/index");
    expect(await host.succeeding(commands)).toEqual(commands.slice(0, 2));
  });
});
