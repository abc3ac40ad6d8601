// What a session does when a provider refuses a request, sends no answer, or is down.

import { Budget, createModelRuntime, SessionManager } from "loop-sdk";
import { describe, expect, test } from "vitest";
import { call, eventsOf, failureOf, opened } from "../support/scratch";
import { ALL_APIS, ANTHROPIC, CHAT, GEMINI, modelServer, RESPONSES } from "../support/server";
import { echo, echoTool, image, wired } from "../support/wire";

const refuse = (message, status = 400) => ({ status, body: { error: { message } } });
const ofType = (events, wanted) => events.filter(({ type }) => type === wanted);
const giving = (...content) => [{ ...echoTool(), execute: () => ({ content }) }];
/** Refuses a request that has `poison`, and else gives the `replies` and then "Done.". */
const allergic =
  (poison, ...replies) =>
  (request) =>
    request.text.includes(poison) ? refuse("No.") : (replies.shift() ?? { text: "Done." });

async function reopened({ session }, api, replies) {
  await session.close();
  return wired(api, replies, { sessionManager: await SessionManager.open(session.sessionFile) });
}

describe.each(ALL_APIS)("on %s", (api) => {
  test("a refused result is left out, also after a reopen, and the session keeps it", async () => {
    const first = await wired(api, allergic("POISON", echo()), { tools: giving({ type: "text", text: "POISON" }) });
    const events = eventsOf(first.session);
    expect((await first.session.prompt("Go.")).text).toBe("Done.");
    expect(ofType(events, "request_adjusted").at(-1).reason).toContain("the latest tool results");
    const next = await reopened(first, api, allergic("POISON"));
    await next.session.prompt("More.");
    expect(next.requests.map(({ text }) => text.includes("This call ran"))).toEqual([true]);
    expect(JSON.stringify(next.session.state.messages)).toContain("POISON");
  });

  test("a refused prompt is reported at once, and the next prompt works after a reopen", async () => {
    const first = await wired(api, allergic("POISON"));
    await first.session.prompt("Hello.");
    await expect(first.session.prompt("POISON")).rejects.toMatchObject({ status: 400 });
    expect(first.requests).toHaveLength(2);
    const next = await reopened(first, api, allergic("POISON"));
    expect((await next.session.prompt("Something else.")).text).toBe("Done.");
  });
});

test("an image that was left out does not keep later ones out", async () => {
  const replies = [echo(), refuse("No."), { text: "One." }, { text: "Two." }];
  const { session, requests } = await wired(CHAT, replies, { tools: giving(image()) });
  await session.prompt("Go.");
  await session.prompt([image()]);
  expect(requests.map(({ text }) => text.split("base64,").length - 1)).toEqual([0, 1, 0, 1]);
});

test("a 403 from the provider itself is not healed", async () => {
  const { session, requests } = await wired(CHAT, [echo(), refuse("Forbidden.", 403)], { tools: [echoTool()] });
  expect([(await failureOf(session.prompt("Go."))).status, requests.length]).toEqual([403, 2]);
});

test("a 400 about the key is not healed", async () => {
  const { session, requests } = await wired(CHAT, [echo(), refuse("API key not valid.")]);
  await expect(session.prompt("Go.")).rejects.toThrow("API key not valid");
  expect(requests).toHaveLength(2);
});

test.each([" ", '<tool_call>{"name":"echo","arguments":{}}</tool_call>'])("the reply %j fails", async (text) => {
  const { session, requests, ran } = await wired(CHAT, () => ({ text }), { retry: {} });
  await expect(session.prompt("Go.")).rejects.toThrow(/empty reply|call as text/);
  expect([requests.length, ran]).toEqual([3, []]);
});

test("an answer may show a call", async () => {
  const text = 'Write this:\n```\n<tool_call>{"name":"echo","arguments":{}}</tool_call>\n```';
  expect((await (await wired(CHAT, [{ text }])).session.prompt("How?")).text).toBe(text);
});

