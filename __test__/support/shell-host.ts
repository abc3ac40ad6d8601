import { execFileSync, spawn, spawnSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";
import { ROOT, scratch } from "./scratch";

/** Where the hosts and their commands find programs. */
export const HOST_PATH = `${dirname(process.execPath)}:${process.env.PATH}`;

export const canUnshare = spawnSync("unshare", ["-Urm", "true"]).status === 0;
const asUser = ["unshare", "-U", "--map-user=1000", "--map-group=1000"];
/** Leaves room for `count` user namespaces, and so for none once those are taken. */
const limit = (count: number) => [
  ...["unshare", "-Ur", "sh", "-c"],
  ...[`echo ${count} > /proc/sys/user/max_user_namespaces && exec "$@"`, "sh"],
];

const likeDocker = ["python3", "-S", join(ROOT, "__test__/support/like-docker.py")];

export type Machine = { name: string; level: "namespaces" | "landlock"; wrapper: string[]; abi?: string };

/** The kinds of Linux to test. Where this one refuses namespaces itself, it stands for those that do. */
export const machines: Machine[] = [
  { name: "namespaces", level: "namespaces", wrapper: [] },
  { name: "namespaces, a user, ABI 4", level: "namespaces", wrapper: asUser, abi: "4" },
  { name: "Landlock, root, as in Docker", level: "landlock", wrapper: ["unshare", "-Ur", ...likeDocker] },
  { name: "Landlock, a user, ABI 4", level: "landlock", wrapper: [...limit(1), ...asUser], abi: "4" },
]
  .filter(({ level }) => process.platform === "linux" && (canUnshare || level === "landlock"))
  .map((machine) => (canUnshare ? machine : { ...machine, wrapper: [] }) as Machine);

export type Result = { text: string; isError: boolean; denied: { reason: string }[] };

/** Starts a host on `machine`, among folders of its own: `ws`, `home`, `agent`, `tmp`, and `files`. */
export function shellHost(machine: Machine, files: Record<string, string> = {}) {
  const root = scratch({ "home/.gitconfig": "[user]\nname = Test\nemail = test@example.com\n", ...files });
  const at = (path: string) => join(root, path);
  for (const folder of ["ws", "agent", "tmp"]) mkdirSync(at(folder), { recursive: true });
  const toolchain = (name: string, folder: string) => ({ [name]: process.env[name] ?? join(homedir(), folder) });
  const env = {
    PATH: HOST_PATH,
    HOME: at("home"),
    TMPDIR: at("tmp"),
    LOOP_LANDLOCK_ABI: machine.abi,
    LOOP_AI_API_KEY: "provider-secret",
    DATABASE_URL: "database-secret",
    ...toolchain("CARGO_HOME", ".cargo"),
    ...toolchain("RUSTUP_HOME", ".rustup"),
    ...toolchain("PYENV_ROOT", ".pyenv"),
  };
  const [program, ...args] = [
    ...machine.wrapper,
    process.execPath,
    join(ROOT, "__test__/support/shell-host.cjs"),
    "argv-secret",
  ];
  const child = spawn(program as string, args, { env, stdio: ["ignore", "inherit", "inherit", "ipc"] });
  const exited = new Promise((resolve) => child.once("exit", resolve));
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await exited;
  });
  const ask = <T>(action: string, argument?: unknown) =>
    new Promise<T>((resolve, reject) => {
      child.once("message", ({ value, error }: { value: T; error?: string }) =>
        error ? reject(error) : resolve(value),
      );
      child.send([action, argument]);
    });
  const call = (name: string, args: object) => ask<Result>("call", { name, arguments: args });
  return {
    child,
    exited,
    at,
    ask,
    call,
    read: (path: string) => readFileSync(at(path), "utf8"),
    /** Runs `script` in the root folder, outside any sandbox. */
    setUp: (script: string) => execFileSync("sh", ["-ec", script], { cwd: root, env, encoding: "utf8", stdio: "pipe" }),
    open: (permissionPreset: string, options: object = {}) =>
      ask("open", { cwd: at("ws"), agentDir: at("agent"), permissionPreset, ...options }),
    bash: (command: string) => call("bash", { command }),
    /** Runs each of `commands`, proves that the shell got to the end, and gives those that succeeded. */
    async succeeding(commands: string[]) {
      const script = commands.map((command, index) => `(${command}) >/dev/null 2>&1 && echo ${index}`);
      const { text } = await call("bash", { command: `${script.join("\n")}\necho end-$((6*7))` });
      const lines = text.split("\n");
      if (!lines.includes("end-42")) throw new Error(`The command did not run: ${text}`);
      return commands.filter((_, index) => lines.includes(String(index)));
    },
  };
}

/** A `sleep` that can be told from all others, and a count of its live processes. */
export function markedSleep() {
  const seconds = `600.${process.pid}${Math.floor(Math.random() * 1e9)}`;
  const commandLine = (pid: string) => {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, "utf8");
    } catch {
      return "";
    }
  };
  const count = () => readdirSync("/proc").filter((pid) => commandLine(pid) === `sleep\0${seconds}\0`).length;
  return { sleep: `sleep ${seconds}`, count };
}
