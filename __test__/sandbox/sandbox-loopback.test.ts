import { spawnSync } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { describe, expect, onTestFinished, test } from "vitest";
import { listen } from "../support/network";
import { machines, shellHost } from "../support/shell-host";

const has = (program: string) => spawnSync("sh", ["-c", `command -v ${program}`]).status === 0;
const hasIpv6 = existsSync("/proc/net/if_inet6") && readFileSync("/proc/net/if_inet6", "utf8").includes(" lo\n");
const python = (code: string) => `python3 -S -c 'from socket import *; ${code}'`;

type State = { processes: { ports: { port: number; url: string }[] }[] };

const NODE = `
const net = require("net");
const ask = (port, host) => new Promise((ok, fail) => net.connect(port, host).on("data", ok).on("error", fail));
(async () => {
  for (const [bound, asked] of JSON.parse(process.argv[2])) {
    const server = net.createServer((socket) => socket.end("ok"));
    await new Promise((ok) => server.listen(0, bound ?? undefined, ok));
    const { port } = server.address();
    const answers = await Promise.all(Array.from({ length: 20 }, () => ask(port, asked)));
    await new Promise((ok) => server.close(ok));
    console.log(String(answers.at(-1)), await ask(port, asked).catch((error) => error.code));
  }
  console.log(Object.keys(require("os").networkInterfaces()).includes("lo"));
})();`;

const PYTHON = `
import asyncio, errno, select
from socket import *

with socket() as probe:
    probe.bind(("", 0))
    port = probe.getsockname()[1]
server = socket()
server.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)
server.bind(("", port))
server.listen(1)
try:
    socket().bind(("", port))
except OSError as error:
    print(errno.errorcode[error.errno])

client, watcher = socket(), select.epoll()
client.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
watcher.register(client, select.EPOLLIN)
client.connect(("127.0.0.1", port))
server.accept()[0].send(b"blocking")
print(len(watcher.poll(5)), client.recv(9).decode(), client.getsockopt(IPPROTO_TCP, TCP_NODELAY), client.getblocking())

unbound = socket()
unbound.listen()
create_connection(("localhost", unbound.getsockname()[1]))
abandoned = [socket().close() for _ in range(600)]

async def main():
    await asyncio.start_server(lambda _, writer: writer.write(b"async"), port=port)
    reader, writer = await asyncio.open_connection("localhost", port)
    print((await reader.read(5)).decode())
    writer.close()
server.close()
asyncio.run(main())
`;

const JAVA = `
import java.net.*;
public class Serve {
  public static void main(String[] arguments) throws Exception {
    var server = new ServerSocket(0);
    var client = new Socket("localhost", server.getLocalPort());
    server.accept().getOutputStream().write(42);
    System.out.println(client.getInputStream().read() + " " + NetworkInterface.getByName("lo").isLoopback());
  }
}`;

const GO = `package main
import ("fmt"; "net")
func main() {
  server, err := net.Listen("tcp", ":0")
  if err != nil { panic(err) }
  _, err = net.Dial("tcp", fmt.Sprint("localhost:", server.Addr().(*net.TCPAddr).Port))
  fmt.Println(err)
}`;