test.each([
  [402, "You requested up to 8192 tokens, but can only afford 1000.", 900],
  [413, "Request too large for model m on tokens per minute (TPM): Limit 6000, Requested 8292, please reduce", 5836],
])("a %i that names a limit lowers the cap", async (status, message, cap) => {
  const { session, requests } = await wired(CHAT, [refuse(message, status), { text: "Hi." }]);
  await session.prompt("Hi.");
  expect(requests.map(({ body }) => body.max_tokens ?? body.max_completion_tokens)).toEqual([8192, cap]);
});

test("a fallback model takes over after one retry, and usage events add up to the budget's charge", async () => {
  const replies = ({ body }) => (body.model === "mock-model" ? refuse("Down.", 502) : { text: "Here." });
  const [budget, provider] = [new Budget({}), { models: [{ id: "mock-model" }, { id: "spare" }] }];
  const fallback = [{ provider: "mock", id: "spare" }];
  const { session, requests } = await wired(CHAT, replies, { budget, provider, fallback, retry: {} });
  const events = eventsOf(session);
  for (const prompt of ["One.", "Two."]) expect((await session.prompt(prompt)).text).toBe("Here.");
  const turn = ["mock-model", "mock-model", "spare"];
  expect(requests.map(({ body }) => body.model)).toEqual([...turn, ...turn]);
  expect(ofType(events, "model_fallback").map(({ to }) => to.id)).toEqual(["spare", "spare"]);
  const charges = ofType(events, "usage");
  expect(charges[0]).toMatchObject({ purpose: "reply", model: "mock-model", estimated: true });
  expect(charges.reduce((sum, { usage }) => sum + usage.totalTokens, 0)).toBe(budget.spent.tokens);
});

test("resume() goes on without refused steering", async () => {
  const execute = () => {
    session.steerQueued(session.enqueue("POISON"));
    return "done";
  };
  const { session } = await wired(CHAT, allergic("POISON", echo()), { tools: [{ ...echoTool(), execute }] });
  await expect(session.prompt("Go.")).rejects.toMatchObject({ status: 400 });
  expect((await session.resume()).text).toBe("Done.");
});

test("a summary is made although the provider refuses a result in it", async () => {
  let poison = "nothing yet";
  const replies = [echo()];
  const reply = ({ text }) => (text.includes(poison) ? refuse("No.") : (replies.shift() ?? { text: "Done." }));
  const { session, requests } = await wired(CHAT, reply, { tools: giving({ type: "text", text: "POISON" }) });
  for (const prompt of ["One.", "Two.", "Three."]) await session.prompt(prompt);
  poison = "POISON";
  const before = requests.length;
  expect((await session.compact()).summary).toBe("Done.");
  expect(requests.slice(before).map(({ text }) => text.includes("POISON"))).toEqual([true, false]);
});

test("a summary is made from the replies if the provider refuses a prompt that it once answered", async () => {
  const first = await wired(CHAT, ["Noted.", "Fine.", "Fine."]);
  for (const prompt of ["POISON", "Two.", "Three."]) await first.session.prompt(prompt);
  const { session, requests } = await reopened(first, CHAT, allergic("POISON"));
  expect((await session.compact()).summary).toBe("Done.");
  expect(requests.at(-1).text).toContain("Noted.");
});

test.each(["exchange", "summary"])("a full context is compacted although an earlier %s is refused", async (kind) => {
  const first = await wired(CHAT, [kind === "exchange" ? "POISON" : "Fine.", "Fine.", "POISON"]);
  for (const prompt of [kind === "exchange" ? "POISON" : "One.", "Two."]) await first.session.prompt(prompt);
  if (kind === "summary") await first.session.compact();
  const tooLong = [refuse("The prompt is too long.")];
  const reply = (request) => (request.text.includes("Summarise") ? undefined : tooLong.shift());
  const { session, requests } = await reopened(first, CHAT, (it) => reply(it) ?? allergic("POISON")(it));
  // Nothing is given up for a summary that is not needed.
  if (kind === "exchange") expect((await failureOf(session.compact())).status).toBe(400);
  expect((await session.prompt("Three.")).text).toBe("Done.");
  if (kind === "summary") expect(requests.at(-2).text).toContain("Two.");
});

