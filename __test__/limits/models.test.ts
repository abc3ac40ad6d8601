// The limits of docs/reference/limits.md under "Models".

import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { capped, cappedCase, MIB, PATIENT, range, refusal, testEdges, testWaits } from "../support/capped";
import { silentServer } from "../support/network";
import { call, scratch } from "../support/scratch";
import { ANTHROPIC, BEDROCK, CHAT, chunk, GEMINI, modelServer, serve, sse } from "../support/server";
import { pdf, png } from "../support/strict/samples.mjs";

vi.setConfig(PATIENT);

describe("from a server", () => {
  /** The length of the last reply, or of the `text` that it gives the tool. */
  async function lengthOf(...replies) {
    const { env } = await modelServer(replies);
    const work = async ({ createAgentSession }) => {
      let length;
      const execute = ({ text }) => {
        length = text.length;
        void session.abort();
        return "";
      };
      const tools = [{ name: "t", description: "T", parameters: { type: "object" }, execute }];
      const { session } = await createAgentSession({ cwd: process.env.HOME, storage: false, tools });
      return session.prompt("Go").then(
        ({ text }) => text.length,
        (error) => length ?? Promise.reject(error),
      );
    };
    return capped(work, {}, { env });
  }
  const endless = (eventAt) => async (_, response) => {
    for (let n = 0; !response.destroyed; n++) await new Promise((sent) => response.write(sse([eventAt(n)]), sent));
  };
  const fragment = (index, fields) => chunk({ tool_calls: [{ index, function: fields }] });
  const piece = "x".repeat(MIB);

  test("an event", async () => {
    expect(await lengthOf("x".repeat(16 * MIB - 100))).toBe(16 * MIB - 100);
    expect(await lengthOf("x".repeat(16 * MIB))).toEqual(refusal("PROVIDER_ERROR", "16 MiB"));
  });

  test("an error's body", async () => {
    const padded = (size) => ({ status: 400, body: '{"error":{"message":"No such thing"}}'.padEnd(size) });
    expect(await lengthOf(padded(MIB))).toEqual(refusal("PROVIDER_ERROR", "No such thing"));
    expect(await lengthOf(padded(MIB + 1))).toEqual(refusal("PROVIDER_ERROR", "1 MiB"));
    const { message } = await lengthOf({ status: 400, body: { error: { message: "#".repeat(2001) } } });
    expect(message.match(/#+/)[0]).toHaveLength(2000);
  });

  test("redirects", async () => {
    const again = (count) => Array(count).fill({ status: 307, headers: { location: "/v1/again" }, body: "" });
    expect(await lengthOf(...again(5), "Here")).toBe(4);
    expect(await lengthOf(...again(6), "Here")).toEqual(refusal("PROVIDER_ERROR", "more than 5 times"));
  });

  test("the wait that it asks for", async () => {
    const busy = { status: 429, headers: { "retry-after": "121" }, body: {} };
    expect(await lengthOf(busy)).toEqual(refusal("PROVIDER_ERROR", "121 s"));
  });

  test("a tool's arguments", async () => {
    const parts = [...Array(63).fill(piece), '"}'].map((part) => fragment(0, { arguments: part }));
    const events = [fragment(0, { name: "t", arguments: '{"text":"' }), ...parts, chunk({}, "tool_calls")];
    expect(await lengthOf({ events })).toBe(63 * MIB);
    expect(await lengthOf(endless(() => fragment(0, { arguments: piece })))).toEqual(
      refusal("PROVIDER_ERROR", "64 MiB"),
    );
  });

  test("tools' names without end", async () => {
    expect(await lengthOf(endless((n) => fragment(n, { name: piece })))).toEqual(refusal("PROVIDER_ERROR", "64 MiB"));
  });
});

test("a reply from the host's provider", async () => {
  const work = async ({ createAgentSession, createProviderRuntime }, { count, size }) => {
    async function* stream() {
      const text = "x".repeat(size);
      for (let n = 0; n !== count; n++) yield size > 0 ? text : { type: "toolCall", name: "t", arguments: {} };
    }
    const modelRuntime = createProviderRuntime({ id: "own", kind: "host", models: [{ id: "m" }], stream });
    const { session } = await createAgentSession({ cwd: process.env.HOME, storage: false, modelRuntime });
    return (await session.prompt("Go")).text.length;
  };
  expect(await capped(work, { count: 64, size: MIB })).toBe(64 * MIB);
  expect(await capped(work, { size: MIB })).toEqual(refusal("PROVIDER_ERROR", "64 MiB"));
  expect(await capped(work, { size: 0 })).toEqual(refusal("PROVIDER_ERROR", "4,096 blocks"));
});

const refuse = (message) => ({ status: 400, body: { error: { message } } });
const answering = async (replies) => ({ baseUrl: (await modelServer(replies)).baseUrl });
const askServer = ({ reply, served, baseUrl }) => reply({ modelRuntime: served(baseUrl) });

testEdges([
  [
    "retries",
    [4, 5],
    askServer,
    "Done",
    refusal("PROVIDER_ERROR", "Busy"),
    (size) =>
      answering([...Array(size).fill({ ...refuse("Busy"), status: 503, headers: { "retry-after-ms": "1" } }), "Done"]),
  ],
  [
    "resends with a lower output cap",
    [3, 4],
    askServer,
    "Done",
    refusal("PROVIDER_ERROR", "model limit"),
    (size) => {
      const lowering = (at) => refuse(`The maximum tokens you requested exceeds the model limit of ${4096 - at}.`);
      return answering([...range(size).map(lowering), "Done"]);
    },
  ],
  [
    "resends after an unusable reply",
    [2, 3],
    askServer,
    "Done",
    refusal("PROVIDER_ERROR", ""),
    (size) => answering([...Array(size).fill(" "), "Done"]),
  ],
  [
    "the values of an apiKey function that are masked",
    [64, 65],
    async ({ reply, served, baseUrl, size }) => {
      let serial = 0;
      const modelRuntime = served(baseUrl, { apiKey: () => `a-long-rotating-token-${++serial}-end` });
      // A session forgets no secret, so each request has its own.
      for (let made = 1; made < size; made++) await reply({ modelRuntime });
      return reply({ modelRuntime, files: { log: "a-long-rotating-token-1-end" } }, "Read");
    },
    /hidden key/,
    /token-1-end/,
    () =>
      answering(({ body }) => {
        const { role, content } = body.messages.at(-1);
        return role === "tool" ? content : content === "Read" ? call("read", { path: "log" }) : "Done";
      }),
  ],
]);

test("resends with parts left out", async () => {
  /** Builds a history with every kind of part that can be left out, and counts the requests of a refused prompt. */
  const work = async ({ testSession, tool, ProviderError, image }) => {
    const refused = { error: new ProviderError("No.", { status: 400 }) };
    const looks = { thinking: "Hm", toolCalls: [{ name: "t" }] };
    const script = ["One", "Two", "Summary", looks, "Three", looks];
    const replies = Array(200).fill(() => script.shift() ?? refused);
    const session = await testSession({ replies, tools: [tool(() => ({ content: [image] }))] });
    for (const prompt of ["One", "Two"]) await session.prompt(prompt);
    await session.compact();
    for (const prompt of ["Three", "Four", [image], "Six"]) {
      session.modelRuntime.requests.length = 0;
      await session.prompt(prompt).catch(() => {});
    }
    return session.modelRuntime.requests.length - 1;
  };
  expect(await cappedCase(work, { image: { type: "image", mimeType: "image/png", data: png() } })).toBe(12);
});

describe("in a request", () => {
  /**
   * How many of `size` blocks the server gets. Each has a turn of its own, unless they are `together`. They come as
   * history, because the images of a prompt are reduced first.
   */
  async function sent({
    Agent,
    messageText,
    served,
    many,
    baseUrl,
    api,
    block,
    first,
    size,
    blocks = size,
    bytes,
    together,
    window = 1e8,
  }) {
    // Decoders ignore what follows a file.
    const data = bytes
      ? Buffer.concat([Buffer.from(block.data, "base64")], (bytes / 4) * 3).toString("base64")
      : block.data;
    const all = many(blocks, (at) => (at === 0 && first) || { ...block, data });
    const seen = { role: "assistant", content: [{ type: "text", text: "Seen" }], stopReason: "stop", timestamp: 1 };
    const turns = together ? [all] : all.map((one) => [one]);
    const messages = turns.flatMap((content) => [{ role: "user", content, timestamp: 1 }, seen]);
    const modelRuntime = served(baseUrl, { api, model: { contextWindow: window } });
    const agent = new Agent({ modelRuntime, model: modelRuntime.getDefaultModel(), messages });
    return Number(messageText(await agent.prompt("Go")));
  }
  const imageOf = (width = 1) => ({ type: "image", mimeType: "image/png", data: png(width) });
  const pdfOf = (pages = 1) => ({ type: "file", mimeType: "application/pdf", data: pdf(pages), pages, text: "Text" });
  const countMedia = ({ text }) => `${text.match(/[",](iVBORw0K|JVBERi)/g)?.length ?? 0}`;
  const row = (api, what, limit, within, past, given = () => {}, step = 1) => [
    `${api}: ${what}`,
    [limit, limit + step],
    sent,
    within,
    past,
    async (size) => ({ api, block: imageOf(), ...(await answering(countMedia)), ...given(size) }),
  ];
  const ofBytes = (block) => (size) => ({ block, blocks: 1, bytes: size });
  // A window of 200,000 tokens keeps 1 MB for text.
  const of2Mb = () => ({ bytes: 2e6, window: 200_000, together: true });

  testEdges([
    row(CHAT, "one image", 20 * MIB, 1, 0, ofBytes(imageOf()), 4),
    row(ANTHROPIC, "one image", 5 * MIB, 1, 0, ofBytes(imageOf()), 4),
    row(ANTHROPIC, "an image's side", 8000, 1, 0, (size) => ({ block: imageOf(size), blocks: 1 })),
    row(CHAT, "images", 500, 500, 250),
    row(GEMINI, "images", 3000, 3000, 1500),
    row(ANTHROPIC, "images", 100, 100, 50),
    row(ANTHROPIC, "images of over 2,000 pixels", 20, 20, 10, () => ({ block: imageOf(2001) })),
    row(BEDROCK, "the images of a message", 20, 20, 20, () => ({ together: true })),
    row(BEDROCK, "the PDFs of a message", 5, 5, 5, () => ({ block: pdfOf(), together: true })),
    row(BEDROCK, "one PDF", 6e6, 1, 0, ofBytes(pdfOf()), 4),
    row(GEMINI, "its size, in images of 2 MB", 9, 9, 9, of2Mb),
    ...[
      [ANTHROPIC, 100],
      [BEDROCK, 100],
      [GEMINI, 1000],
    ].map(([api, pages]) =>
      row(api, "PDF pages", pages, 2, 1, (size) => ({ first: pdfOf(size - 1), block: pdfOf(), blocks: 2 })),
    ),
    ...[
      [CHAT, 128],
      [GEMINI, 512],
    ].map(([api, most]) => [
      `${api}: tools`,
      [most, most + 1, 2000],
      ({ reply, served, many, tool, baseUrl, api, size }) => {
        const tools = many(size, (at) => tool(() => "", { name: `t${at}`, parameters: { type: "object" } }));
        return reply({ modelRuntime: served(baseUrl, { api, model: { contextWindow: 1e8 } }), tools });
      },
      `t${most - 1}`,
      `t${most - 1}`,
      async () => ({ api, ...(await answering(({ text }) => text.match(/(?<=")t\d+(?=")/g).at(-1))) }),
    ]),
  ]);
  testEdges(
    [
      [CHAT, 24],
      [ANTHROPIC, 15],
      [BEDROCK, 9],
    ].map(([api, most]) => row(api, "its size, in images of 2 MB", most, most, most, of2Mb)),
    { isSlow: true },
  );
});

test.runIf(process.platform === "linux").each([
  ["a quarter of the limit on descriptors", 0, [64, 64]],
  ["half of the free descriptors", 180, [15, 38]],
])("connections take %s, and the other requests wait", async (_, taken, [fewest, most]) => {
  let [open, peak] = [0, 0];
  const given = await answering(async () => {
    peak = Math.max(peak, ++open);
    // The last delay is time for one too many to arrive.
    if (peak < fewest) await vi.waitUntil(() => peak >= fewest, 20_000);
    await sleep(100);
    open--;
    return "Done";
  });
  const work = async ({ testSession, served, many, baseUrl, taken }) => {
    const [modelRuntime, sessions] = [served(baseUrl), []];
    while (sessions.length < 80) sessions.push(await testSession({ modelRuntime, storage: false, tools: [] }));
    many(taken, () => require("node:fs").openSync("/dev/null"));
    return Promise.all(sessions.map(async (session) => (await session.prompt("Go")).text));
  };
  expect(await cappedCase(work, { ...given, taken }, { wrapper: ["prlimit", "--nofile=256"] })).toEqual(
    Array(80).fill("Done"),
  );
  expect(peak).toBeLessThanOrEqual(most);
});

/** Asks Bedrock at `baseUrl`. Metadata services are off, and the proxy keeps any other request on loopback. */
function askBedrock({ reply, createModelRuntime, baseUrl, variables }) {
  const env = {
    ...process.env,
    AWS_REGION: "eu-west-3",
    AWS_EC2_METADATA_DISABLED: "true",
    HTTPS_PROXY: baseUrl,
    ...variables,
  };
  return reply({
    modelRuntime: createModelRuntime({ provider: "amazon-bedrock", baseUrl, env }),
    retry: { maxRetries: 0 },
  });
}

testWaits([
  [
    "connecting",
    15,
    askServer,
    refusal("PROVIDER_ERROR", "timed out"),
    // It never answers the TLS handshake.
    async () => ({ baseUrl: `https://127.0.0.1:${await silentServer()}` }),
  ],
  [
    "a silent server",
    300,
    ({ reply, served, baseUrl }) => reply({ modelRuntime: served(baseUrl), retry: { maxRetries: 0 } }),
    refusal("PROVIDER_ERROR", "300000 ms"),
    () => answering(() => {}),
  ],
  ...["apiKey", "headers"].map((name) => [
    `the ${name} function`,
    20,
    ({ reply, served, baseUrl, name }) =>
      reply({ modelRuntime: served(baseUrl, { [name]: () => new Promise(() => {}) }) }),
    refusal("MISSING_CREDENTIALS", "20 s"),
    async () => ({ name, ...(await answering([])) }),
  ]),
  [
    "a request for credentials",
    30,
    askBedrock,
    refusal("MISSING_CREDENTIALS", "timed out"),
    async () => ({
      ...(await answering([])),
      variables: { AWS_CONTAINER_CREDENTIALS_FULL_URI: (await serve(() => {})).origin },
    }),
  ],
  [
    "a command for credentials",
    60,
    askBedrock,
    refusal("MISSING_CREDENTIALS", "within 60 s"),
    async () => ({
      ...(await answering([])),
      variables: { HOME: scratch({ ".aws/config": "[default]\ncredential_process = sleep 90\n" }) },
    }),
  ],
]);
