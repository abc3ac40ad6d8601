// Tries a limit of docs/reference/limits.md in a process of its own, with capped memory and time.

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { ROOT, scratch } from "./scratch";

export const MIB = 2 ** 20;
export const CAP_MEMORY = `ulimit -d ${1.5 * 2 ** 20}`;
const CAP_SECONDS = 25;
/** For a test that starts up to three processes, each with its own cap. */
export const PATIENT = { testTimeout: 80_000 };
/** Whether this is `npm run trial:limits`, which adds the slow cases. */
export const IS_TRIAL = Boolean(process.env.LOOP_SLOW_LIMITS);

/**
 * What `work(sdk, given)` returns in a capped process, or the `{ code, message }` that it throws. Only its source
 * goes there, so it can use nothing else of its file, but it can `require`. `sdk` has the exports of `loop-sdk` and
 * `loop-sdk/testing`, `given` is JSON, and `HOME` is a new folder. `wrapper` is a command that starts it.
 */
export async function capped(work, given = {}, { env, seconds = CAP_SECONDS, wrapper = [] } = {}) {
  const source = `
    const sdk = { ...require("loop-sdk"), ...require("loop-sdk/testing") };
    (async () => (${work})(sdk, ${JSON.stringify(given)}))()
      .catch(({ code, message }) => ({ code, message }))
      .then((outcome) => console.log(JSON.stringify(outcome)));`;
  const running = promisify(execFile)(
    "sh",
    ["-c", `${CAP_MEMORY} && exec "$@"`, "sh", ...wrapper, process.execPath, "-"],
    { cwd: ROOT, timeout: seconds * 1000, env: { PATH: process.env.PATH, HOME: scratch(), ...env } },
  );
  running.child.stdin.end(source);
  return JSON.parse((await running).stdout);
}

export const containing = (words) => expect.stringContaining(words);
/** Matches what `capped` gives for an error with this code and these words. */
export const refusal = (code, words) => ({ code, message: containing(words) });
export const range = (count) => Array.from({ length: count }, (_, at) => at);

/** Short forms for the cases of `cappedCase`. Like them, it goes to the capped process as source. */
function shortForms({ testSession, scriptedModel, messageText, createProviderRuntime }) {
  const many = (count, make) => Array.from({ length: count }, (_, at) => make(at));
  /** A session that has made `calls`, each a name and arguments, in one reply. `prepare` sees it first. */
  async function calling(calls, { prepare, ...options } = {}) {
    const toolCalls = calls.map(([name, args]) => ({ name, arguments: args }));
    // With so large a window, no call leads to a compaction.
    const model = scriptedModel([{ toolCalls }, "Done"], { contextWindow: 1e9 });
    const session = await testSession({ ...model, ...options });
    await prepare?.(session);
    await session.prompt("Go");
    await session.close();
    return session;
  }
  const resultsOf = (session) => session.state.messages.filter(({ role }) => role === "toolResult");
  /** The texts of the results of `calls`. */
  const answers = async (calls, options) => resultsOf(await calling(calls, options)).map(messageText);
  return {
    MIB: 2 ** 20,
    many,
    calling,
    resultsOf,
    answers,
    answer: async (name, args, options) => (await answers([[name, args]], options))[0],
    /** `answer`, in a session that may change its workspace. */
    change: async (name, args, options) =>
      (await answers([[name, args]], { permissionPreset: "workspace-write", ...options }))[0],
    /** An object of `count` entries, each a key and a value. */
    keyed: (count, make) => Object.fromEntries(many(count, make)),
    /** How often `part` is in `text`. */
    count: (text, part) => text.split(part).length - 1,
    /** A tool named "t". */
    tool: (execute, more) => ({ name: "t", description: "T", parameters: {}, readOnly: true, execute, ...more }),
    /** A runtime for the model server at `baseUrl`. */
    served(baseUrl, { api = "openai-completions", model, ...config } = {}) {
      const models = [{ id: "mock-model", input: ["text", "image", "pdf"], ...model }];
      return createProviderRuntime({ id: "mock", kind: "custom", baseUrl, api, models, ...config });
    },
    /** The text of the reply to one prompt. */
    reply: async (options, prompt = "Go") => (await (await testSession(options)).prompt(prompt)).text,
    sleep: require("node:timers/promises").setTimeout,
  };
}