test("no history is dropped if the provider refuses every request for a summary", async () => {
  const first = await wired(CHAT, [refuse("Not now.", 402), "Fine."]);
  await failureOf(first.session.prompt("Never answered."));
  await first.session.prompt("Two.");
  const { session } = await reopened(first, CHAT, allergic("Summarise"));
  expect((await failureOf(session.compact())).code).toBe("PROVIDER_ERROR");
});

test("a 402 for credit that other requests hold is retried", async () => {
  const replies = [refuse("This would exceed your credits given your in-flight requests.", 402), { text: "Hi." }];
  expect((await (await wired(CHAT, replies, { retry: {} })).session.prompt("Hi.")).text).toBe("Hi.");
});

describe("what was left out", () => {
  async function healed() {
    const tools = giving({ type: "text", text: "POISON" });
    const wire = await wired(CHAT, allergic("POISON", echo()), { tools, checkpoints: true });
    for (const prompt of ["One.", "Two."]) await wire.session.prompt(prompt);
    return wire;
  }

  test("stays out after a rewind of a later prompt, and a rewind of its own frees its place", async () => {
    const { session, requests } = await healed();
    await session.rewind();
    const before = requests.length;
    await session.prompt("Three.");
    expect(requests.slice(before).map(({ text }) => text.includes("This call ran"))).toEqual([true]);
    await session.rewind({ prompts: 2 });
    for (const prompt of ["Four.", "Five.", "Six."]) await session.prompt(prompt);
    expect(requests.at(-1).text).not.toContain("left out");
  });

  test("stays out of a fork", async () => {
    const sessionManager = await SessionManager.fork((await healed()).session.sessionFile);
    const { session, requests } = await wired(CHAT, allergic("POISON"), { sessionManager });
    await session.prompt("Three.");
    expect(requests.map(({ text }) => text.includes("This call ran"))).toEqual([true]);
  });
});

test("a refused title leaves the old one, and the session goes on", async () => {
  const { session } = await wired(CHAT, allergic("Name this conversation"), { title: { mode: "all-prompts" } });
  await session.prompt("One.");
  await expect(session.refreshTitle()).rejects.toMatchObject({ status: 400 });
  expect((await session.prompt("Two.")).text).toBe("Done.");
});

test.each([
  ["a 413", { status: 413, body: "<title>413 Request Entity Too Large</title>" }],
  ["a firewall's 403", { status: 403, body: "<html><head><title>403 Forbidden</title></head></html>" }],
  ["a firewall's 403 with no title", { status: 403, body: `\n<!DOCTYPE html><p>${"Blocked. ".repeat(500)}</p>` }],
  ["a filter", { text: "Well", stopReason: "content_filter" }],
  ["llama.cpp's 500", refuse("image input is not supported - hint: you may need to provide the mmproj", 500)],
  ["a 422 that quotes the request", { status: 422, body: { detail: [{ msg: "Bad", input: "Set the API key." }] } }],
])("after %s an image is left out, and the text beside it stays", async (_, refusal) => {
  const replies = [echo()];
  const reply = ({ text }) => (text.includes("base64,") ? refusal : (replies.shift() ?? "Done."));
  const { session, requests } = await wired(CHAT, reply, { tools: giving({ type: "text", text: "Beside." }, image()) });
  expect((await session.prompt("Go.")).text).toBe("Done.");
  expect(requests.map(({ text }) => text.includes("Beside."))).toEqual([false, true, true]);
});

test.each([
  ["prompt", "POISON", "Fine.", "Fine."],
  ["reply", "One.", "POISON", "One."],
  ["summary", "One.", "Fine.", "Three."],
])("a session goes on when a %s that was once accepted is refused", async (kind, prompt, answer, kept) => {
  const first = await wired(CHAT, [answer, "Fine.", "Fine.", "POISON"]);
  for (const text of [prompt, "Two.", "Three."]) await first.session.prompt(text);
  if (kind === "summary") await first.session.compact();
  const second = await reopened(first, CHAT, allergic("POISON"));
  await expect(second.session.prompt("Four.")).rejects.toMatchObject({ status: 400 });
  expect((await second.session.prompt("Five.")).text).toBe("Done.");
  const { session, requests } = await reopened(second, CHAT, allergic("POISON"));
  await session.prompt("Six.");
  expect(requests.map(({ text }) => text.includes("Five."))).toEqual([true]);
  if (kind !== "prompt") expect(requests[0].text).toContain(kept);
  expect((await session.compact()).summary).toBe("Done.");
});

