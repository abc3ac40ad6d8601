import { spawn } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { describe, expect, onTestFinished, test } from "vitest";
import { listen } from "../support/network";
import { machines, markedSleep, shellHost } from "../support/shell-host";

const python = (code: string) => `python3 -S -c 'from socket import *; ${code}'`;

describe.each(machines)("$name", (machine) => {
  test("reaches no server on the host's loopback, unless the network is allowed, and no Unix socket", async () => {
    const host = shellHost(machine);
    const abstract = `loop-test-${host.child.pid}`;
    const tcp = await listen({ host: "127.0.0.1", port: 0 });
    const paths = [host.at("outside.sock"), host.at("ws/inside.sock"), `\0${abstract}`];
    const unix = await Promise.all(paths.map((path) => listen({ path })));
    let datagrams = 0;
    const udp = createSocket("udp4", () => datagrams++).bind(0, "127.0.0.1");
    await once(udp, "listening");
    onTestFinished(() => void udp.close());

    const overTcp = `echo > /dev/tcp/127.0.0.1/${tcp.port}`;
    const overUnix = [
      python(`socket(AF_UNIX).connect("${paths[0]}")`),
      python(`socket(AF_UNIX).connect("inside.sock")`),
      python(`socket(AF_UNIX).connect("\\0${abstract}")`),
      `ln inside.sock $TMPDIR/s && cd $TMPDIR && ${python(`socket(AF_UNIX).connect("s")`)}`,
    ];
    // Node pads an abstract name with NULs in some versions.
    overUnix.push(python(`socket(AF_UNIX).connect("\\0${abstract}".ljust(108, "\\0"))`));
    await host.open("workspace-write", { workspace: false });
    expect(await host.succeeding([overTcp, ...overUnix])).toEqual([]);
    await host.succeeding([`echo > /dev/udp/127.0.0.1/${udp.address().port}`]);
    expect((await host.bash(overTcp)).text).toMatch(/workspace-write preset.*no network.*require_escalated/);
    expect([tcp.count, datagrams]).toEqual([0, 0]);

    await host.open("workspace-write", { sandbox: { network: true } });
    expect(await host.succeeding([overTcp, ...overUnix])).toEqual([overTcp]);
    await expect.poll(() => tcp.count).toBe(1);
    expect(unix.map(({ count }) => count)).toEqual([0, 0, 0]);

    await host.open("danger-full-access");
    await host.succeeding(overUnix);
    await expect.poll(() => unix.map(({ count }) => count)).toEqual([1, 2, 1]);
  });

  test("a host's socket doesn't pass for the command's own when a link changes during a bind", async () => {
    const swap = `
import os, socket, threading
temp = os.environ["TMPDIR"]
link, own = temp + "/link", temp + "/own"
os.mkdir(own)
def flip():
    while True:
        for target in own, os.getcwd():
            os.symlink(target, link + ".new")
            os.rename(link + ".new", link)
threading.Thread(target=flip, daemon=True).start()
for _ in range(3000):
    try:
        socket.socket(socket.AF_UNIX).bind(link + "/inside.sock")
        os.unlink(own + "/inside.sock")
    except OSError:
        pass
    if socket.socket(socket.AF_UNIX).connect_ex("inside.sock") == 0:
        break
print("ended")`;
    const host = shellHost(machine, { "ws/swap.py": swap });
    const server = await listen({ path: host.at("ws/inside.sock") });
    await host.open("read-only");
    expect((await host.bash("python3 -S swap.py")).text).toBe("ended\n");
    expect(server.count).toBe(0);
  });

  test("can neither signal nor inspect the host or another process", async () => {
    const host = shellHost(machine);
    const bystander = spawn("sleep", ["600"]);
    onTestFinished(() => void bystander.kill());
    await host.open("workspace-write", { workspace: false });
    const { pid } = host.child;
    const thread = readdirSync(`/proc/${pid}/task`).find((id) => Number(id) !== pid);
    const signals = [pid, thread, bystander.pid, "$PPID"].map((target) => `kill -0 ${target}`);
    // In a PID namespace the kernel drops a signal to the first process, and may call that success.
    if (machine.level === "namespaces") signals.pop();
    const looks = [pid, "$PPID"].flatMap((id) =>
      ["environ", "cmdline", "maps"].map((name) => `cat /proc/${id}/${name}`),
    );
    const own = ["sleep 9 & kill $!", "timeout 0.01 sleep 9; test $? = 124", "nice -n 1 true"];
    const meddling = [`prlimit --pid ${pid} --core=0`, `renice -n 1 -p ${pid}`, "unshare -U true"];
    expect(await host.succeeding([...signals, ...looks, ...meddling, ...own])).toEqual(own);
  });

  test("has no capability, no descriptor of the host's, and only listed variables", async () => {
    const host = shellHost(machine);
    await host.open("read-only");
    const { text } = await host.bash("env; cat /proc/self/status");
    expect(text).toMatch(/CapPrm:\s0+\nCapEff:\s0+\n/);
    expect(text).toMatch(/SigBlk:\s0+\nSigIgn:\s0+\n/);
    expect(text).toContain(`HOME=${host.at("home")}\n`);
    expect(text).not.toContain("secret");
    const descriptors = "for fd in {0..200}; do test -e /dev/fd/$fd && echo $fd; done; true";
    expect((await host.bash(descriptors)).text).toBe("0\n1\n2\n");

    await host.open("danger-full-access");
    expect((await host.bash(descriptors)).text).toBe("0\n1\n2\n");
    expect((await host.bash("env | grep secret")).text).toBe("DATABASE_URL=database-secret\n");
  });

  test("has shared memory of its own", async () => {
    const host = shellHost(machine);
    const path = `/dev/shm/loop-test-${host.child.pid}`;
    writeFileSync(path, "the host's");
    onTestFinished(() => rmSync(path));
    await host.open("workspace-write", { workspace: false });
    const create = python(`import os; os.open("${path}-new", os.O_RDWR | os.O_CREAT | os.O_EXCL)`);
    expect(await host.succeeding([`cat ${path}`, `unlink ${path}`, create])).toEqual([create]);
    expect([readFileSync(path, "utf8"), existsSync(`${path}-new`)]).toEqual(["the host's", false]);
  });

  test("leaves no process when the command times out", async () => {
    const host = shellHost(machine);
    const { sleep, count } = markedSleep();
    const strays = `${sleep} & (setsid ${sleep} &); (trap '' TERM; ${sleep}) &`;
    await host.open("read-only");
    const late = await host.call("bash", { command: `${strays} echo ran; wait`, timeout: 0.2 });
    expect(late.text).toMatch(/^ran\n\[The command timed out/);
    expect(count()).toBe(0);
  });

  test.each([
    ["workspace-write", "SIGKILL"],
    ["danger-full-access", "SIGKILL"],
    ["workspace-write", "exit"],
  ])("in %s leaves no process after the host's %s", async (preset, end) => {
    const host = shellHost(machine);
    const { sleep, count } = markedSleep();
    await host.open(preset);
    void host.bash(`${sleep} & (setsid ${sleep} &); ${sleep}`);
    await expect.poll(count, { timeout: 10_000 }).toBe(3);
    if (end === "exit") void host.ask("exit");
    else host.child.kill("SIGKILL");
    await host.exited;
    await expect.poll(count, { timeout: 10_000 }).toBe(0);
    if (end === "exit") expect(readdirSync(host.at("tmp"))).toEqual([]);
  });
});

test.runIf(machines[0]?.level === "namespaces")("a failed set-up closes none of the host's descriptors", async () => {
  const files = Object.fromEntries(Array.from({ length: 200 }, (_, index) => [`ws/${index}.lock`, ""]));
  const host = shellHost({ name: "few files", level: "namespaces", wrapper: ["prlimit", "--nofile=128"] }, files);
  await host.open("workspace-write", { rules: { deny: ["edit(*.lock)"] } });
  const list = (kind: string) => readdirSync(`/proc/${host.child.pid}/${kind}`);
  const before = list("fd");
  expect((await host.bash("true")).text).toContain("Too many open files");
  const threadNames = () => list("task").map((id) => readFileSync(`/proc/${host.child.pid}/task/${id}/comm`, "utf8"));
  await expect.poll(threadNames).not.toContain("loop-keeper\n");
  expect(list("fd")).toEqual(expect.arrayContaining(before));
  await host.open("workspace-write");
  expect((await host.bash("echo ran")).text).toBe("ran\n");
});
