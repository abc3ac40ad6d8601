// The limits of docs/reference/limits.md under "Commands".

import { execSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { cappedCase, containing, IS_TRIAL, MIB, PATIENT, range, testEdges, testWaits } from "../support/capped";
import { crowd, crowdInFolders } from "../support/crowd";
import { silentServer } from "../support/network";
import { scratch } from "../support/scratch";
import { machines } from "../support/shell-host";

vi.setConfig(PATIENT);

const HEAD = "ref: refs/heads/main\n";
/** A repository in `folder` whose config makes `hooks`, beside its `.git`, the folder of its hooks. */
const repository = (folder, config = "[core]\nhooksPath = hooks\n") => ({
  [`${folder}/.git/HEAD`]: HEAD,
  [`${folder}/.git/config`]: config,
  [`${folder}/hooks/pre-commit`]: "",
});
/** How many of the workspace's hooks a command can't change. It shows which configs were found. */
async function guardedHooks({ answer, cwd }) {
  const command = "find . -name pre-commit | while read -r hook; do (: >> $hook) 2> /dev/null || echo; done | wc -l";
  return Number.parseInt(await answer("bash", { command }, { cwd, permissionPreset: "workspace-write" }), 10);
}
/** Runs the Python `script`, in which `size` is set. */
const python = ({ answer, script, size, sandbox }) =>
  answer("bash", { command: "exec python3 -S a.py" }, { files: { "a.py": `size = ${size}\n${script}` }, sandbox });
const threads = `import threading, time
threading.stack_size(1 << 16)
for _ in range(size - 1): threading.Thread(target=time.sleep, args=[9], daemon=True).start()`;
/** Ends a script after the longest pause between two measurements, or much later if it should be `killed`. */
const holding = (killed) => `\ntime.sleep(${killed ? 9 : 0.6})\nprint("Held")`;

// The caps on memory, processes and threads are lowered, and each script takes only a little more than they allow.
describe.runIf(process.platform === "linux")("a session's", () => {
  testEdges([
    [
      "memory, in MiB",
      [80, 101],
      python,
      "Held\n",
      /limit of 100 MB of memory/,
      (size) => ({
        script: `import time\nheld = b"x" * (size << 20)${holding(size > 100)}`,
        sandbox: { limits: { memoryMb: 100 } },
      }),
    ],
    [
      "processes",
      [20, 21],
      ({ answer, size }) => {
        const command = `for ((n = 1; n < ${size}; n++)); do sleep ${size > 20 ? 9 : 0.6} & done; wait; echo Held`;
        return answer("bash", { command }, { sandbox: { limits: { processes: 20 } } });
      },
      "Held\n",
      /limit of 20 processes/,
    ],
    ...[
      [20, 1024],
      [130, 1040],
    ].map(([processes, most]) => [
      `threads, with ${processes} processes allowed`,
      [most, most + 1],
      python,
      "Held\n",
      new RegExp(`limit of ${most} threads`),
      (size) => ({ script: threads + holding(size > most), sandbox: { limits: { processes } } }),
    ]),
    [
      "proxy connections",
      [512, 513, 600],
      python,
      "512 at once, then 0\n",
      /^512 at once, then (1|88)\n/,
      async () => {
        const server = createServer((socket) =>
          socket
            .on("error", () => {})
            .resume()
            .write("!"),
        );
        await once(server.listen({ port: 0, host: "127.0.0.1", backlog: 1024 }), "listening");
        onTestFinished(() => void server.close());
        const { port } = server.address();
        const script = `import resource, socket, time
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
connect = lambda: socket.create_connection(("127.0.0.1", ${port}))
def is_greeted(one, wait):
    one.settimeout(wait)
    try: return one.recv(1) == b"!"
    except OSError: return False
first = [one for one in (connect() for _ in range(min(size, 512))) if is_greeted(one, 5)]
more = [connect() for _ in range(size - 512)]
time.sleep(0.2)
at_once = len(first) + sum(is_greeted(one, 0) for one in more)
for one in first: one.close()
print(at_once, "at once, then", sum(is_greeted(one, 5) for one in more))`;
        return { script, sandbox: { network: { allow: [`127.0.0.1:${port}`] } } };
      },
    ],
  ]);

  const script = `import errno, socket
try: print(len([socket.create_server(("127.0.0.1", 0)) for _ in range(size)]))
except OSError as error: print(errno.errorcode[error.errno])`;
  testEdges(
    [["listening sockets, without namespaces", [512, 513], python, "512\n", /^ENOBUFS\n/, () => ({ script })]],
    {
      wrapper: machines.find(({ level }) => level === "landlock")?.wrapper,
    },
  );
});

test("16 background processes run, and 16 that have ended can be read", async () => {
  const work = ({ answers, many }) => {
    const start = (background) => ["bash", { command: "sleep 60 &", background }];
    const use = (action, number) => ["process", { action, id: `p${number}` }];
    const stops = many(16, (at) => use("stop", at + 1));
    const calls = [
      ...many(100, (at) => start(at >= 16)),
      ...stops,
      start(),
      use("stop", 17),
      start(),
      use("read", 1),
      use("read", 2),
    ];
    return answers(calls, { tools: ["bash", "process"] });
  };
  const texts = await cappedCase(work);
  expect(texts.slice(0, 100).map((text) => text.includes("can have 16"))).toEqual(range(100).map((at) => at >= 16));
  expect(texts.slice(-2)).toEqual([containing('No process has the id "p1"'), containing("p2 was stopped")]);
});

testEdges([
  [
    "a call's timeout",
    [600, 601, 1e9],
    ({ answer, size }) => answer("bash", { command: "echo Ran", timeout: size }, { tools: ["bash", "process"] }),
    "Ran\n",
    /timeout of 600 seconds/,
  ],
  [
    "the lines that can be redrawn",
    [100, 101, 1000],
    async ({ answer, count, size }) =>
      size -
      count(await answer("bash", { command: `yes line | head -n ${size}; printf '\\033[60000A\\033[J'` }), "line"),
    100,
    100,
  ],
  [
    // Text goes out of reach only between two reads, each of up to 64 KiB.
    "the KiB that can be redrawn",
    [16, 90],
    ({ answer, size }) =>
      answer("bash", { command: `yes ${"line".padEnd(1023, ".")} | head -n ${size}; printf '\\033[60000A\\033[Jend'` }),
    "end",
    /^line/,
  ],
  [
    "a script that rules parse",
    [MIB, MIB + 1, 3 * MIB],
    ({ answer, size }) =>
      answer("bash", { command: "echo git; echo push #".padEnd(size, "x") }, { rules: { deny: ["bash(git push *)"] } }),
    "git\npush\n",
    /approv/i,
  ],
  [
    "a script that an allow rule covers",
    [MIB, MIB + 1],
    ({ answer, size }) => {
      const call = {
        command: "echo Ran".padEnd(size),
        sandbox_permissions: "require_escalated",
        justification: "A test",
      };
      return answer("bash", call, { rules: { allow: ["bash(echo *)"] } });
    },
    "Ran\n",
    /approv/i,
  ],
  [
    "nested text that rules parse, in times the script's size",
    [16, 18, 20_000],
    ({ answer, size }) => {
      // The script and each `eval` in it are read twice.
      const command = `${"eval ".repeat(size / 2 - 1)}echo git${"x".repeat(1000)} push`;
      return answer("bash", { command: `${command} git` }, { rules: { deny: ["bash(git push *)"] } });
    },
    /^gitx+ push git/,
    /approv/i,
  ],
  [
    "the paths that rules close",
    [2000, 2001, 5000],
    ({ answer, cwd }) => answer("bash", { command: "echo Ran" }, { cwd, rules: { deny: ["read(*.pem)"] } }),
    "Ran\n",
    /more than 2000 paths/,
    (size) => ({ cwd: crowd(scratch(), size, ".pem") }),
  ],
  [
    "git's includes",
    [10, 11],
    guardedHooks,
    1,
    0,
    (size) => {
      const config = (at) => (at < size ? `[include]\npath = ${at + 1}\n` : "[core]\nhooksPath = hooks\n");
      const included = range(size).map((at) => [`.git/${at + 1}`, config(at + 1)]);
      return { cwd: scratch({ ...repository(".", config(0)), ...Object.fromEntries(included) }) };
    },
  ],
  [
    "git's submodules, counting the repository",
    [10, 11],
    guardedHooks,
    1,
    0,
    (size) => {
      const folders = range(size).map((at) => `.git${"/modules/a".repeat(at)}`);
      const heads = Object.fromEntries(folders.map((folder) => [`${folder}/HEAD`, HEAD]));
      return {
        cwd: scratch({ ...repository(".", ""), ...heads, [`${folders.at(-1)}/config`]: "[core]\nhooksPath = hooks\n" }),
      };
    },
  ],
  [
    "nested repositories",
    [100, 101, 300],
    guardedHooks,
    100,
    100,
    (size) => ({ cwd: scratch(Object.assign({}, ...range(size).map((at) => repository(at)))) }),
  ],
  [
    "the levels of a nested repository",
    [3, 4],
    guardedHooks,
    1,
    0,
    (size) => ({ cwd: scratch(repository("a/".repeat(size))) }),
  ],
  [
    "the entries before a nested repository",
    [4990, 5000],
    guardedHooks,
    1,
    0,
    (size) => ({ cwd: crowd(scratch(repository("a/b")), size) }),
  ],
  [
    "a git config file",
    [16 * MIB, 16 * MIB + 1, 64 * MIB],
    ({ answer, size }) => {
      const files = { ".git/HEAD": "ref: refs/heads/main\n", ".git/config": "#".repeat(size) };
      return answer("bash", { command: "echo Ran" }, { files, permissionPreset: "workspace-write" });
    },
    "Ran\n",
    /16 MiB/,
  ],
]);

testEdges(
  [
    [
      "the connections to a published port",
      [512, 513],
      async ({ testSession, sleep, size }) => {
        const serve =
          'require("net").createServer((it) => it.on("error", () => {}).resume().write("!")).listen(0, "127.0.0.1")';
        const toolCalls = [
          { name: "bash", arguments: { command: `${process.execPath} -e '${serve}'`, background: true } },
        ];
        const session = await testSession({ replies: [{ toolCalls }, "Done"], sandbox: { publish: true } });
        await session.prompt("Go");
        const published = () => /127\.0\.0\.1:(\d+)/.exec(JSON.stringify(session.state.processes[0].ports));
        while (!published()) await sleep(20);
        const [sockets, greetings] = [[], []];
        while (sockets.length < size) {
          sockets.push(
            require("node:net")
              .connect(published()[1], "127.0.0.1")
              .on("error", () => {}),
          );
          greetings.push(new Promise((greeted) => sockets.at(-1).once("data", greeted)));
          if (sockets.length <= 512) await greetings.at(-1);
        }
        const waited = await Promise.race([greetings.at(-1).then(() => false), sleep(300, true)]);
        sockets[0].destroy();
        await greetings.at(-1);
        for (const socket of sockets) socket.destroy();
        await session.close();
        return waited;
      },
      false,
      true,
    ],
    [
      "saved output",
      [32 * MIB, 32 * MIB + 1],
      async ({ answer, size }) =>
        (await answer("bash", { command: `yes 0123456789 | head -c ${size - 3}; printf end` })).slice(-400),
      /end\n\[Truncated(?!.*The first)/,
      /end\n\[Truncated.*The first 33554432 are in/,
    ],
    [
      // Loop holds an index in memory to check it, so the cap leaves no room for one of 1 GiB.
      "an enclosing repository's index",
      [256 * MIB, 1024 * MIB + 1],
      ({ change, cwd, size }) => {
        // An extension that git may ignore fills the index, up to its checksum of 20 bytes.
        const { readFileSync, truncateSync, writeFileSync } = require("node:fs");
        const start = Buffer.concat([readFileSync(`${cwd}/../.git/index`).subarray(0, -20), Buffer.from("FILLsize")]);
        start.writeUInt32BE(size - start.length - 20, start.length - 4);
        writeFileSync(`${cwd}/../.git/index.lock`, start);
        truncateSync(`${cwd}/../.git/index.lock`, size);
        const command = "mv ../.git/index.lock ../.git/index && echo Replaced";
        return change("bash", { command }, { cwd, checkpoints: false });
      },
      "Replaced\n",
      /File too large/,
      () => {
        const root = scratch({ "app/a": "" });
        execSync("git init -q && git add app", { cwd: root });
        return { cwd: `${root}/app` };
      },
    ],
  ],
  { isSlow: true },
);

test.runIf(IS_TRIAL)("the time that rules take to parse a script", async () => {
  const work = async ({ answer }) => {
    const [command, start] = [`echo git; echo push; exit; ${"a <<b ".repeat(150_000)}`, performance.now()];
    const text = await answer("bash", { command }, { rules: { deny: ["bash(git push *)"] } });
    return [text, Math.floor((performance.now() - start) / 1000)];
  };
  expect(await cappedCase(work)).toEqual([containing("can't be read for certain"), 2]);
});

test.runIf(IS_TRIAL)("the paths that rules search", { timeout: 400_000 }, async () => {
  const cwd = crowdInFolders(scratch(), 1_999_000);
  const work = ({ answer, cwd }) => answer("bash", { command: "echo Ran" }, { cwd, rules: { deny: ["read(*.pem)"] } });
  expect(await cappedCase(work, { cwd })).toBe("Ran\n");
  expect(await cappedCase(work, { cwd: crowd(cwd, 1001, ".txt") })).toContain("more than 2000000");
});

testWaits([
  [
    "a command that ignores SIGTERM",
    120.2,
    ({ answer }) => answer("bash", { command: "trap '' TERM; sleep 200" }),
    /timed out after 120 seconds/,
  ],
  [
    "writing to a process",
    5,
    async ({ answers, MIB }) => {
      const calls = [
        ["bash", { command: "sleep 60", background: true }],
        ["process", { action: "write", id: "p1", input: "x".repeat(MIB) }],
      ];
      return (await answers(calls, { tools: ["bash", "process"] }))[1];
    },
    /not reading its input/,
  ],
  // The host's proxy never answers the CONNECT request, or the TLS handshake before it.
  ...["http", "https"].map((scheme) => [
    `a silent ${scheme} proxy`,
    15,
    ({ answer, proxy }) =>
      answer(
        "bash",
        { command: "curl -sS https://packages.test" },
        { env: { PATH: process.env.PATH, HTTPS_PROXY: proxy }, sandbox: { network: { allow: ["packages.test"] } } },
      ),
    /502.*timed out/s,
    async () => ({ proxy: `${scheme}://127.0.0.1:${await silentServer()}` }),
  ]),
]);