test.each([
  ["Bedrock", "The maximum tokens you requested exceeds the model limit of 4096.", 4096],
  [
    "Vertex",
    "It has a maxOutputTokens value of 8192 but the supported range is from 1 (inclusive) to 4097 (exclusive).",
    4096,
  ],
  [
    "vLLM",
    "This model's maximum context length is 8192 tokens. However, you requested 8192 output tokens and your prompt contains at least 1 input tokens.",
    4096,
  ],
  [
    "an older vLLM",
    "'max_tokens' is too large: 8192. This model's maximum context length is 4096 tokens and your request has 20 input tokens (8192 > 4096 - 20).",
    2048,
  ],
  [
    "SGLang",
    "Requested token count exceeds the model's maximum context length of 8192 tokens. You requested a total of 8212 tokens: 20 tokens from the input messages and 8192 tokens for the completion.",
    4096,
  ],
  [
    "TGI",
    "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 20 `inputs` tokens and 8192 `max_new_tokens`",
    2048,
  ],
])("the cap is lowered when %s refuses it", async (_, message, cap) => {
  const { session, requests } = await wired(CHAT, [refuse(message), "Hi."]);
  await session.prompt("Hi.");
  expect(requests.map(({ body }) => body.max_tokens)).toEqual([8192, cap]);
});

test("a cap that was lowered for lack of room is raised again after compaction", async () => {
  const full = (input, cap) =>
    refuse(`Maximum context length is 9000. You requested ${input + cap} tokens (${cap} in the completion).`);
  const replies = ["One.", "Two.", full(8500, 8192), echo(), full(8900, 436), "Summary.", "Done."];
  const { session, requests } = await wired(CHAT, replies);
  for (const prompt of ["One.", "Two.", "Three."]) await session.prompt(prompt);
  expect([requests[3].body.max_tokens, requests.at(-1).body.max_tokens]).toEqual([436, 8192]);
});

test("a finish reason that names a missing signature is a failure", async () => {
  const { session } = await wired(GEMINI, [{ text: "Well", stopReason: "MISSING_THOUGHT_SIGNATURE" }]);
  await expect(session.prompt("Go.")).rejects.toThrow("MISSING_THOUGHT_SIGNATURE");
});

describe("a failed attempt is charged", () => {
  const failed = (response) => ({ type: "response.failed", response: { status: "failed", ...response } });
  const error = { code: "server_error", message: "Oops." };
  const usage = { prompt_tokens: 100, completion_tokens: 10 };
  test.each([
    ["the cost that is reported", CHAT, { error, usage: { ...usage, cost: 0.5 } }, 110, 0.5],
    ["the usage that comes with the error", CHAT, { error, usage }, 110, 110],
    [
      "the usage of a failed response",
      RESPONSES,
      failed({ error, usage: { input_tokens: 100, output_tokens: 10 } }),
      110,
      110,
    ],
    [
      "only the input of a blocked prompt",
      GEMINI,
      { promptFeedback: { blockReason: "SAFETY" }, usageMetadata: { promptTokenCount: 100 } },
      100,
      100,
    ],
    [
      "nothing for a rate limit in the stream",
      RESPONSES,
      failed({ error: { code: "rate_limit_exceeded", message: "Wait." } }),
      0,
      0,
    ],
    [
      "nothing for an overflow in the stream",
      RESPONSES,
      { type: "error", error: { code: "context_length_exceeded", message: "Long." } },
      0,
      0,
    ],
    [
      "nothing for an overload in the stream",
      ANTHROPIC,
      { type: "error", error: { type: "overloaded_error", message: "Busy." } },
      0,
      0,
    ],
  ])("%s", async (_, api, event, tokens, costUsd) => {
    const [budget, cost] = [new Budget({}), { input: 1e6, output: 1e6, cacheRead: 0, cacheWrite: 0 }];
    const { session } = await wired(api, [{ events: [event] }], { budget, provider: { model: { cost } } });
    await expect(session.prompt("Go.")).rejects.toThrow("Provider mock");
    expect(budget.spent).toEqual({ tokens, costUsd });
  });
});

