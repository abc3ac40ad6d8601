// Runs llama.cpp on loopback for as long as the tests do. They get its address from `inject("baseUrl")`.

import { spawn } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { setUp } from "../../scripts/real/setup.mjs";
import { freePort } from "../../scripts/services/server.mjs";

const START_TIMEOUT_MS = 120_000;

export default async function start({ provide }) {
  const { server, model, template } = setUp();
  const port = await freePort();
  // One thread, since llama.cpp's threads spin and crawl on a machine that has other work.
  const options = `--host 127.0.0.1 --port ${port} -c 1024 -np 1 -t 1 --temp 0 --jinja --offline --no-ui`.split(" ");
  const child = spawn(server, ["-m", model, "--chat-template-file", template, ...options]);
  const stop = () => void child.kill("SIGKILL");
  process.on("exit", stop);
  let log = "";
  for (const output of [child.stdout, child.stderr]) output.on("data", (text) => (log = (log + text).slice(-4000)));

  const origin = `http://127.0.0.1:${port}`;
  const deadline = Date.now() + START_TIMEOUT_MS;
  while (!(await fetch(`${origin}/health`).catch(() => undefined))?.ok) {
    if (child.exitCode !== null || child.signalCode || Date.now() > deadline)
      throw new Error(`llama.cpp did not start:\n${log}`);
    await sleep(100);
  }
  provide("baseUrl", `${origin}/v1`);
  return stop;
}