describe.each(machines)("loopback with $name", (machine) => {
  test("Node serves on every spelling of loopback and of the wildcard", async () => {
    const host = shellHost(machine, { "ws/serve.cjs": NODE });
    await host.open("read-only");
    const pairs = [
      [null, "localhost"],
      [null, "127.0.0.1"],
      ["0.0.0.0", "0.0.0.0"],
      ["127.0.0.2", "127.0.0.2"],
      ...(hasIpv6 ? ["::", "::1"].map((bound) => [bound, "::1"]) : []),
    ];
    const { text } = await host.bash(`node serve.cjs '${JSON.stringify(pairs)}'`);
    expect(text).toBe(`${"ok ECONNREFUSED\n".repeat(pairs.length)}true\n`);
  });

  test("a Python socket keeps its options, and a port that was only probed is free", async () => {
    const host = shellHost(machine, { "ws/serve.py": PYTHON });
    await host.open("read-only");
    expect((await host.bash("python3 -S serve.py")).text).toBe("EADDRINUSE\n1 blocking 1 True\nasync\n");
  });

  test.runIf(has("java") && !machine.abi)("Java serves, and lists interfaces", { timeout: 120_000 }, async () => {
    const host = shellHost(machine, { "ws/Serve.java": JAVA });
    await host.open("read-only");
    expect((await host.bash("java -Xshare:auto -XX:TieredStopAtLevel=1 Serve.java")).text).toMatch(/^42 true$/m);
  });

  test.runIf(has("go") && !machine.abi)("Go serves", { timeout: 240_000 }, async () => {
    const host = shellHost(machine, { "ws/serve.go": GO });
    await host.open("read-only");
    expect((await host.call("bash", { command: "go run serve.go", timeout: 230 })).text).toBe("<nil>\n");
  });

  test.each([["127.0.0.1", true], ["0.0.0.0", false], ...(hasIpv6 ? [["::1", true] as const] : [])])(
    "a server on %s serves later calls, and with publish: %s the host",
    async (bound, publish) => {
      const host = shellHost(machine);
      await host.open("workspace-write", { sandbox: { publish } });
      const command = `node -e 'http.createServer((_, response) => response.end("pong")).listen(0, "${bound}")'`;
      await host.call("bash", { command, background: true });
      const ports = async () => (await host.ask<State>("state")).processes[0]?.ports;
      await expect.poll(ports, { timeout: 20_000 }).toHaveLength(1);
      const [{ port, url }] = await ports();
      const ask = `curl -sS http://${bound.includes(":") ? `[${bound}]` : bound}:${port}`;
      // A new repository changes the rules, so the next command gets a launcher of its own.
      expect((await host.bash(`git init -q && ${ask}`)).text).toBe("pong");
      expect((await host.bash(ask)).text).toBe("pong");
      if (!publish) return expect(url).toBeUndefined();
      expect(url).toMatch(/^http:\/\/(127\.0\.0\.1|\[::1\]):\d+$/);
      expect(await (await fetch(url)).text()).toBe("pong");
      await host.call("process", { action: "stop" });
      await expect.poll(() => fetch(url).catch(() => "closed")).toBe("closed");
    },
  );

  test("another session's server is out of reach, and no server listens beyond loopback", async () => {
    const [host, other] = [shellHost(machine), shellHost(machine)];
    await Promise.all([host.open("read-only"), other.open("workspace-write")]);
    const serve = `s = create_server(("", 0)); open("port", "w").write(str(s.getsockname()[1])); s.accept()`;
    void other.bash(python(serve));
    await expect.poll(() => existsSync(other.at("ws/port")) && other.read("ws/port"), { timeout: 20_000 }).toBeTruthy();
    const port = Number(other.read("ws/port"));

    const hosts = ["127.0.0.1", "localhost", "0.0.0.0", "::ffff:127.0.0.1"];
    expect(await host.succeeding(hosts.map((name) => `echo > /dev/tcp/${name}/${port}`))).toEqual([]);
    const hex = port.toString(16).toUpperCase().padStart(4, "0");
    const listening = readFileSync("/proc/net/tcp", "utf8").match(new RegExp(`\\w+(?=:${hex} \\S+ 0A)`, "g"));
    expect(listening).toEqual(machine.level === "landlock" ? ["0100007F"] : null);
  });

  test("a server of the host's is out of reach, however a command asks", async () => {
    const host = shellHost(machine);
    await host.open("read-only");
    const server = await listen({ host: "127.0.0.1", port: 0 });
    let datagrams = 0;
    const udp = createSocket("udp4", () => datagrams++).bind(0, "127.0.0.1");
    await once(udp, "listening");
    onTestFinished(() => void udp.close());
    const [to, toUdp] = [server.port, udp.address().port].map((port) => `("127.0.0.1", ${port})`);
    const ways = [
      `socket().connect(${to})`,
      `socket().sendto(b"x", MSG_FASTOPEN, ${to})`,
      `socket().sendmsg([b"x"], [], MSG_FASTOPEN, ${to})`,
      `socket(AF_INET, SOCK_STREAM, 262).connect(${to})`,
      `s = create_server(("127.0.0.2", ${server.port})); socket().connect(${to})`,
      `s = socket(); s.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b""); s.connect(${to})`,
      "socket(AF_INET, SOCK_RAW, IPPROTO_TCP)",
    ];
    expect(await host.succeeding(ways.map(python))).toEqual([]);
    const datagram = [`sendto(b"x", ${toUdp})`, `sendmsg([b"x"], [], 0, ${toUdp})`];
    await host.succeeding(datagram.map((call) => python(`socket(AF_INET, SOCK_DGRAM).${call}`)));
    expect([server.count, datagrams]).toEqual([0, 0]);
  });
});
