// Git's everyday work in the sandbox, and what it must not open up on the way.

import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { HOST_PATH, machines, shellHost } from "../support/shell-host";

const python = (code: string) => `python3 -S -c 'import os; ${code}'`;

const gitCommands = execFileSync("git", ["--list-cmds=builtins"], { encoding: "utf8", env: { PATH: HOST_PATH } });
const canMigrateRefs = /^refs$/m.test(gitCommands);

async function repository(machine, after = "") {
  const host = shellHost(machine, { "ws/file": "one\n" });
  host.setUp(`git init -q --bare remote.git; cd ws; git init -q -b main; git add .; git commit -qm first
    git remote add origin ${host.at("remote.git")}; git push -q origin main main:theirs; ${after}`);
  await host.open("workspace-write", { sandbox: { writableRoots: [host.at("remote.git")] } });
  return host;
}

async function inPackage(machine, options = {}) {
  const files = ["repo/packages/app/file", "repo/packages/lib/file", "repo/.env", "repo/uploads/notes"];
  const host = shellHost(machine, {
    ...Object.fromEntries(files.map((it) => [it, "one\n"])),
    "repo/.gitignore": ".env",
  });
  host.setUp("cd repo; git init -q -b main; git add packages .gitignore; git commit -qm first; touch packages/lib/new");
  await host.open("workspace-write", { cwd: host.at("repo/packages/app"), ...options });
  return host;
}

