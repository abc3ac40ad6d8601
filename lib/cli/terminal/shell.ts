// `!command`: the user's own command, which runs as in their shell. The model sees none of it until `/share`.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { usageError } from "../args";
import { plain, settled } from "./rows";
import type { Screen } from "./screen";
import { RunningCall } from "./tool-calls";

const SH = "/bin/sh";
const MAX_OUTPUT_LENGTH = 64_000;
const KILL_AFTER_MS = 1000;
/** How long to wait for the last output. What the command left running may hold the pipe open for good. */
const DRAIN_MS = 200;

export class Shell {
  #running: { call: RunningCall; stop(): void } | undefined;
  /** The last command with its output, as it was shown. */
  #last: string | undefined;

  constructor(private readonly screen: Screen) {}

  get call(): RunningCall | undefined {
    return this.#running?.call;
  }

  stop(): void {
    this.#running?.stop();
  }

  /** The last command and its output, as a message for the model. */
  describeLast(): string {
    if (!this.#last) throw usageError("There is nothing to share. Run a !command first.");
    return `I ran this in my terminal:\n\n${this.#last}`;
  }

  async run(command: string, cwd: string): Promise<void> {
    if (!command) throw usageError("Type a command after the !.");
    if (!existsSync(SH)) throw usageError(`!command needs ${SH}, which this system lacks. Use another terminal.`);
    if (this.#running) throw usageError("Your last command is still running. Esc stops it.");
    // One pipe keeps both streams in order. In a session of its own, the command can't reach the terminal.
    const child = spawn(SH, ["-c", 'exec "$0" -c "$1" 2>&1', process.env.SHELL || SH, command], {
      cwd,
      detached: true,
      stdio: ["ignore", "pipe", "ignore"],
    });
    // Nothing is awaited before it counts as running, since the next line may have come with this one.
    if (child.pid === undefined) throw (await once(child, "error"))[0];
    const signal = (name: NodeJS.Signals): void => {
      try {
        process.kill(-(child.pid as number), name);
      } catch {
        // All of its processes have ended.
      }
    };
    const kill = (): void => signal("SIGKILL");
    const stop = (): void => {
      signal("SIGTERM");
      setTimeout(kill, KILL_AFTER_MS);
    };
    const call = new RunningCall("Running your command (Esc to stop)");
    this.#running = { call, stop };
    process.on("exit", kill);
    let [output, length] = ["", 0];
    child.stdout.setEncoding("utf8").on("data", (text: string) => {
      output = (output + text).slice(-MAX_OUTPUT_LENGTH);
      length += text.length;
      call.append(text);
      this.screen.refresh();
    });
    this.screen.refresh();
    const closed = new Promise((resolve) => child.on("close", resolve));
    const [code, endedBy] = await once(child, "exit");
    await Promise.race([closed, delay(DRAIN_MS, undefined, { ref: false })]);
    child.stdout.destroy();
    process.off("exit", kill);
    this.#running = undefined;

    const cut = length > output.length ? "[The start of the output is left out.]\n" : "";
    const shown = cut + settled(output);
    const ending = endedBy ? `Stopped by ${endedBy}.` : `Exit code ${code}.`;
    this.#last = [`$ ${command}`, shown, ending].filter(Boolean).join("\n");
    if (shown) this.screen.add(plain(shown));
    this.screen.say(`${ending} /share shows this to the model.`, code === 0 ? "dim" : "red");
  }
}