describe("a fallback model", () => {
  const named = (...models) => ({
    provider: { models: [{ id: "mock-model", reasoning: true, efforts: ["low", "high"] }, ...models] },
    fallback: models.map(({ id }) => ({ provider: "mock", id })),
  });
  const unlessFirst =
    (...replies) =>
    ({ model }) =>
      model === "mock-model" ? refuse("Down.", 503) : (replies.shift() ?? "Done.");

  test("gets a history, a cap and an effort that it takes", async () => {
    let reply = () => "Fine.";
    const small = { id: "small", contextWindow: 4000, maxTokens: 500, reasoning: true, efforts: ["low"] };
    const options = { ...named(small), effort: "high", maxTokens: 5000 };
    const { session, requests } = await wired(CHAT, (request) => reply(request), options);
    for (const word of ["one ", "two ", "six "]) await session.prompt(word.repeat(1500));
    reply = unlessFirst();
    expect((await session.prompt("Go.")).text).toBe("Done.");
    const sent = requests.filter(({ model }) => model === "small");
    expect(sent.filter(({ text, body }) => text.length > 12_000 || body.max_tokens > 500)).toEqual([]);
    expect(sent.at(-1).body.reasoning_effort).toBeUndefined();
  });

  test("is passed over if the prompt does not fit its window", async () => {
    const { session, requests } = await wired(
      CHAT,
      unlessFirst(),
      named({ id: "small", contextWindow: 2000 }, { id: "large" }),
    );
    expect((await session.prompt("word ".repeat(3000))).text).toBe("Done.");
    expect(requests.map(({ model }) => model)).toEqual(["mock-model", "large"]);
  });

  test("that is too small does not hide the outage", async () => {
    const { session } = await wired(CHAT, unlessFirst(), named({ id: "small", contextWindow: 2000 }));
    await expect(session.prompt("word ".repeat(3000))).rejects.toMatchObject({ status: 503, retryable: true });
  });

  test("serves a sub-agent, whose charges are among the session's events", async () => {
    const [budget, replies] = [new Budget({}), unlessFirst(call("delegate", { task: "Look." }), "Found.")];
    const { session } = await wired(CHAT, replies, { ...named({ id: "spare" }), delegation: true, budget });
    const events = eventsOf(session);
    await session.prompt("Go.");
    expect(JSON.stringify(session.state.messages)).toContain("Found.");
    expect(ofType(events, "model_fallback")).toHaveLength(3);
    expect(ofType(events, "usage").map(({ usage }) => usage.totalTokens)).toEqual([110, 110, 110]);
    expect(budget.spent.tokens).toBe(330);
  });

  test("has a key that commands don't get", async () => {
    const { baseUrl } = await modelServer([call("bash", { command: 'echo "[$SPARE][$OTHER]"' }), "Done."]);
    const env = { PATH: process.env.PATH, OTHER: "seen", SPARE: "spare-key-0123456789abcdef" };
    const provider = (id, more) => ({ id, kind: "custom", baseUrl, api: CHAT, models: [{ id: "m" }], ...more });
    const providers = [provider("first"), provider("spare", { apiKeyEnv: "SPARE" })];
    const modelRuntime = createModelRuntime({ provider: "first", providers, env });
    const fallback = [{ provider: "spare", id: "m" }];
    const session = await opened({ modelRuntime, fallback, env, permissionPreset: "danger-full-access" });
    await session.prompt("Go.");
    expect(JSON.stringify(session.state.messages)).toContain('"text":"[][seen]');
  });
});
