// What toolchains need of the sandbox: a temp folder, caches, settings files, their programs and their variables.

import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { machines, shellHost } from "../support/shell-host";

const survey = "find home -printf '%p %s %T@\\n' | sort";

describe.each(machines)("$name", (machine) => {
  const namespaces = machine.level === "namespaces";

  test.runIf(namespaces).each(["read-only", "workspace-write"])("%s has a /tmp of its own", async (preset) => {
    const host = shellHost(machine, { "ws/file": "mine", "beside/file": "theirs" });
    const path = `/tmp/${randomUUID()}`;
    await host.open(preset);
    expect((await host.bash(`echo one > ${path}; chmod +x ${path}`)).isError).toBe(false);
    expect((await host.bash(`cat ${path} file`)).text).toBe("one\nmine");
    expect((await host.bash("cat ../beside/file")).text).toContain("Permission denied");
    expect(existsSync(path)).toBe(false);
    await host.open(preset);
    expect(await host.succeeding([`test -e ${path}`])).toEqual([]);
  });

  test("Java is told of the temp folder where /tmp is closed", async () => {
    const host = shellHost(machine);
    await host.open("read-only");
    const told = 'echo "$JAVA_TOOL_OPTIONS" | grep -F "java.io.tmpdir=\\"$TMPDIR\\""';
    expect(await host.succeeding([told])).toEqual(namespaces ? [] : [told]);
  });

  test.each([false, true])("with network: %s, caches can be written and yours stay as they are", async (network) => {
    const files = { "home/.cache/uv/old": "a", "home/.npm/_cacache/old": "a", "home/.m2/repository/old": "a" };
    const host = shellHost(machine, { ...files, "home/.cache/other/notes": "private", "home/go/pkg/mod/old": "a" });
    const before = host.setUp(survey);
    await host.open("workspace-write", { sandbox: { network } });
    const maven = "$(echo $MAVEN_OPTS | grep -o 'repo.local=[^ ]*' | cut -d= -f2)";
    const downloads = ["$npm_config_cache/_cacache", "$GOMODCACHE", maven];
    const always = ["$XDG_CACHE_HOME/uv", "$XDG_CACHE_HOME/new", "$CCACHE_DIR", "$GOCACHE", "$PNPM_HOME", "$GOPATH"];
    const reads = ["$XDG_CACHE_HOME/uv", ...downloads].map((folder) => `cat ${folder}/old`);
    const kept = namespaces ? reads : network ? [] : reads.slice(1);
    expect(await host.succeeding([...reads, "cat ~/.cache/other/notes"])).toEqual(kept);
    const writes = [...always, ...(network ? downloads : [])].map((it) => `mkdir -p ${it} && echo b > ${it}/old`);
    expect(await host.succeeding(writes)).toEqual(writes);
    // A new repository makes the next command set its sandbox up again.
    host.setUp("git init -q ws");
    expect((await host.bash("cat $XDG_CACHE_HOME/uv/old")).text).toBe("b\n");
    expect(host.setUp(survey)).toBe(before);
  });

  test("a sandbox that has ended leaves no folder of its overlays", async () => {
    const host = shellHost(machine, { "home/.cache/uv/old": "a" });
    await host.open("workspace-write");
    for (const _ of [1, 2, 3]) {
      host.setUp("rm -rf ws/.git; git init -q ws");
      await host.bash("true");
    }
    const folders = () => host.setUp("ls tmp/*/*").match(/^work/gm);
    await expect.poll(() => folders()?.length ?? 0, { timeout: 3000 }).toBeLessThan(2);
  });

  test("a cache among the writable roots is yours", async () => {
    const host = shellHost(machine, { "home/.cache/keep": "" });
    await host.open("workspace-write", { sandbox: { writableRoots: ["~/.cache"] } });
    await host.bash("echo a > $XDG_CACHE_HOME/keep");
    expect(host.read("home/.cache/keep")).toBe("a\n");
  });

  test("closed settings files read as empty, also through a link", async () => {
    const secrets = ["home/dot/npmrc", "home/.yarnrc", "home/.m2/settings.xml", ".npmrc"];
    const host = shellHost(machine, Object.fromEntries(secrets.map((path) => [path, "secret"])));
    host.setUp("ln -s dot/npmrc home/.npmrc");
    await host.open("workspace-write");
    const { text } = await host.bash("cat ~/.npmrc ~/.yarnrc ../.npmrc ~/.m2/settings.xml");
    expect(text).toBe("<settings/>\n");
    expect(await host.succeeding(["echo x >> ~/.npmrc", "rm ~/.yarnrc"])).toEqual([]);
  });

  test("a link on PATH opens its program and that program's environment, and no more", async () => {
    const host = shellHost(machine, {
      "home/apps/tool/bin/tool": '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../lib/data"',
      "home/apps/tool/lib/data": "",
      "home/apps/tool/pyvenv.cfg": "",
      "home/apps/tool/notes": "",
      "home/python/lib/python3.12/os.py": "",
      "home/python/bin/python3": "",
      "home/project/bin/run": "#!/bin/sh\n",
      "home/project/lib/notes": "",
      "home/.local/bin/keep": "",
    });
    host.setUp(`cd home; chmod +x apps/tool/bin/tool project/bin/run; echo home = $PWD/python/bin > apps/tool/pyvenv.cfg
      ln -s $PWD/apps/tool/bin/tool ../../project/bin/run .local/bin; mkdir ../ws/.venv
      echo home = $PWD/project/bin > ../ws/.venv/pyvenv.cfg`);
    await host.open("workspace-write", { sandbox: { env: { PATH: `${host.at("home/.local/bin")}:/usr/bin:/bin` } } });
    const open = ["tool", "run", "cat ~/python/lib/python3.12/os.py"];
    expect(await host.succeeding([...open, "cat ~/apps/tool/notes", "cat ~/project/lib/notes"])).toEqual(open);
  });
});

