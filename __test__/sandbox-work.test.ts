import { describe, expect, test } from "vitest";
import { machines, shellHost } from "./support/shell-host";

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
    expect((await host.bash(echoServer('0, "127.0.0.1"'))).isError).toBe(machine.level !== "namespaces");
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