const withShortForms = (work) => `((sdk, given) => (${work})({ ...sdk, ...(${shortForms})(sdk), ...given }))`;

/** `capped` for the row of a table. `work` gets one object, with the exports, the short forms above and `given`. */
export const cappedCase = (work, given, options) => capped(withShortForms(work), given, options);

const matcherOf = (wanted) => (wanted instanceof RegExp ? expect.stringMatching(wanted) : wanted);

/** The CPU time in ms that `work` takes, and by how many MiB it raises the peak memory. Child processes don't count. */
async function costOf(work, given, options) {
  // `maxRSS` would start at the peak of the process that started this one.
  const measured = `async (sdk, given) => {
    const peak = () => /VmHWM:\\s*(\\d+)/.exec(require("node:fs").readFileSync("/proc/self/status", "utf8"))[1] / 1024;
    const before = { cpu: process.cpuUsage(), mib: peak() };
    await ${withShortForms(work)}(sdk, given);
    const { user, system } = process.cpuUsage(before.cpu);
    return { ms: (user + system) / 1000, mib: peak() - before.mib };
  }`;
  return capped(measured, given, options);
}

/**
 * A test for each row of `[name, sizes, work, within, past, setUp]`. One capped process does `work` with each `size`.
 * The first size is within the limit, and must give `within`. The others must give `past`. Either may be a pattern.
 * `setUp(size)` runs in the test, and gives more for `work`.
 *
 * If the first size is 100 or more, the trial also compares its cost with that of a quarter of it. A cost that grows
 * with the square would be 16 times as much, and it may be 8 times as much, plus a margin for noise.
 */
export function testEdges(rows, { isSlow = false, ...options } = {}) {
  for (const [name, sizes, work, within, past, setUp] of rows) {
    const givenFor = async (size) => ({ size, ...(await setUp?.(size)) });
    const timeout = 3000 * (options.seconds ?? CAP_SECONDS);

    test.runIf(IS_TRIAL || !isSlow)(name, { timeout }, async () => {
      const inTurn = `async (sdk, all) => {
        const outcomes = [];
        for (const given of all) {
          const attempt = async () => ${withShortForms(work)}(sdk, given);
          outcomes.push(await attempt().catch(({ code, message }) => ({ code, message })));
        }
        return outcomes;
      }`;
      const outcomes = await capped(inTurn, await Promise.all(sizes.map(givenFor)), options);
      expect(outcomes).toEqual(sizes.map((_, at) => matcherOf(at === 0 ? within : past)));
    });

    if (!IS_TRIAL || sizes[0] < 100 || process.platform !== "linux") continue;
    test(`${name}: the cost grows no faster than the size`, { timeout }, async () => {
      const quarter = await costOf(work, await givenFor(Math.ceil(sizes[0] / 4)), options);
      const whole = await costOf(work, await givenFor(sizes[0]), options);
      expect(whole.ms).toBeLessThan(8 * quarter.ms + 200);
      expect(whole.mib).toBeLessThan(8 * quarter.mib + 32);
    });
  }
}

/**
 * One test of the trial, for rows of `[name, seconds, work, expected, setUp]`, which all wait at once. Each `work`
 * must give `expected` after its `seconds`, and less than 5 s later.
 */
export function testWaits(rows) {
  const timeout = 1000 * (Math.max(...rows.map(([, seconds]) => seconds)) + 2 * CAP_SECONDS);
  test.runIf(IS_TRIAL)(`waits: ${rows.map(([name]) => name).join(", ")}`, { timeout }, async () => {
    const waits = rows.map(async ([name, seconds, work, expected, setUp]) => {
      const [given, start] = [await setUp?.(), performance.now()];
      const outcome = await cappedCase(work, given, { seconds: seconds + CAP_SECONDS }).catch(String);
      const late = (performance.now() - start) / 1000 - seconds;
      expect.soft(outcome, name).toEqual(matcherOf(expected));
      expect.soft(late >= 0 && late < 5, `${name} ended ${late} s after its limit`).toBe(true);
    });
    await Promise.all(waits);
  });
}
