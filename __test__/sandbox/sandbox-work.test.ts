import { describe, expect, test } from "vitest";
import { call, eventsOf, scripted } from "../support/scratch";
import { canUnshare, machines, shellHost } from "../support/shell-host";

const multiprocessing = `
import asyncio, multiprocessing
async def main():
    child = await asyncio.create_subprocess_exec("true")
    return await child.wait()
if __name__ == "__main__":
    with multiprocessing.get_context("forkserver").Pool(2) as pool, multiprocessing.Manager() as manager:
        print(asyncio.run(main()), pool.map(abs, [-1, -2]), manager.list([3]))
`;

const echoServer = (where: string) => `node -e '
  const server = net.createServer((socket) => socket.end("served")).listen(${where}, () => {
    const address = server.address();
    net.connect(address.port ?? address).on("data", (data) => server.close(() => console.log(String(data))));
  })'`;

describe.each(machines)("ordinary work with $name", (machine) => {
  const succeeds = (text: string) => ({ text, isError: false, denied: [] });

  test("git commits, in a worktree too", async () => {
    const host = shellHost(machine, { "ws/file": "one" });
    await host.open("workspace-write");
    expect(await host.bash("git init -q -b main && git add . && git commit -qm first")).toEqual(
      succeeds("(no output)"),
    );
    host.setUp("git -C ws worktree add -q ../linked");
    await host.open("workspace-write", { cwd: host.at("linked") });
    const commit = "echo two > file && git commit -qam second && git log --format='%s %an'";
    expect(await host.bash(commit)).toEqual(succeeds("second Test\nfirst Test\n"));
  });

  test("node and npm test", async () => {
    const host = shellHost(machine, {
      "ws/package.json": '{ "scripts": { "test": "node --test --test-reporter=tap" } }',
      "ws/a.test.js": 'require("node:test")("works", () => require("node:assert")(process.memoryUsage().rss))',
    });
    await host.open("read-only");
    expect(await host.bash("npm test | grep '^# pass'")).toEqual(succeeds("# pass 1\n"));
    expect(await host.bash(echoServer('os.tmpdir() + "/socket"'))).toEqual(succeeds("served\n"));
    expect(await host.bash(echoServer('0, "127.0.0.1"'))).toEqual(succeeds("served\n"));
  });

  test("a command reaches the Unix socket of a server in the background, and of no other session", async () => {
    const host = shellHost(machine);
    await host.open("read-only", { workspace: false });
    const command = `node -e 'const path = os.tmpdir() + "/socket"
      net.createServer((socket) => socket.end("served")).listen(path, () => console.log(path))'`;
    await host.call("bash", { command, background: true });
    const { text: path } = await host.bash("until [ -S $TMPDIR/socket ]; do sleep 0.02; done; printf $TMPDIR/socket");
    const connect = `node -e 'net.connect("${path}").pipe(process.stdout)'`;
    expect(await host.bash(connect)).toEqual(succeeds("served"));
    const other = shellHost(machine);
    await other.open("read-only", { workspace: false });
    expect(await other.succeeding([connect])).toEqual([]);
  });

  // A newer Landlock can't tell the private /tmp from the workspace that these tests have under it.
  test.runIf(machine.level === "namespaces" && machine.abi)("a Unix socket in the private /tmp", async () => {
    const host = shellHost(machine);
    await host.open("workspace-write");
    expect(await host.bash(echoServer('"/tmp/socket"'))).toEqual(succeeds("served\n"));
  });

  test("npm pack with no cache of the user's, and tar with another user's files", async () => {
    const host = shellHost(machine, { "ws/package.json": '{ "name": "a", "version": "1.0.0" }' });
    host.setUp("tar -C ws --owner=1234 --group=1234 -cf ws/a.tar package.json");
    await host.open("workspace-write");
    expect(await host.bash("tar -C $TMPDIR -xf a.tar && tar -cf b.tar a.tar && npm pack --silent")).toEqual(
      succeeds("a-1.0.0.tgz\n"),
    );
  });

  test("a version manager's shim, wherever it is installed", async () => {
    const host = shellHost(machine, {
      "env/shims/tool": "cat $(dirname $0)/../versions/1",
      "env/versions/1": "one",
      "env/other": "",
    });
    host.setUp("chmod +x env/shims/tool");
    await host.open("read-only", { sandbox: { env: { PATH: `${host.at("env/shims")}:/usr/bin:/bin` } } });
    expect(await host.succeeding(["tool", "cat ../env/other"])).toEqual(["tool"]);
  });

  test("the home folder as the workspace can be listed and searched, but for what is hidden", async () => {
    const secrets = { "home/.ssh/id.txt": "", "home/.config/gh/hosts.txt": "", "home/.loop/a.txt": "" };
    const host = shellHost(machine, { ...secrets, "home/docs/a.txt": "", "home/.config/b.txt": "" });
    await host.open("read-only", { cwd: host.at("home") });
    const search = "ls; ls ~/.config/; find . -name '*.txt' 2>/dev/null | sort";
    expect(await host.bash(search)).toEqual(succeeds("docs\nb.txt\ngh\n./.config/b.txt\n./docs/a.txt\n"));
    const inside = (code: string) => `python3 -S -c 'import os; home = os.open(".", os.O_DIRECTORY); ${code}'`;
    const through = ['os.open(".ssh", os.O_DIRECTORY, dir_fd=home)', 'os.open(".ssh/id.txt", 0, dir_fd=home)'];
    const changing = ['os.mkdir("new", dir_fd=home)', "os.fchmod(home, 0o777)"];
    const commands = [...["os.listdir(home)", ...through, ...changing].map(inside), "ls .ssh", "ls .loop", "ls .."];
    expect(await host.succeeding(commands)).toEqual(commands.slice(0, 1));

    await host.open("workspace-write", { cwd: host.at("home") });
    const { text } = await host.bash("mkdir new && ls; cat .ssh/id.txt 2>/dev/null || echo hidden");
    expect(text).toMatch(machine.level === "namespaces" ? /^docs\nnew\nhidden\n$/ : /not run.*a project's own/);
  });

  test("python with asyncio and multiprocessing", async () => {
    const host = shellHost(machine, { "ws/main.py": multiprocessing });
    await host.open("read-only");
    expect(await host.bash("python3 main.py")).toEqual(succeeds("0 [1, 2] [3]\n"));
  });

  test("cc, and an offline cargo build from the registry's cache", async () => {
    const host = shellHost(machine, {
      "ws/main.c": '#include <stdio.h>\nint main(void) { puts("from c"); }',
      "ws/Cargo.toml": '[package]\nname = "app"\nedition = "2021"\n[dependencies]\nhex = "0.4"',
      "ws/src/main.rs": 'fn main() { println!("{}", hex::encode("hi")); }',
    });
    await host.open("workspace-write");
    expect(await host.bash("cc main.c && ./a.out && cargo run -q --offline")).toEqual(succeeds("from c\n6869\n"));
  }, 60_000);
});

// As in a container that allows user namespaces, with a volume of the user who started it.
describe.runIf(process.getuid?.() === 0 && machines[0]?.level === "namespaces")(
  "root in another user's workspace",
  () => {
    test.each([
      ["-sys_admin", "namespaces"],
      ["-sys_admin,-setuid,-setgid", "landlock"],
    ] as const)("with the capabilities %s gets %s, as sandboxStatus says", async (dropped, level) => {
      const wrapper = ["setpriv", `--bounding-set=${dropped}`];
      const host = shellHost({ name: level, level, wrapper }, { "ws/file": "", "outside/file": "" });
      host.setUp("git init -q ws; chown -R 1234:1234 ws outside; chmod 700 ws");
      expect(await host.ask("status")).toMatchObject({ level });
      await host.open("workspace-write");
      const allowed = ["echo x > file", "chmod 600 file"];
      const commands = [...allowed, "touch .git/hooks/a", "touch ../outside/file", "cat ../outside/file"];
      expect(await host.succeeding(commands)).toEqual(allowed);
    });
  },
);

test.runIf(canUnshare)(
  "under full access, a restricted sub-agent reads what it wrote to its private /tmp",
  async () => {
    const path = `/tmp/${crypto.randomUUID()}`;
    const steps = [call("bash", { command: `echo noted > ${path}` }), call("read", { path }), "Read"];
    const replies = [call("delegate", { agent: "reader", task: "Go" }), ...steps, "Done"];
    const agents = { reader: { description: "Reads.", permissionPreset: "read-only" } };
    const session = await scripted(replies, { permissionPreset: "danger-full-access", agents });
    const events = eventsOf(session);
    await session.prompt("Go");
    const read = events.find(({ event }) => event?.type === "tool_execution_end" && event.toolName === "read");
    expect(read.event.result.content).toEqual([{ type: "text", text: "noted\n" }]);
  },
);