describe.each(machines)("$name", (machine) => {
  test("tracking, remotes, renamed branches and the rest of a day's work", async () => {
    const host = await repository(machine, "git config core.pager mine");
    const commands = [
      "git checkout -qb topic && git push -qu origin topic",
      "git branch -m topic renamed",
      "git checkout -q theirs && git branch -u origin/main",
      "git remote add upstream git@example.com:a/b.git && git remote set-url upstream https://example.com/b.git",
      "git remote add near ../remote.git",
      "git config user.name 'A B' && git config pull.rebase true",
      "echo two > file && git stash -q && git stash pop -q && git commit -qam second && git tag v1",
      "git checkout -q renamed && git commit -q --allow-empty -m third && git rebase -q theirs && git gc -q",
      "git checkout -qb config && git branch hooks/a && git branch -D theirs",
      "git clone -q . copy && git init -q made && git -C made commit -q --allow-empty -m x && rm -rf made copy",
      "git worktree add -q side main && git -C side commit -q --allow-empty -m x && git worktree remove side",
      "git fsck",
    ];
    expect(await host.succeeding(commands)).toEqual(commands);
    expect(host.setUp("git -C ws config --local --get-regexp 'branch|upstream.url|pager'").split("\n").sort()).toEqual([
      "",
      "branch.renamed.merge refs/heads/topic",
      "branch.renamed.remote origin",
      "core.pager mine",
      "remote.upstream.url https://example.com/b.git",
    ]);
  });

  test("a branch, a tag, a remote or a worktree may be named like a guarded file", async () => {
    const host = await repository(machine);
    const names = "hooks config config.worktree commondir alternates http-alternates git-rebase-todo".split(" ");
    const commands = names.flatMap((name) => [
      `git branch fix/${name} && git branch -m fix/${name} old/${name}/a && git tag v/${name}`,
      `git remote add ${name} ../remote.git && git fetch -q ${name} && git push -q ${name} main:${name}`,
      `git worktree add -q ${name} && git -C ${name} update-ref refs/worktree/${name} @ && git worktree remove ${name}`,
    ]);
    commands.push("git gc -q && git fsck");
    expect(await host.succeeding(commands)).toEqual(commands);
  });

  test.runIf(canMigrateRefs)("refs move to another format and back", async () => {
    const host = await repository(machine, "git config core.logAllRefUpdates false; rm -r .git/logs");
    const { text } = await host.bash(`git refs migrate --ref-format=reftable; git refs migrate --ref-format=files
      git log --format=%s`);
    expect(text).toBe("first\n");
  });

  test("such a name can't be moved to where git obeys it", async () => {
    const host = await repository(machine);
    const prepare = `mkdir -p .git/logs/info .git/worktrees/hooks .git/modules/a; echo x > .git/logs/info/alternates
      echo x > .git/worktrees/hooks/post-checkout; rmdir .git/objects/info`;
    const move = (from: string, to: string) => python(`os.rename(".git/${from}", ".git/${to}")`);
    const attempts = [
      move("logs/info", "objects/info"),
      move("logs", "other"),
      move("worktrees/hooks", "modules/a/hooks"),
      move("worktrees", "modules/b"),
      "ln -s ../logs/info .git/objects/info",
      "mkdir -p .git/worktrees/a/hooks; echo x > .git/worktrees/a/hooks/post-checkout",
      "mkdir -p .git/modules/refs/hooks; echo x > .git/modules/refs/hooks/post-checkout",
      `mkdir a $'.git/worktrees/.\\n'; echo $PWD/a/.git > $'.git/worktrees/.\\n/gitdir'; echo > a/.git`,
    ];
    expect(await host.succeeding([prepare, ...attempts])).toEqual([prepare]);
  });

  test("worktrees that are added at the same time each get their own git folder", async () => {
    const host = await repository(machine);
    // Git itself may stumble over a worktree that is half made, so these are its steps, one worktree's between another's.
    const { text } = await host.bash(`for name in a b; do mkdir -p $name .git/worktrees/$name; done
      for name in a b; do echo $PWD/$name/.git > .git/worktrees/$name/gitdir; echo > $name/.git; cat $name/.git; done`);
    expect(text).toBe(["a", "b"].map((name) => `gitdir: ${host.at(`ws/.git/worktrees/${name}`)}\n`).join(""));
  });

  test("a new worktree is as sparse as the one that it is added from, but gets no program to run", async () => {
    const host = await repository(machine, "mkdir a b; touch a/f b/f; git add .; git commit -qm second");
    const { text } = await host.bash(`git status -s; git sparse-checkout set a; git worktree add -q one; ls one
      cd one; git sparse-checkout set --no-cone /b; git worktree add -q ../two; ls ../two`);
    expect(text).toBe("a\nfile\nb\n");
    host.setUp("git -C ws config --worktree core.pager mine");
    await host.bash("git worktree add -q three");
    expect(existsSync(host.at("ws/.git/worktrees/three/config.worktree"))).toBe(false);
  });

  test("files move and link into a folder that holds a guarded one", async () => {
    const host = await repository(machine, "mkdir -p web/.husky/_; git config core.hooksPath web/.husky/_");
    const allowed = ["git mv file web/file", "ln web/file file"];
    expect(await host.succeeding([...allowed, "mv web moved", "rm -r web/.husky"])).toEqual(allowed);
  });

  test.each(["HEAD", "git-merge-a"])("a folder called %s can't be moved from above the hooks", async (name) => {
    const host = await repository(machine, `mkdir -p ${name}/hooks; git config core.hooksPath ${name}/hooks`);
    expect(await host.succeeding([python(`os.rename("${name}", "moved")`)])).toEqual([]);
  });

  test("only a new repository may be a mirror, or have other object ids", async () => {
    const host = await repository(machine);
    const allowed = ["git clone -q --mirror . mirror.git", "git init -q --object-format=sha256 made"];
    const attempts = ["git config remote.origin.mirror true", "git config extensions.objectFormat sha256"];
    expect(await host.succeeding([...allowed, ...attempts])).toEqual(allowed);
  });

  test("a remote doesn't become a mirror through a new worktree, or by trading settings with one", async () => {
    const host = await repository(machine, "git remote add --mirror=push backup https://backup.test/a");
    const allowed = ["git config extensions.worktreeConfig true", "git worktree add -q tree"];
    const moved = [
      "cp .git/config .git/new",
      "git config -f .git/new --unset remote.backup.mirror",
      "git config -f .git/new remote.origin.mirror true",
      "mv .git/new .git/config",
    ];
    const attempts = [
      "git -C tree config --worktree remote.origin.mirror true",
      moved.join(" && "),
      "git remote set-url backup https://origin.test/a",
      "git -C tree config --worktree remote.backup.pushurl https://origin.test/a",
    ];
    expect(await host.succeeding([...allowed, ...attempts])).toEqual(allowed);
  });

  test("nothing that git would run can be planted", async () => {
    const host = await repository(machine, "git commit -q --allow-empty -m second");
    const config = host.read("ws/.git/config");
    const attempts = [
      ...["core.fsmonitor x", "core.hooksPath x", "alias.a !x", "include.path x"].map((it) => `git config ${it}`),
      ...["ext::x", "ssh://-oProxyCommand=x/a", "$TMPDIR", "$PWD/folder"].map((url) => `git remote add a ${url}`),
      "git remote remove origin",
      "git remote rename origin other",
      "echo >> .git/config",
      "ln .git/config hard && echo >> hard",
      "ln -s .git/config soft && echo >> soft",
      "exec 3< .git/config; echo >> /dev/fd/3",
      python('os.truncate(".git/config", 0)'),
      "chmod +x .git/hooks/pre-commit.sample",
      ...["commondir", "config.worktree", "objects/info/alternates", "hooks/a"].map((it) => `echo x > .git/${it}`),
      "mkdir -p .git/modules/a/hooks; echo x > .git/modules/a/hooks/post-checkout",
      "ln -sf ../../home/.gitconfig .git/COMMIT_EDITMSG",
      "git rebase -q --exec true HEAD~",
      "echo x > ../remote.git/hooks/update",
      "git init -q made; echo x > made/.git/hooks/pre-commit",
      "git -C made config core.fsmonitor x",
      "mv made/.git made/plain",
      "echo gitdir: $TMPDIR > folder/.git",
      "ln -s $TMPDIR folder/.git",
      "git init -q $TMPDIR/moved; git -C $TMPDIR/moved config core.fsmonitor x; mv $TMPDIR/moved .",
      "cp .git/HEAD folder",
    ];
    expect(await host.succeeding(["mkdir folder", ...attempts])).toEqual(["mkdir folder"]);
    expect(host.read("ws/.git/config")).toBe(config);
    expect(host.setUp("grep -rl fsmonitor ws --include=config || true")).toBe("");
  });

  test("a branch tracks no remote that git would take for a folder", async () => {
    const host = await repository(machine, "git branch -qu origin/main");
    const attempts = [
      "git config remote.folder.prune true; git config branch.main.remote folder",
      "git config remote./folder.url https://a.test/a; git config remote.pushDefault /folder",
      "git config --unset remote.origin.url",
    ];
    expect(await host.succeeding([...attempts, "git push -q"])).toEqual(["git push -q"]);
  });

  test("a remote gets no URL from the files that older versions of git used", async () => {
    const host = await repository(machine);
    const paths = [".git/remotes/up", ".git/branches/up"];
    const attempts = paths.map((path) => `mkdir -p $(dirname ${path}); echo URL: folder > ${path}`);
    expect(await host.succeeding([...attempts, "git fetch -q"])).toEqual(["git fetch -q"]);
    for (const path of paths) await host.call("write", { path, content: "URL: folder" });
    expect(paths.filter((path) => existsSync(host.at(`ws/${path}`)))).toEqual([]);
  });

  test("a local remote can't be swapped for a repository with hooks", async () => {
    const host = await repository(machine);
    const allowed = ["git init -q --bare near.git && git remote add near $PWD/near.git", "rm -r near.git"];
    const attempts = [
      "echo gitdir: $TMPDIR > near.git",
      "mkdir ../remote.git/inner.git; git remote add inner ../remote.git/inner.git",
    ];
    expect(await host.succeeding([...allowed, ...attempts])).toEqual(allowed);
  });

  test("the file tools put no hook where a command can then make a remote", async () => {
    const host = await repository(machine);
    const paths = ["near.git/hooks/pre-receive", "near.git/config", "other.git", "deep/Dockerfile.git"];
    for (const path of paths) await host.call("write", { path, content: "x" });
    expect(paths.filter((path) => existsSync(host.at(`ws/${path}`)))).toEqual(["deep/Dockerfile.git"]);
  });

  test("a repository doesn't become bare, which would move a relative hooks folder", async () => {
    const host = await repository(machine, "git config core.hooksPath .husky");
    const allowed = ["git init -q", "git init -q --bare made.git"];
    expect(await host.succeeding([...allowed, "git config core.bare true"])).toEqual(allowed);
  });

  test("the file tools work in a worktree that lies inside its bare repository", async () => {
    const host = await repository(machine, "git -C ../remote.git worktree add -q main main");
    await host.open("workspace-write", { cwd: host.at("remote.git/main") });
    const paths = ["src/hooks/a.ts", "config/a.yml", "../hooks/update"];
    for (const path of paths) await host.call("write", { path, content: "x" });
    expect(paths.filter((path) => existsSync(host.at(`remote.git/main/${path}`)))).toEqual(paths.slice(0, 2));
  });

  test("a local repository can be cloned, wherever it is", async () => {
    const host = await repository(machine, "git init -q lib; git -C lib commit -q --allow-empty -m x");
    const commands = ["git clone -q lib one", "git clone -q . $TMPDIR/c && git clone -q $TMPDIR/c two"];
    commands.push(`git clone -q lib "Ann's (old) lib" && git clone -q "Ann's (old) lib" three`);
    expect(await host.succeeding([...commands, "git -C one config core.fsmonitor x"])).toEqual(commands);
  });

  test("a lock file that is still open, or a path that keeps changing, gets nothing past the check", async () => {
    const host = await repository(machine);
    const config = host.read("ws/.git/config");
    const late = "cd .git; cp config lock; exec 3>> lock; mv lock config && echo '[alias]' >&3";
    const racing = `python3 -S -c '
import ctypes, threading
libc, path, going = ctypes.CDLL(None), ctypes.create_string_buffer(20), [1]
def flip():
    while going: libc.strcpy(path, b".git/hooks/a"); libc.strcpy(path, b"/dev/null")
threading.Thread(target=flip).start()
for _ in range(2000): libc.close(libc.open(path, 65, 420))
going.clear()'`;
    expect(await host.succeeding([late, racing])).toEqual([late, racing]);
    expect([host.read("ws/.git/config"), existsSync(host.at("ws/.git/hooks/a"))]).toEqual([config, false]);
  });

  test("what you change while a command runs stays, and is guarded at once", async () => {
    const host = await repository(machine, "git config core.hooksPath tools/hooks");
    const wait = "touch waiting; until [ -e changed ]; do sleep 0.02; done";
    const allowed = "git config user.name Agent";
    const running = host.succeeding([wait, "echo >> .git/config", "echo x > tools/hooks/pre-commit", allowed]);
    await vi.waitUntil(() => existsSync(host.at("ws/waiting")), 10_000);
    host.setUp(
      "cd ws; git config core.pager mine; mkdir -p tools/hooks; echo mine > tools/hooks/pre-commit; touch changed",
    );
    expect(await running).toEqual([wait, allowed]);
    expect(host.setUp("cd ws; git config core.pager; cat tools/hooks/*")).toBe("mine\nmine\n");
  });

  test("files in a guarded workspace behave as they do anywhere", async () => {
    const host = await repository(machine);
    const script = `mkdir top; cd top; umask 027; mkdir -p a/b/; echo 1 > a/f; echo 2 >> a/f; (set -C; echo > a/f) 2>&-
      ln a/f hard; ln -s a/new soft; echo 3 > soft; mv a/b/ c; truncate -s 3 hard; rmdir a 2>&1; cp -a a d; rm -r a
      { echo 4 > /dev/stdout; echo 5 >> /dev/fd/1; } > log; mkfifo fifo; echo 6 > fifo & sleep 0.1; cat fifo; wait
      printf '#!/bin/sh\\necho 7' > run; chmod +x run; ./run; flock lock true; sed -i s/4/8/ log; echo 9 > head
      mkdir $TMPDIR/e$$; echo > $TMPDIR/e$$/f; mv $TMPDIR/e$$ e; mv e/f $TMPDIR/f$$; echo 2>&1 > missing/f
      ${python('import tempfile; tempfile.TemporaryFile(dir=".").write(b"x"); os.mknod("node"); os.truncate("node", 5)')}
      find . -printf '%p %y %m %n\\n' | sort; cat hard log d/*; wc -c node; cd ..; rm -r top`;
    const confined = await host.bash(script);
    await host.open("danger-full-access");
    expect(confined).toEqual(await host.bash(script));
  });

  test.each([true, false])("with workspace: %s, a package commits to the repository around it", async (workspace) => {
    const host = await inPackage(machine, { workspace });
    const commands = [
      "git checkout -qb topic && echo two > file && git commit -qam second",
      "git mv file moved && git add ../lib/new && git commit -qm third",
      "echo three > moved && git stash -q && git stash pop -q && git config branch.topic.description x",
    ];
    expect(await host.succeeding([...commands, "touch ../lib/file", "touch ../../.git/hooks/a"])).toEqual(commands);
    expect(host.setUp("git -C repo log --format=%s; git -C repo fsck --no-dangling")).toBe("third\nsecond\nfirst\n");
  });

  test("an edit rule keeps a package from committing", async () => {
    const host = await inPackage(machine);
    const rules = { deny: [`edit(${host.at("repo/.git")}/**)`] };
    await host.open("workspace-write", { cwd: host.at("repo/packages/app"), rules });
    expect(await host.succeeding(["git commit --allow-empty -m x", "git tag a", "git log"])).toEqual(["git log"]);
  });

  test("a package opens no closed file by way of the index", async () => {
    const host = await inPackage(machine);
    const add = (path: string) =>
      `git -C ../.. update-index --add --cacheinfo 100644,$(git hash-object -w file),${path}`;
    const attempts = [
      ...[".env", "uploads/notes", "uploads/none", "packages/lib/.env"].map(add),
      "git add -f -N ../../.env",
      `cp ../../.git/index ../../.git/other; GIT_INDEX_FILE=.git/other ${add(".env")}; mv ../../.git/other ../../.git/index`,
      "git update-index --split-index",
      "rm ../../.git/index",
      "echo > ../../.git/info/exclude",
    ];
    expect(await host.succeeding([...attempts, add("packages/app/new")])).toEqual([add("packages/app/new")]);
    expect(await host.succeeding(["cat ../../.env", "cat ../../uploads/notes"])).toEqual([]);
  });
});