test.each(machines.slice(0, 1))("build settings pass, and what may hold a secret doesn't", async (machine) => {
  const host = shellHost(machine);
  const passed = { NODE_ENV: "test", RUSTFLAGS: "-Dwarnings", CGO_ENABLED: "0", GOPROXY: "http://127.0.0.1:1" };
  const held = { PIP_INDEX_URL: "http://a:secret@127.0.0.1:1", NPM_TOKEN: "secret", NODE_OPTIONS: "-r ./secret" };
  await host.open("read-only", { env: { ...passed, ...held } });
  const { text } = await host.bash("env");
  for (const [name, value] of Object.entries(passed)) expect(text).toContain(`${name}=${value}\n`);
  for (const name of Object.keys(held)) expect(text).not.toContain(name);
});

describe.each(machines)("the file tools with $name", (machine) => {
  const namespaces = machine.level === "namespaces";

  test("see the shell's /tmp, or ask", async () => {
    const host = shellHost(machine);
    const folder = `/tmp/${randomUUID()}`;
    await host.open("workspace-write");
    expect((await host.call("write", { path: `${folder}/a`, content: "one" })).isError).toBe(!namespaces);
    expect((await host.bash(`cp ${folder}/a ${folder}/b`)).isError).toBe(!namespaces);
    expect((await host.call("read", { path: `${folder}/b` })).text).toContain(namespaces ? "one" : "outside");
    expect(existsSync(folder)).toBe(false);
  });

  test("read what a command has downloaded into a cache", async () => {
    const host = shellHost(machine, { "home/go/pkg/mod/old": "" });
    await host.open("workspace-write", { sandbox: { network: true } });
    const { text: path } = await host.bash("mkdir -p $GOMODCACHE; cd $GOMODCACHE; echo fetched > new; printf $PWD/new");
    expect((await host.call("read", { path })).text).toContain("fetched");
  });
});

test.each(machines.slice(0, 1))("the file tools read what the shell may, if there is one", async (machine) => {
  const open = ["repo/lib/file", "home/.m2/repository/file"];
  const closed = ["repo/.env", "repo/uploads/file", "home/notes"];
  const files = [...open, ...closed, "repo/app/file"].map((path) => [path, "words"]);
  const host = shellHost(machine, { ...Object.fromEntries(files), "repo/.gitignore": ".env" });
  host.setUp("cd repo; git init -q; git add app lib");
  async function readable(options) {
    await host.open("read-only", { cwd: host.at("repo/app"), ...options });
    const found = [];
    for (const path of [...open, ...closed])
      if (!(await host.call("read", { path: host.at(path) })).isError) found.push(path);
    return found;
  }
  expect(await readable({ tools: ["read"] })).toEqual([]);
  expect(await readable({})).toEqual(open);
  const { text } = await host.call("grep", { path: "..", pattern: "words", includeIgnored: true });
  expect(text.split("\n").filter((line) => line.includes("words"))).toHaveLength(2);
  expect(text).toContain("lib/file");
});
